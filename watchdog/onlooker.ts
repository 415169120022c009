// The fleet as the watchdog would judge it now, for commands. Nothing that it decides is done, and nothing is saved.

import { readRecords } from "../control/records.ts";
import { type Session, targetsOf } from "../control/session.ts";
import { recentRefusals, surveyOf } from "../control/survey.ts";
import { UserError } from "../fleet/errors.ts";
import type { History } from "../fleet/history.ts";
import { historyOf, newHistory } from "../fleet/history.ts";
import { type HostStatus, withoutReport } from "../fleet/host-status.ts";
import { locate } from "../fleet/layout.ts";
import type { Ledger } from "../fleet/ledger.ts";
import type { Refusal } from "../fleet/shortage.ts";
import { decide } from "./decide.ts";
import { type Observed, Observer } from "./observer.ts";
import type { Observation, Round } from "./types.ts";

export function judge(observed: Observed, history: History, at: number): Round {
  // We have only just met a failure that the watchdog may have known of for long.
  const backdated = (host: string, status: HostStatus): HostStatus => {
    if (!("since" in status)) return status;
    const incident =
      history.announced.incidents[`${status.kind === "silent" ? "slice" : "access"}/${locate(host).slice}`];
    return incident?.kind === status.kind ? { ...status, since: Math.min(status.since, incident.since) } : status;
  };
  const statuses = new Map([...observed.statuses].map(([host, status]) => [host, backdated(host, status)]));
  const seen = { ...observed, statuses, awakeSince: at, running: [], outcomes: [] };
  return { at, seen, decision: decide(seen, history, at) };
}

/** One look at these hosts, as `Hosts.ask` takes it. Any other counts as not yet dialled. */
export async function lookOnce(session: Session, hosts: readonly string[], marginMs: number): Promise<Round> {
  const { ledger, state, journal, engine, clock } = session;
  const wanted = new Set(hosts);
  const [cloud, lockHolder] = await Promise.all([surveyOf(session), engine.lockHolder()]);
  const targets = targetsOf(ledger, cloud).filter(({ host }) => wanted.has(host));
  const [refusals, statuses] = await Promise.all([
    recentRefusals(session, ledger.desired.config, ledger, cloud),
    session.hosts.ask(targets, marginMs),
  ]);
  const records = await readRecords(session, ledger, cloud, withoutReport(targets, statuses));
  return judge(
    { cloud, records, refusals, statuses, ledger, applied: state, lockHolder, writeGapMs: 0 },
    await journal.loadHistory(),
    clock.now(),
  );
}

interface Looks {
  readonly everyMs: number;
  readonly signal?: AbortSignal;
  readonly dials?: boolean;
  /** The hosts to dial, if not all. */
  readonly only?: (plan: Ledger) => readonly string[];
  /** Resolves to undefined while a watchdog runs. */
  readonly absence?: () => Promise<Observation["unwatched"]>;
}

/** For a command that stays. Hosts report by themselves, and the cloud is asked at the watchdog's pace. */
export async function* keepLooking(
  session: Session,
  { everyMs, signal, dials = true, only, absence }: Looks,
): AsyncGenerator<Round> {
  const { clock, journal, store } = session;
  const observer = new Observer(session, dials ? () => {} : undefined, only);
  let refusals: readonly Refusal[] = [];
  let [history, loadedAt] = [newHistory(""), 0];
  let unwatched: Observation["unwatched"];
  while (!signal?.aborted) {
    if (clock.now() >= loadedAt + store.writeGapMs) {
      const wasUnwatched = unwatched;
      // A failed read changes nothing.
      unwatched = await absence?.().catch(() => wasUnwatched);
      if (!wasUnwatched || !unwatched) history = await journal.loadHistory();
      loadedAt = clock.now();
    }
    // To read the state again takes a run of Pulumi, for which a job's first line should not wait.
    if (observer.isDue) await observer.poll({ skipsState: Boolean(only) && observer.pollAt === 0 });
    if (observer.isDestroyed) throw new UserError("The fleet has been destroyed.");
    const observed = observer.take();
    if (!observed.cloud) throw new UserError(observed.readFailure?.message);
    // The observer hands them over once, and a history that is loaded afresh may not have them.
    refusals = [...refusals, ...observed.refusals].slice(-100);
    const round = judge({ ...observed, refusals, unwatched }, history, clock.now());
    // No one else notes when a job went down.
    if (unwatched) history = { ...historyOf(observed.ledger.id, history), jobs: round.decision.history.jobs };
    observer.hurryIfExpecting(round.decision);
    yield round;
    await clock.sleep(everyMs, signal);
  }
}
