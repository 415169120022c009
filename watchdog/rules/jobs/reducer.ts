// What has become of each replica, and which are due to start again.

import { digest } from "../../../fleet/collections.ts";
import type { GangView } from "../../../fleet/gang-state.ts";
import { enabledRoles, mayHaveStarted, slicesOf } from "../../../fleet/gangs.ts";
import { type History, newReplicaHistory, type ReplicaHistory } from "../../../fleet/history.ts";
import { sliceOf } from "../../../fleet/layout.ts";
import type { Desired, Ledger } from "../../../fleet/ledger.ts";
import { memo } from "../../../fleet/memo.ts";
import { failedLast } from "../../../fleet/plan/memory.ts";
import type { Role } from "../../../fleet/roles.ts";
import { desiredFor, laterRunId, runNamed, runOf, tokenOf } from "../../../fleet/runs.ts";
import { launchDigest } from "../../../fleet/specs.ts";
import { foldNames, span } from "../../../fleet/text.ts";
import { type Decided, Draft, type Situation } from "../draft.ts";
import type { SlicesDecided } from "../slices/reducer.ts";
import { lostNear, settleDoubts } from "./excuses.ts";
import { failureOf, flagFailures } from "./failures.ts";
import {
  closeOutage,
  forgetFaults,
  isRestartDue,
  noteSetback,
  renewBudget,
  takeOutcome,
  tendOutage,
} from "./outages.ts";
import { noteRunTime, noteTimeout } from "./run-time.ts";
import { stopSurvivors } from "./survivors.ts";
import { flagJobTroubles } from "./troubles.ts";

export interface JobsDecided extends Decided<History["jobs"]> {
  /** By replica, an attempt that is due to be followed by another. */
  readonly restarts: ReadonlyMap<string, number>;
  /** Replicas that were ended for good, and should give up their seat. */
  readonly failed: Ledger["failed"];
  readonly excused: readonly string[];
}

export type JobsDraft = Draft<History["jobs"]>;

export function reduceJobs(seen: Situation, decided: SlicesDecided): JobsDecided {
  const { lost, ending } = decided;
  const { active, resting } = currentJobs(seen);
  const draft = new Draft(seen, active);
  const { gangs, learnt, running, outcomes } = seen;
  for (const [replica, past] of Object.entries(draft.history)) {
    past.attempt = Math.max(past.attempt, learnt.attempts[replica] ?? 0);
    noteFinishElsewhere(seen, replica, past);
    if (past.doubts) settleDoubts(draft, decided, replica, past);
    if (gangs.has(replica) || replica in seen.ledger.placements) continue;
    noteRunTime(draft, undefined, past);
    // A person has had it tried again.
    if (past.outage?.step === "give-up" && !failedLast(seen.ledger.failed[replica], past.attempt)) renewBudget(past);
  }
  for (const { replica, hosts } of learnt.strays) {
    const reason = `${replica} runs twice: a second copy is on ${foldNames(hosts)}`;
    const next = "the older copy is kept";
    draft.troubles.push({ key: `twice/${replica}`, kind: "twice", replica, slice: sliceOf(hosts), reason, next });
  }
  const busy = new Set(running.flatMap((action) => ("replica" in action ? action.replica : [])));
  const ended = new Map(outcomes.flatMap((o) => ("replica" in o.action ? [[o.action.replica, o] as const] : [])));
  const silenced = new Set(
    outcomes.flatMap(({ action, error, calledOff }) =>
      action.kind === "delete" && action.silent && !error && !calledOff ? action.slice : [],
    ),
  );

  const failed: Ledger["failed"] = {};
  const restarts = new Map<string, number>();
  for (const [replica, view] of gangs) {
    const past = draft.history[replica];
    const slices = slicesOf(view.gang);
    if (!past || (slices.some((slice) => ending.has(slice)) && view.state !== "finished")) continue;
    for (const slice of slices)
      noteLoss(seen, view, past, lost.get(slice) ?? (silenced.has(slice) ? "silent" : undefined));
    const isInHand = busy.has(replica);
    past.unevenSince = view.uneven && !isInHand ? (past.unevenSince ?? seen.now) : undefined;
    closeOutage(view, past);
    noteRunTime(draft, view, past);
    noteTimeout(draft, view, past);
    const outcome = ended.get(replica);
    noteSetback(draft, view, past, outcome);
    if (outcome)
      takeOutcome(draft, view, past, outcome, lostNear(draft, decided, { at: past.outage?.at ?? 0, slices }));

    if (view.state === "running" && !past.outage) noteRunning(draft, view, past);
    else if (view.state === "finished") noteFinished(draft, view, past);
    else if (!isInHand) (view.targets ? tendOutage : stopSurvivors)(draft, view, past);
    if (isRestartDue(draft, view, past)) restarts.set(replica, view.attempt);
    flagJobTroubles(draft, view, past);
    const failure = failureOf(draft, view, past);
    if (failure) failed[replica] = failure;
  }
  const excused = Object.entries(seen.ledger.failed).flatMap(([replica, { attempt = 0, needs }]) =>
    attempt === draft.history[replica]?.excused && !needs && !failed[replica] ? replica : [],
  );
  flagFailures(draft, excused);
  return Object.assign(draft, { history: Object.assign(resting, draft.history), restarts, failed, excused });
}

/** The counts start again when a person changes a role. No rule looks at the `resting`, which are most of a sweep. */
function currentJobs(seen: Situation): Record<"active" | "resting", History["jobs"]> {
  const { ledger, gangs, learnt, before } = seen;
  const [active, resting]: [History["jobs"], History["jobs"]] = [{}, {}];
  for (const role of enabledRoles(ledger)) {
    const usual = settingsMark(role, ledger.desired, ledger);
    for (const replica of role.replicas) {
      const past = before.jobs[replica];
      if (role.points && !past && !gangs.has(replica) && !(replica in learnt.runs)) continue;
      // Most of a sweep has finished, and must cost a round next to nothing.
      if (past?.finished && role.points && replica in ledger.finished && isAtRest(replica, past, seen)) {
        resting[replica] = past;
        continue;
      }
      const own = desiredFor(replica, ledger.desired);
      const launch =
        (own === ledger.desired ? usual : settingsMark(role, own, ledger)) + laterRunId(replica, role, ledger);
      const finish = past?.finished ? runNamed(past.finished, replica, ledger) : undefined;
      const finished = finish?.id === runOf(replica, role, ledger).id ? past?.finished : undefined;
      const isSame = past && (past.launch === launch || replica in ledger.finished) && finished === past.finished;
      active[replica] = isSame ? past : { ...newReplicaHistory(launch, past?.attempt), finished };
    }
  }
  return { active, resting };
}

/** The key salts it, since the settings hold secrets and this is written to disk. 0.2.0 added a later stage's work. */
function settingsMark(role: Role, desired: Desired, { oldWork }: Ledger): string {
  const old = role.after.length > 0 ? [oldWork[role.id]?.mark] : [];
  const settings = (): string => digest([desired.privateKey, launchDigest(role, desired), role.restarts, ...old]);
  return memo(desired, `settings of ${role.id}`, settings);
}

/** A replica may finish on hosts that it is leaving. A finish whose outputs have been lost is taken back. */
function noteFinishElsewhere({ ledger, gangs, learnt }: Situation, replica: string, past: ReplicaHistory): void {
  const view = gangs.get(replica);
  if (view?.state === "finished") return;
  const { id } = ledger.runs[replica]?.at(-1) ?? {};
  const finish = learnt.runs[replica]?.find((run) => run.finished && run.id === id);
  if (finish) past.finished ??= tokenOf(finish);
  else if (view && view.state !== "unknown" && view.gang.role.outputs.length > 0) past.finished = undefined;
}

const isAtRest = (replica: string, past: ReplicaHistory, { ledger, gangs, learnt }: Situation): boolean =>
  !(past.outage || past.doubts || past.run?.since) &&
  !(gangs.has(replica) || replica in ledger.failed || (learnt.attempts[replica] ?? 0) > past.attempt);

function noteLoss(
  { now, ledger }: Situation,
  { gang, state }: GangView,
  past: ReplicaHistory,
  cause: string | undefined,
): void {
  if (!cause || state === "running" || !(past.attempt || mayHaveStarted(ledger, gang.replica))) return;
  past.down ??= { since: now, cause };
  // What began as maintenance has turned out to be a loss.
  if (past.down.cause === "maintenance" && cause === "preempted") past.down.cause = cause;
}

function noteRunning({ seen, events }: JobsDraft, view: GangView, past: ReplicaHistory): void {
  const { replica, slice } = view.gang;
  if (past.down) {
    const downMs = seen.now - past.down.since;
    const message = `${replica} runs again on ${slice.name} after ${span(downMs)} (attempt ${view.attempt})`;
    events.push({ kind: "recovered", replica, slice: slice.name, message, downMs, cause: past.down.cause });
    past.down = undefined;
  }
  forgetFaults(view, past);
}

function noteFinished({ seen, events }: JobsDraft, view: GangView, past: ReplicaHistory): void {
  const { replica, slice, role } = view.gang;
  if (past.finished) return;
  Object.assign(past, {
    finished: tokenOf(runOf(replica, role, seen.ledger)),
    failures: 0,
    relapses: undefined,
    outage: undefined,
    down: undefined,
  });
  events.push({ kind: "finished", replica, slice: slice.name, message: `${replica} finished: every rank exited 0` });
}
