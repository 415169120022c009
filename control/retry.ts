import { doubledMs } from "../fleet/backoff.ts";
import type { Clock } from "./ports.ts";

interface Patience {
  /** The first pause, which doubles up to `mostMs`. */
  readonly firstMs: number;
  readonly mostMs: number;
  readonly withinMs?: number;
  readonly times?: number;
  readonly signal?: AbortSignal;
}

/** For a loop that tries until it succeeds: yields 0, 1, 2 and so on, with pauses between, until patience runs out. */
export async function* tries(clock: Clock, patience: Patience): AsyncGenerator<number> {
  const { firstMs, mostMs, withinMs = Number.POSITIVE_INFINITY, times, signal } = patience;
  const deadline = clock.now() + withinMs;
  for (let count = 1; ; count++) {
    yield count - 1;
    const pauseMs = doubledMs(firstMs, count, mostMs);
    if (count === times || clock.now() + pauseMs > deadline) return;
    await clock.sleep(pauseMs, signal);
    if (signal?.aborted) return;
  }
}

/** Waits for the work, but no longer than that. It goes on either way. */
export async function within(clock: Clock, ms: number, work: Promise<unknown>): Promise<void> {
  const done = new AbortController();
  await Promise.race([work, clock.sleep(ms, done.signal)]).finally(() => done.abort());
}
