// A clock that jumps from event to event. The model's processes are generators, and the shipped code awaits promises.
// Either takes no further step once its life is over, which is how a kill cuts it off.
import { setImmediate } from "node:timers/promises";
import type { Clock } from "../../../control/ports.ts";

export const second = 1000;
export const minute = 60 * second;
export const hour = 60 * minute;
export const day = 24 * hour;
export const epoch = Date.UTC(2030, 0, 1);

/** It yields a number to sleep that long, or a task to wait for it. */
export type Steps<T = void> = Generator<number | Task<unknown>, T, void>;

/** Whatever was spawned under a life takes no further step once that is over. */
export interface Life {
  over: boolean;
}

export class Task<T> {
  done = false;
  value?: T;
  private waiters: (() => void)[] = [];

  finish(value: T): void {
    if (this.done) return;
    this.done = true;
    this.value = value;
    for (const waiter of this.waiters.splice(0)) waiter();
  }

  whenDone(waiter: () => void): void {
    if (this.done) waiter();
    else this.waiters.push(waiter);
  }
}

export class ModelClock {
  now = epoch;
  /** What ends the simulation. It is kept here, since the shipped code may catch what is thrown at it. */
  failure?: unknown;
  /** The shipped code has been given something to go on with. */
  private isAwake = true;
  /** Latest first, so that the next one is popped. */
  private readonly agenda: { at: number; run: () => void; life?: Life }[] = [];

  after(ms: number, run: () => void, life?: Life): void {
    const at = this.now + Math.max(0, Math.round(ms));
    let [low, high] = [0, this.agenda.length];
    while (low < high) {
      const middle = (low + high) >> 1;
      if ((this.agenda[middle]?.at ?? 0) > at) low = middle + 1;
      else high = middle;
    }
    this.agenda.splice(low, 0, { at, run, life });
  }

  spawn<T>(steps: Steps<T>, life?: Life): Task<T> {
    const task = new Task<T>();
    const advance = (): void => {
      if (life?.over) return;
      const next = steps.next();
      if (next.done) task.finish(next.value);
      else if (typeof next.value === "number") this.after(next.value, advance);
      else next.value.whenDone(advance);
    };
    advance();
    return task;
  }

  /** The task's value, or `late` if it takes longer than `ms`. */
  within<T>(ms: number, task: Task<T>, late: T): Task<T> {
    const race = new Task<T>();
    task.whenDone(() => race.finish(task.value as T));
    if (!race.done) this.after(ms, () => race.finish(late));
    return race;
  }

  /** For the shipped code to await. */
  promise<T>(task: Task<T>, life: Life): Promise<T> {
    return new Promise((resolve) =>
      task.whenDone(() => {
        this.isAwake = true;
        if (!life.over) resolve(task.value as T);
      }),
    );
  }

  /** The Clock port, for one process. */
  portFor(life: Life): Clock {
    const sleep = (ms: number, signal?: AbortSignal): Promise<void> => {
      const timer = new Task<void>();
      const end = (): void => {
        signal?.removeEventListener("abort", end);
        timer.finish();
      };
      if (signal?.aborted) return Promise.resolve();
      signal?.addEventListener("abort", end);
      this.after(ms, end);
      return this.promise(timer, life);
    };
    return { now: () => this.now, sleep, wokeAt: 0 };
  }

  /** Starts a process of the shipped code's. */
  launch(work: () => Promise<unknown>, life: Life): void {
    this.portFor(life)
      .sleep(0)
      .then(work)
      .catch((error: unknown) => {
        this.failure ??= error;
      });
  }

  async advance(ms: number): Promise<void> {
    const end = this.now + ms;
    for (;;) {
      // All that it can do without time passing, it does now.
      if (this.isAwake) await setImmediate();
      this.isAwake = false;
      if (this.failure) throw this.failure;
      const next = this.agenda.at(-1);
      if (!next || next.at > end) break;
      this.agenda.pop();
      this.now = next.at;
      if (!next.life?.over) next.run();
    }
    this.now = end;
  }
}
