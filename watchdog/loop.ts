// Observe, decide, act: again and again, and never waiting for an action to end.
import { setMaxListeners } from "node:events";
import type { Lease } from "../control/lease.ts";
import type { Session } from "../control/session.ts";
import type { History } from "../fleet/history.ts";
import { act } from "./act.ts";
import { decide } from "./decide.ts";
import { Observer } from "./observer.ts";
import { PulseReader } from "./pulses.ts";
import type { Action, Outcome, Round } from "./types.ts";
import { changesFleet } from "./types.ts";

export interface LoopOptions {
  readonly history: History;
  readonly signal: AbortSignal;
  readonly lease: Lease;
  /** Is given each round before anything is done about it. */
  readonly record?: (round: Round) => void;
  /** What came of the person's `up` that it is seeing through. */
  readonly afterUp?: Outcome;
}

/** Reports come in bursts, which one round should take together. */
const leastGapMs = 20;

/** Safe beside another watchdog, because the runner goes by generation and attempt. */
const onHosts: readonly Action["kind"][] = ["prepare", "retire", "stop", "start"];

/** Yields each round once its actions have begun. Ends when the fleet is destroyed, on `signal`, or with the lease. */
export async function* runLoop(session: Session, options: LoopOptions): AsyncGenerator<Round> {
  const loop = new Loop(session, options);
  try {
    while (!options.signal.aborted && !options.lease.over.aborted) {
      const round = await loop.observeAndDecide();
      if (!round) return;
      options.record?.(round);
      const { leaseFailure } = round.seen;
      if (leaseFailure) loop.begin({ kind: "abort", why: "the lease was not renewed" });
      for (const action of round.decision.actions)
        if (!leaseFailure || onHosts.includes(action.kind)) loop.begin(action);
      yield round;
      await loop.sleep(round.decision.wakeAt);
    }
  } finally {
    await loop.close();
  }
}

class Loop {
  private readonly observer: Observer;
  private readonly pulses: PulseReader;
  private readonly running = new Map<Action, { done: Promise<void>; abort: AbortController }>();
  private readonly closed = new AbortController();
  private readonly began: number;
  private readonly outcomes: Outcome[];
  private history: History;
  private lastRoundAt?: number;
  /** Aborted by anything that is worth a new round. */
  private news = new AbortController();

  constructor(
    session: Session,
    private readonly options: LoopOptions,
  ) {
    this.history = options.history;
    this.outcomes = options.afterUp ? [options.afterUp] : [];
    this.began = session.clock.now();
    // Every silent node sleeps on it.
    setMaxListeners(0, this.closed.signal);
    this.pulses = new PulseReader(session, this.closed.signal);
    this.observer = new Observer(session, () => this.news.abort("a host has news"));
    for (const signal of [options.signal, options.lease.over])
      signal.addEventListener("abort", () => this.news.abort("it is told to stop"), { signal: this.closed.signal });
  }

  async observeAndDecide(): Promise<Round | undefined> {
    const { observer } = this;
    const { clock } = observer.session;
    if (this.news.signal.aborted) this.news = new AbortController();
    // Taken before looking, so that no outcome is ever judged against a view from before it.
    const [running, outcomes] = [[...this.running.keys()], this.outcomes.splice(0)];
    const own = {
      running,
      outcomes,
      pulses: this.pulses.readings,
      duringUp: Boolean(this.options.afterUp),
      lastRoundAt: this.lastRoundAt,
    };
    const look = async (polls: boolean): Promise<Round> => {
      const ownRun = running.some(({ kind }) => kind === "repair");
      if (polls)
        await observer.poll({ skipsState: ownRun, stale: outcomes.some(({ action }) => action.kind === "repair") });
      const { isValid, failure = "it is overdue" } = this.options.lease;
      const standing = { awakeSince: Math.max(this.began, clock.wokeAt), leaseFailure: isValid ? undefined : failure };
      const [seen, at] = [{ ...observer.take(), ...own, ...standing }, clock.now()];
      return { at, seen, decision: decide(seen, this.history, at) };
    };
    for (const { ledger } of outcomes) if (ledger) observer.adopt(ledger);
    const isNews = ({ action, calledOff }: Outcome): boolean =>
      changesFleet(action) || action.kind === "pin" || (action.kind === "write-plan" && Boolean(calledOff));
    const isFresh = outcomes.some(isNews) || observer.isDue;
    let round = await look(isFresh);
    // Jobs need no fresh view, because the runner and the Store check each step. Deletes and repairs do.
    if (!isFresh && round.decision.actions.some(changesFleet)) round = await look(true);
    if (observer.isDestroyed) return undefined;

    this.history = round.decision.history;
    this.lastRoundAt = round.at;
    this.pulses.follow(round.seen);
    observer.hurryIfExpecting(round.decision);
    return round;
  }

  begin(action: Action): void {
    if (action.kind === "abort") {
      for (const [other, { abort }] of this.running) if (other.kind === "repair") abort.abort(action.why);
      return;
    }
    const abort = new AbortController();
    const leased = action.kind === "repair" ? { ...action, lease: this.options.lease.holder.id } : action;
    const done = act(leased, this.observer.session, abort.signal).then((outcome) => {
      this.running.delete(action);
      this.outcomes.push(outcome);
      // Each round finds more logs due, so a large fleet's copies would bring rounds without end.
      const isLogCopy = action.kind === "save" && !action.jobs.some(({ withOutputs }) => withOutputs);
      if (!isLogCopy || this.options.afterUp) this.news.abort("an action has ended");
    });
    this.running.set(action, { done, abort });
  }

  async sleep(wakeAt = Number.POSITIVE_INFINITY): Promise<void> {
    const { clock } = this.observer.session;
    await clock.sleep(leastGapMs);
    await clock.sleep(Math.min(this.observer.pollAt, wakeAt) - clock.now(), this.news.signal);
  }

  async close(): Promise<void> {
    this.closed.abort();
    for (const { abort } of this.running.values()) abort.abort("the watchdog is stopping");
    this.observer.session.hosts.close();
    await Promise.all([...this.running.values()].map(({ done }) => done));
  }
}
