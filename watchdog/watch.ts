// The watchdog: the loop, with its history saved, its events logged and its incidents passed on.

import type { Session } from "../control/session.ts";
import { messageOf } from "../fleet/errors.ts";
import type { EventDraft, FleetEvent } from "../fleet/events.ts";
import type { Ledger } from "../fleet/ledger.ts";
import { type LoopOptions, runLoop } from "./loop.ts";
import { notify } from "./notify.ts";
import { troubleKinds } from "./trouble-kinds.ts";
import type { Round } from "./types.ts";
import { ping } from "./webhook.ts";

export interface WatchOptions extends Pick<LoopOptions, "signal" | "lease" | "afterUp"> {
  readonly onEvent: (event: FleetEvent) => void;
}

const aliveEveryMs = 10 * 60_000;
const pingEveryMs = 60_000;

/** Watches one fleet until it is destroyed, this is told to stop, or the lease has ended. */
export async function* watchFleet(session: Session, options: WatchOptions): AsyncGenerator<Round> {
  const log = new Log(session, options.onEvent);
  const history = await session.journal.loadHistory();
  // Each start logs every slice's phase, so that the log is whole from there on.
  history.announced.phases = {};
  log.say({ kind: "started", message: `watching stack ${session.state.stack ?? session.ledger.stack}` });
  let message = "no longer watching";
  try {
    yield* runLoop(session, { ...options, history, record: (round) => log.record(round) });
    if (options.lease.over.aborted) message = `no longer watching: ${options.lease.over.reason}`;
    else if (!options.signal.aborted) message = "the fleet is being destroyed, and is left alone";
  } finally {
    await Promise.all(log.background);
    log.say({ kind: "stopped", message });
    await session.journal.flushed();
  }
}

class Log {
  readonly background = new Set<Promise<void>>();
  private ledger: Ledger;
  private loggedAt = 0;
  private pingedAt = 0;
  private isDiskFull = false;

  constructor(
    private readonly session: Session,
    private readonly onEvent: (event: FleetEvent) => void,
  ) {
    this.ledger = session.ledger;
  }

  /** Nothing waits for the store, which takes one write a second. */
  record({ at, seen, decision }: Round): void {
    const { journal, engine } = this.session;
    this.ledger = seen.ledger;
    // A successor's would be overwritten.
    if (!seen.leaseFailure) void journal.saveHistory(decision.history);
    this.append(decision.events);
    if (at - this.loggedAt >= aliveEveryMs) this.say({ kind: "alive", message: "still watching" });
    const { ping: url } = seen.ledger.desired.config.watchdog;
    const isWell = !seen.duringUp && !decision.troubles.some(({ kind }) => troubleKinds[kind].haltsRepairs);
    if (url && isWell && Math.abs(at - this.pingedAt) >= pingEveryMs) {
      this.pingedAt = at;
      this.inBackground("the ping", ping(url));
    }
    const hasRun = seen.outcomes.some(({ action }) => action.kind === "repair");
    if (hasRun) this.inBackground("pruning Pulumi's history", engine.pruneHistory());
  }

  say(event: EventDraft): void {
    this.append([{ version: 1, at: this.session.clock.now(), ...event }]);
  }

  private append(events: readonly FleetEvent[]): void {
    const { journal, store } = this.session;
    void journal.append(events);
    const command = this.ledger.desired.config.watchdog.notify;
    for (const event of events) {
      this.loggedAt = event.at;
      this.onEvent(event);
      if (event.incident && command)
        this.inBackground(
          "notify",
          notify(command, { ...event, stack: this.session.state.stack ?? this.ledger.stack }),
        );
    }
    // One incident for as long as our own files cannot be written.
    if (this.isDiskFull === Boolean(journal.trouble)) return;
    this.isDiskFull = !this.isDiskFull;
    const message = `the watchdog cannot write its records to ${store.location}: ${journal.trouble}; check its space and your rights`;
    const resolved = { kind: "resolved", message: "no longer a problem: the watchdog's records" };
    this.say(this.isDiskFull ? { kind: "disk", incident: true, message } : resolved);
  }

  private inBackground(what: string, work: Promise<void>): void {
    const done = work.catch((error: unknown) =>
      this.say({ kind: "warning", message: `${what} failed: ${messageOf(error)}` }),
    );
    this.background.add(done);
    void done.then(() => this.background.delete(done));
  }
}
