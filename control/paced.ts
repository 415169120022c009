import type { Clock } from "./ports.ts";

/** Makes one write at a time, `gapMs` apart. All who ask meanwhile share the next. */
export class Paced {
  private last: Promise<void> = Promise.resolve();
  private next?: Promise<void>;
  private endedAt = Number.NEGATIVE_INFINITY;

  /** `write` must not reject. It resolves to false if it had nothing to write. */
  constructor(
    private readonly clock: Clock,
    private readonly gapMs: number,
    private readonly write: () => Promise<unknown>,
  ) {}

  /** Resolves once a write that began after this call has ended. */
  request(): Promise<void> {
    this.next ??= this.last.then(async () => {
      const leftMs = Math.min(this.gapMs, this.endedAt + this.gapMs - this.clock.now());
      if (leftMs > 0) await this.clock.sleep(leftMs);
      this.next = undefined;
      if ((await this.write()) !== false) this.endedAt = this.clock.now();
    });
    this.last = this.next;
    return this.next;
  }

  /** Resolves once all that was asked for so far has been written. */
  flushed(): Promise<void> {
    return this.last;
  }
}
