import { setTimeout } from "node:timers/promises";
import type { Clock } from "./ports.ts";

/** A timer that fires this late means that the machine was suspended or starved. */
const oversleptMs = 10_000;

class SystemClock implements Clock {
  wokeAt = 0;

  now(): number {
    return Date.now();
  }

  async sleep(ms: number, signal?: AbortSignal): Promise<void> {
    const due = Date.now() + ms;
    // It rejects only to say that it was ended early.
    await setTimeout(Math.max(0, ms), undefined, { signal }).catch(() => {});
    if (Date.now() - due > oversleptMs) this.wokeAt = Date.now();
  }
}

export const systemClock: Clock = new SystemClock();
