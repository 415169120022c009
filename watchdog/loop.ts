// Observe, decide, act: again and again, and never waiting for an action to end.
import { messageOf } from "../fleet/errors.ts";
import type { EventDraft, FleetEvent } from "../fleet/events.ts";
import { Backend } from "../stack/backend.ts";
import { endOrphanedRuns } from "../stack/run-folder.ts";
import { act } from "./act.ts";
import { decide } from "./decide.ts";
import type { History } from "./history.ts";
import { notify } from "./notify.ts";
import { Observer } from "./observer.ts";
import type { Session } from "./session.ts";
import type { Action, Decision, Outcome } from "./types.ts";

interface WatchOptions {
  readonly stack: string;
  /** Stop as soon as nothing is left to do or worth waiting for. */
  readonly once: boolean;
  /** As in an `Observation`. */
  readonly passing?: boolean;
  readonly signal: AbortSignal;
  readonly onEvent: (event: FleetEvent) => void;
  /** Of a run that has just been made by someone else in this process. */
  readonly outcomes?: readonly Outcome[];
}

/** The cloud is asked this soon after a host drops out, and this often while a create or delete is on its way. */
const eagerPollMs = 1000;
/** A large fleet nearly always has one on its way, and its list is long, so it is asked less often. */
const eagerPollMsPerSlice = 3;
/** Reports come in bursts, which one pass should take together. */
const leastGapMs = 20;
const onceDeadlineMs = 90 * 60_000;
const aliveEveryMs = 10 * 60_000;

/** Watches one fleet until it is destroyed, or told to stop. Returns its last decision. */
export async function watchFleet(session: Session, options: WatchOptions): Promise<Decision | undefined> {
  const backend = await Backend.open(session.state.pulumiProject ?? "", options.stack, session.api.google);
  endOrphanedRuns(session.journal.home);
  return new Watchdog(session, backend, options).run();
}

class Watchdog {
  private readonly observer: Observer;
  private readonly running = new Map<Action, { done: Promise<void>; abort: AbortController }>();
  private readonly notices = new Set<Promise<void>>();
  private outcomes: Outcome[];
  private history: History;
  private awakeSince = Date.now();
  private polledAt = 0;
  private pollAt = 0;
  private loggedAt = 0;
  private woken = false;
  private diskIsFull = false;
  private interruptSleep?: () => void;

  constructor(
    session: Session,
    private readonly backend: Backend,
    private readonly options: WatchOptions,
  ) {
    this.history = session.journal.loadHistory();
    // Each start logs every slice's phase, so that the log is whole from there on.
    for (const slice of Object.values(this.history.slices)) slice.phase = undefined;
    this.outcomes = [...(options.outcomes ?? [])];
    this.observer = new Observer(session, options.stack, backend, ({ kind }) => {
      if (kind === "silent") this.pollAt = Math.min(this.pollAt, this.polledAt + eagerPollMs);
      this.wake();
    });
    options.signal.addEventListener("abort", () => this.wake());
  }

  async run(): Promise<Decision | undefined> {
    const { once, signal } = this.options;
    const began = Date.now();
    let decision: Decision | undefined;
    this.log({ kind: "started", message: `watching stack ${this.options.stack}` });
    try {
      while (!signal.aborted) {
        decision = await this.pass();
        if (!decision) break;
        const idle = !decision.expecting && this.running.size + this.outcomes.length === 0;
        const blind = decision.troubles.some(({ kind }) => kind === "blind") && this.running.size === 0;
        if (once && (idle || blind || Date.now() - began > onceDeadlineMs)) break;
        await this.sleepUntil(Math.min(this.pollAt, decision.wakeAt ?? this.pollAt, this.loggedAt + aliveEveryMs));
      }
    } finally {
      for (const { abort } of this.running.values()) abort.abort("the watchdog is stopping");
      this.observer.close();
      await Promise.all([...this.running.values()].map(({ done }) => done).concat(...this.notices));
      this.log({
        kind: "stopped",
        message: this.observer.destroyed ? "the fleet is being destroyed, and is left alone" : "no longer watching",
      });
    }
    return decision;
  }

  private async pass(): Promise<Decision | undefined> {
    // Taken before looking, so that no outcome is ever judged against a view from before it.
    const running = [...this.running.keys()];
    const outcomes = this.outcomes.splice(0);
    const ownRun = running.some(({ kind }) => kind === "repair");
    const changedFleet = outcomes.some(({ action }) => action.kind === "repair" || action.kind === "delete");
    this.woken = false;

    const look = async (): Promise<void> => {
      await this.observer.poll({ ownRun, stale: outcomes.some(({ action }) => action.kind === "repair") });
      this.polledAt = Date.now();
      this.pollAt = this.polledAt + this.observer.session.ledger.order.config.watchdog.poll;
    };
    const fresh = changedFleet || Date.now() >= this.pollAt;
    if (fresh) await look();
    if (this.observer.destroyed) return undefined;

    this.observer.readPulses();

    const { passing } = this.options;
    const observation = { ...this.observer.take(), awakeSince: this.awakeSince, running, outcomes, passing };
    let decision = decide(observation, this.history, Date.now());
    // Restarts need no fresh view, because the runner checks them. Anything that changes the fleet does.
    if (!fresh && decision.actions.some(({ kind }) => kind === "delete" || kind === "repair")) {
      await look();
      if (this.observer.destroyed) return undefined;
      decision = decide({ ...observation, ...this.observer.take() }, this.history, Date.now());
    }
    const eagerMs = Math.max(eagerPollMs, eagerPollMsPerSlice * decision.phases.size);
    if (decision.expecting) this.pollAt = Math.min(this.pollAt, this.polledAt + eagerMs);

    this.history = decision.history;
    this.record(decision.events);
    for (const action of decision.actions) this.begin(action);
    if (Date.now() - this.loggedAt >= aliveEveryMs) this.log({ kind: "alive", message: "still watching" });
    return decision;
  }

  private begin(action: Action): void {
    if (action.kind === "abort") {
      for (const [other, { abort }] of this.running) if (other.kind === "repair") abort.abort(action.why);
      return;
    }
    const { session, monitor } = this.observer;
    const abort = new AbortController();
    const done = act(action, {
      session,
      stack: this.options.stack,
      onHost: monitor.use.bind(monitor),
      signal: abort.signal,
    }).then((outcome) => {
      this.running.delete(action);
      this.outcomes.push(outcome);
      this.wake();
      if (action.kind === "repair")
        this.inBackground(
          "pruning Pulumi's history",
          this.backend.pruneHistory().then(() => undefined),
        );
    });
    this.running.set(action, { done, abort });
  }

  /** The history is saved before anything is done, so that a crash forgets no count. */
  private record(events: readonly FleetEvent[]): void {
    const { journal, ledger } = this.observer.session;
    journal.saveHistory(this.history);
    journal.append(events);
    const news = this.diskNews();
    journal.append(news);
    const command = ledger.order.config.watchdog.notify;
    for (const event of [...events, ...news]) {
      this.loggedAt = event.at;
      this.options.onEvent(event);
      if (event.incident && command) this.inBackground("notify", notify(command, { ...event, stack: ledger.stack }));
    }
  }

  /** One incident for as long as our own files cannot be written. */
  private diskNews(): FleetEvent[] {
    const { home, trouble } = this.observer.session.journal;
    if (this.diskIsFull === Boolean(trouble)) return [];
    this.diskIsFull = Boolean(trouble);
    const stamp = { version: 1, at: Date.now() } as const;
    if (!trouble) return [{ ...stamp, kind: "resolved", message: "no longer a problem: the watchdog's disk" }];
    const message = `the watchdog cannot write to its own disk, at ${home}: ${trouble}; repairs go on, but free some space`;
    return [{ ...stamp, kind: "disk", incident: true, message }];
  }

  private log(event: EventDraft): void {
    this.record([{ version: 1, at: Date.now(), ...event }]);
  }

  private inBackground(what: string, work: Promise<string | undefined>): void {
    const done = work.catch(messageOf).then((problem) => {
      this.notices.delete(done);
      if (problem) this.log({ kind: "warning", message: `${what} failed: ${problem}` });
    });
    this.notices.add(done);
  }

  private wake(): void {
    this.woken = true;
    this.interruptSleep?.();
  }

  private async sleepUntil(at: number): Promise<void> {
    await new Promise((resolve) => setTimeout(resolve, leastGapMs));
    if (this.woken) return;
    await new Promise<void>((resolve) => {
      const timer = setTimeout(resolve, at - Date.now());
      this.interruptSleep = () => {
        clearTimeout(timer);
        resolve();
      };
    });
    // The machine was suspended or starved. Hosts were not silent for all that time: we were deaf.
    if (Date.now() - at > 10_000) this.awakeSince = Date.now();
  }
}
