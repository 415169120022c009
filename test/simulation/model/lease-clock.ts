import type { Clock } from "../../../control/ports.ts";
import { hour, type Life, type ModelClock, Task } from "./clock.ts";

/**
 * The time by which leases are renewed and expire. It runs for an hour after anything that concerns a watchdog, and
 * then stands still, which leaves out a quiet week's 60,000 renewals.
 */
export class LeaseClock {
  private passedMs = 0;
  private runsFrom = 0;
  private runsUntil = 0;
  private resumed = new Task<void>();

  constructor(private readonly clock: ModelClock) {}

  now(): number {
    return this.passedMs + Math.min(this.clock.now, this.runsUntil) - this.runsFrom;
  }

  run(forMs = hour): void {
    const runsUntil = Math.max(this.runsUntil, this.clock.now + forMs);
    Object.assign(this, { passedMs: this.now(), runsFrom: this.clock.now, runsUntil });
    const { resumed } = this;
    this.resumed = new Task();
    resumed.finish();
  }

  portFor(life: Life): Clock {
    const port = this.clock.portFor(life);
    const sleep = async (ms: number, signal?: AbortSignal): Promise<void> => {
      for (const due = this.now() + ms; this.now() < due && !signal?.aborted; ) {
        if (this.clock.now >= this.runsUntil) await this.clock.promise(this.resumed, life);
        else await port.sleep(due - this.now(), signal);
      }
    };
    return { now: () => this.now(), sleep, wokeAt: 0 };
  }
}
