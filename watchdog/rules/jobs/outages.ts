// A gang that is down is stopped everywhere, judged, and only then started again.

import { lastReached } from "../../../fleet/applied.ts";
import { backoffMs } from "../../../fleet/backoff.ts";
import type { GangView } from "../../../fleet/gang-state.ts";
import { slicesOf } from "../../../fleet/gangs.ts";
import type { Outage, ReplicaHistory } from "../../../fleet/history.ts";
import { reportOf } from "../../../fleet/host-status.ts";
import { locate } from "../../../fleet/layout.ts";
import { type GangAttempt, lastAttemptOf } from "../../../fleet/next-step.ts";
import { failedSetUpOf } from "../../../fleet/plan/rollout.ts";
import { isOwnHead } from "../../../fleet/roles.ts";
import { plural, span } from "../../../fleet/text.ts";
import type { Outcome } from "../../types.ts";
import { healthySpellMs, type Situation } from "../draft.ts";
import { culpritNode, nextStep, outageKey, suspectsMachine } from "./blame.ts";
import { hasDeviceError } from "./device-errors.ts";
import type { JobsDraft } from "./reducer.ts";

/** A gang's hosts start and report one by one, which for a moment looks like a start that was cut short. */
const unevenMs = 10_000;
/** A job that asks for a restart this soon has done no work. */
const quickExitMs = 60_000;
const falseStartMs = 30_000;
/** A job that fails less often than this gets its work done all the same. */
const longRunMs = 6 * 3_600_000;

const needsAreUp = ({ gang }: GangView, { gangs }: Situation): boolean =>
  gang.needs.every((replica) => ["running", "finished", "draining"].includes(gangs.get(replica)?.state ?? ""));

export function forgetFaults({ ranMs }: GangView, past: ReplicaHistory): void {
  if (ranMs >= healthySpellMs) Object.assign(past, { failures: 0, interruptions: 0, replacements: 0, here: undefined });
  if (ranMs >= longRunMs) past.relapses = undefined;
}

export function renewBudget(past: ReplicaHistory): void {
  Object.assign(past, { failures: 0, quickExits: undefined, here: undefined, run: undefined, outage: undefined });
}

/** An outage is over once the gang is seen with another node, spec or attempt. */
export function closeOutage(view: GangView, past: ReplicaHistory): void {
  if (!past.outage || view.state === "unknown" || past.outage.key === outageKey(view)) return;
  // Someone has started it again, which earns it a fresh budget.
  if (past.outage.step === "give-up") renewBudget(past);
  // So does the loss of the machine that it blamed.
  else if (past.outage.step === "replace" && culpritNode(view, past) !== past.here?.node)
    Object.assign(past, { failures: 0, replacements: past.replacements + 1 });
  past.outage = undefined;
}

export function tendOutage(draft: JobsDraft, view: GangView, past: ReplicaHistory): void {
  const { seen } = draft;
  const { state, why = "" } = view;
  const last = lastAttemptOf(view);
  if (!last || state === "unknown" || past.finished) return;
  if ((state === "pending" || state === "unset") && !past.down) noteWipe(draft, last, past);
  if (state === "pending" && view.gang.role.launch && !past.run) noteFailedSetUp(draft, view, past);
  if (!past.outage) {
    if (state !== "crashed" && state !== "hung" && state !== "interrupted" && state !== "unset") return;
    if (past.unevenSince !== undefined && !draft.isDue(past.unevenSince + unevenMs)) {
      draft.expecting = true;
      return;
    }
    const isExcused = (state === "crashed" || state === "hung") && !needsAreUp(view, seen);
    const cause = isExcused
      ? { kind: "interrupted" as const, why: `${why}, while a role that it needs is down` }
      : { kind: state, why };
    const slice = view.culprit && locate(view.culprit).slice;
    const exitCode = state === "crashed" ? view.exitCode : undefined;
    const at = seen.now - (view.failedMs ?? 0);
    past.outage = { key: outageKey(view), ...cause, slice, exitCode, error: view.error, at, dueAt: seen.now };
    past.down ??= { since: seen.now, cause: cause.kind };
  }
  // A host can lose its disk after the verdict, which earns the job another try.
  if (state === "unset" && past.outage.step === "give-up" && past.outage.kind !== "timed-out")
    past.outage.step = "restart";
  const { key, step, dueAt } = past.outage;
  if (!step && draft.isDue(dueAt))
    draft.actions.push({ kind: "stop", ...last, outage: key, why: past.outage.why, culprit: view.culprit });
}

/** A role's set-up is tried until an edit mends it. No edit reaches a launch, which would hold its seat for ever. */
function noteFailedSetUp({ seen, events }: JobsDraft, view: GangView, past: ReplicaHistory): void {
  const why = failedSetUpOf(view, seen.ledger, seen.statuses);
  // A restart gives its hosts a new generation, and so another try.
  if (!why) past.outage = undefined;
  if (!why || past.outage) return;
  const { replica, slice } = view.gang;
  past.outage = { key: outageKey(view), kind: "crashed", why, at: seen.now, dueAt: seen.now, step: "give-up" };
  events.push({ kind: "gave-up", replica, slice: slice.name, message: `${replica} could not be set up: ${why}` });
}

export function isRestartDue(draft: JobsDraft, view: GangView, { outage }: ReplicaHistory): boolean {
  return outage?.step === "restart" && !view.preempted && draft.isDue(outage.dueAt);
}

/** The plan answers a lost disk with a new attempt, so no stop of ours reports the loss. */
function noteWipe({ seen, events }: JobsDraft, { replica, targets }: GangAttempt, past: ReplicaHistory): void {
  const wiped = targets.find(
    (target) => lastReached(seen.applied, target.host) === target.node.id && reportOf(target, seen.statuses) === "bare",
  );
  if (!wiped) return;
  past.down = { since: seen.now, cause: "unset" };
  const message = `${replica} is not set up: ${wiped.host} has lost its disk; it starts again once its hosts are set up`;
  events.push({ kind: "unset", replica, slice: locate(wiped.host).slice, message });
}

/** Stops and starts that fail are tried again for ever, and cost no slice. */
export function noteSetback(
  { seen, events }: JobsDraft,
  view: GangView,
  past: ReplicaHistory,
  outcome: Outcome | undefined,
): void {
  const { replica, slice } = view.gang;
  const { action, error } = outcome ?? {};
  if (action && error) {
    past.setback = { since: past.setback?.since ?? seen.now, error };
    const message = `${replica}: the ${action.kind} failed, and will be tried again: ${error}`;
    events.push({ kind: "retry", replica, slice: slice.name, message });
  } else if (action?.kind === "start" || (action?.kind === "stop" && !view.uneven)) past.setback = undefined;
  if (["running", "finished", "waiting", "pending"].includes(view.state)) past.setback = undefined;
}

/** Once every host has confirmed the stop, the failure is counted and the next step is chosen. `lost` excuses it. */
export function takeOutcome(
  draft: JobsDraft,
  view: GangView,
  past: ReplicaHistory,
  outcome: Outcome,
  lost?: string,
): void {
  const { now, settings } = draft.seen;
  const { action, error, log = "" } = outcome;
  const { outage } = past;
  const { replica, slice } = view.gang;
  if (!outage) return;
  if (error && action.kind === "stop") outage.dueAt = now + Math.max(1000, settings.backoff);
  if (error || action.kind !== "stop" || action.outage !== outage.key || outage.step) return;

  if (lost && (outage.kind === "crashed" || outage.kind === "hung"))
    Object.assign(outage, { kind: "interrupted", why: `${outage.why}, as ${lost} was being lost` });
  const hasFailed = outage.kind === "crashed" || outage.kind === "hung";
  const isRelapse = hasFailed && view.ranMs >= healthySpellMs;
  if (isRelapse) past.relapses = (past.relapses ?? 0) + 1;
  if (hasFailed) past.doubts = [...(past.doubts ?? []), { at: outage.at, slices: slicesOf(view.gang), isRelapse }];
  forgetFaults(view, past);
  if (outage.kind === "timed-out") outage.step = "give-up";
  else outage.step = hasFailed ? countFailure(draft, view, past, outcome) : countInterruption(draft, view, past);
  const waitMs = backoffMs(settings.backoff, (hasFailed ? past.failures : past.interruptions) - 1, replica);
  outage.dueAt = now + (outage.step === "restart" ? waitMs : 0);
  // The slices reducer acts on that verdict in the next round.
  if (outage.step === "replace") draft.isDue(now + 1);
  const words = outage.step === "give-up" && view.gang.role.launch ? "giving up" : nextWords(outage, past, now);
  const next = view.preempted ? "waiting for its slice to go" : words;
  const message = `${replica} ${outage.kind === "unset" ? "is not set up" : outage.kind}: ${outage.why}; ${next}`;
  const kind = outage.step === "give-up" ? "gave-up" : outage.kind;
  draft.events.push({ kind, replica, slice: slice.name, message, log: hasFailed ? log.slice(-2000) : undefined });
}

function countFailure(
  { seen, history }: JobsDraft,
  view: GangView,
  past: ReplicaHistory,
  outcome: Outcome,
): Outage["step"] {
  const node = culpritNode(view, past) ?? "";
  const here = past.here?.node === node ? past.here : { failures: 0, longestRunMs: 0, at: seen.now, deviceErrors: 0 };
  past.failures++;
  // A hung job's log ends with whatever it was doing.
  past.lastError =
    past.outage?.error ?? (past.outage?.kind === "hung" ? past.outage.why : lastErrorIn(outcome.log ?? ""));
  past.here = {
    node,
    at: seen.now,
    failures: here.failures + 1,
    // The first run may have been a long one, from before the machine went bad.
    longestRunMs: here.failures > 0 ? Math.max(here.longestRunMs, view.ranMs) : 0,
    deviceErrors: hasDeviceError(outcome.log ?? "", outcome.diagnosis ?? "") ? (here.deviceErrors ?? 0) + 1 : 0,
  };
  const { exitCode, why = "" } = past.outage ?? {};
  const isOrdinary = exitCode !== undefined && exitCode <= 128 && !past.here.deviceErrors;
  const isFalseStart = isOrdinary && past.failures === 1 && !past.run?.earlierMs && (view.ageMs ?? 0) < falseStartMs;
  if (isFalseStart) past.falseStart = { attempt: view.attempt, exitCode, why };
  // Whoever has launched a typo launches again.
  if (view.hopeless || (isFalseStart && view.gang.role.launch)) return "give-up";
  return nextStep(past, view.gang.role, suspectsMachine(view, seen.gangs.values(), history, seen.now - here.at));
}

function lastErrorIn(log: string): string | undefined {
  const lines = log.split("\n").map((line) => line.trim());
  return lines.findLast((line) => line && !/^\[(tpu-fleet|process) /.test(line))?.slice(0, 200);
}

function countInterruption({ seen }: JobsDraft, view: GangView, past: ReplicaHistory): Outage["step"] {
  const { replica, needs, role } = view.gang;
  // Ray's workers end like this whenever their head does.
  const isRayWorker = needs.some((other) => isOwnHead(replica, other));
  const isFutile = view.selfEnded && view.ranMs < quickExitMs && needsAreUp(view, seen) && !isRayWorker;
  past.interruptions++;
  past.quickExits = isFutile ? (past.quickExits ?? 0) + 1 : undefined;
  if (past.quickExits === undefined || past.quickExits <= Math.max(role.restarts, 2)) return "restart";
  past.failures = past.quickExits;
  return "give-up";
}

export function nextWords({ kind, step, dueAt }: Outage, { failures }: ReplicaHistory, now: number): string {
  const wait = dueAt > now ? ` in ${span(dueAt - now)}` : "";
  switch (step) {
    case undefined:
      return kind === "timed-out" ? "stopping it on every host" : "its evidence is saved, and it is restarted";
    case "restart":
      return `${kind === "unset" ? "setting its hosts up and restarting" : "restarting"} it${wait}`;
    case "replace":
      return "it keeps failing on this machine, so its slice is to be replaced";
    case "give-up":
      if (kind === "timed-out") return "it is ended for good: raise timeout and run up, or run tpu-fleet restart";
      return `giving up after ${plural(failures, "failure")} in a row: fix it and run up, or run tpu-fleet restart`;
  }
}
