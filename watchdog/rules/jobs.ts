// A gang that is down is stopped everywhere, judged, and only then started anywhere.
import { backoffMs } from "../../fleet/backoff.ts";
import { digest } from "../../fleet/collections.ts";
import { enabledRoles } from "../../fleet/gangs.ts";
import { locate, sliceOf } from "../../fleet/layout.ts";
import { type Order, workMark } from "../../fleet/ledger.ts";
import { memo } from "../../fleet/memo.ts";
import type { Facts } from "../../fleet/repair.ts";
import { isOwnHead, type Role, workOf } from "../../fleet/roles.ts";
import { launchDigest } from "../../fleet/specs.ts";
import { foldNames, plural, span } from "../../fleet/text.ts";
import { type GangView, reportOf, type Views } from "../assess.ts";
import { newReplicaHistory, type Outage, type ReplicaHistory } from "../history.ts";
import type { GangAction, Outcome } from "../types.ts";
import { hasDeviceError } from "./device-errors.ts";
import { flagIdleness } from "./idleness.ts";
import { nextStep, suspectsMachine } from "./ladder.ts";
import { healthySpellMs, type Pass } from "./pass.ts";
import { noteSetback } from "./setbacks.ts";

/** A gang's hosts start and report one by one, which for a moment looks like a start that was cut short. */
const unevenMs = 10_000;

/** A job that asks for a restart this soon has done no work. */
const quickExitMs = 60_000;

const isRayWorker = ({ gang }: GangView): boolean => gang.needs.some((other) => isOwnHead(gang.replica, other));

const outageKey = ({ node, hash, attempt }: GangView): string => digest([node?.id, hash, attempt]);

/** The verdict may be from before this watchdog woke, so it counts only while that very attempt is seen to be down. */
export function accusesItsSlice({ history }: Pass, view: GangView): boolean {
  const outage = history.replicas[view.gang.replica]?.outage;
  return outage?.step === "replace" && view.state !== "unknown" && outage.key === outageKey(view);
}

export function tendJobs(pass: Pass, views: Views, learnt: Facts): void {
  for (const [replica, past] of Object.entries(pass.history.replicas)) {
    past.attempt = Math.max(past.attempt, learnt.attempts[replica] ?? 0);
    if (views.get(replica)?.state !== "finished") past.finished ??= learnt.finished[replica];
  }
  for (const { replica, hosts } of learnt.strays) {
    const reason = `${replica} runs twice: a second copy is on ${foldNames(hosts)}`;
    pass.flag({
      key: `twice/${replica}`,
      kind: "twice",
      replica,
      slice: sliceOf(hosts),
      reason,
      next: "the older copy is kept",
    });
  }
  const { running, outcomes } = pass.seen;
  const busy = new Set(running.flatMap((action) => ("replica" in action ? action.replica : [])));
  const repairing = new Set(pass.repairUnderWay?.repair.scope);
  const ended = new Map(outcomes.flatMap((o) => ("replica" in o.action ? [[o.action.replica, o] as const] : [])));

  for (const view of views.values()) {
    const { replica, slice } = view.gang;
    const past = pass.history.replicas[replica];
    if (!past) continue;
    const inHand = busy.has(replica) || repairing.has(slice.name);
    past.unevenSince = view.uneven && !inHand ? (past.unevenSince ?? pass.now) : undefined;
    if (past.outage && view.state !== "unknown" && past.outage.key !== outageKey(view)) {
      // Someone has started it again, which earns it a fresh budget.
      if (past.outage.step === "give-up") Object.assign(past, { failures: 0, quickExits: undefined, here: undefined });
      past.outage = undefined;
    }
    const outcome = ended.get(replica);
    noteSetback(pass, view, past, outcome);
    if (outcome) takeOutcome(pass, view, views, past, outcome);

    if (view.state === "running" && !past.outage) noteRunning(pass, view, past);
    else if (view.state === "finished") noteFinished(pass, view, past);
    else if (!inHand) tendOutage(pass, view, views, past);
    flagFailures(pass, view, past);
    flagIdleness(pass, view, past);
  }
}

/** The key salts them, since the settings hold secrets and these are written to disk. */
function digestsOf(role: Role, order: Order): { launch: string; work: string } {
  return memo(order, `digests of ${role.id}`, () => ({
    launch: digest([order.privateKey, launchDigest(role, order), role.restarts]),
    work: workMark(workOf(role, order.snapshots[role.id]), order),
  }));
}

export function forgetChangedRoles({ seen: { ledger }, history }: Pass): void {
  const before = history.replicas;
  history.replicas = {};
  for (const role of enabledRoles(ledger)) {
    const { launch, work } = digestsOf(role, ledger.order);
    for (const replica of role.replicas.filter((name) => !(name in ledger.finished))) {
      const past = before[replica];
      const finished = past?.finished === work ? work : undefined;
      history.replicas[replica] =
        past?.launch === launch ? past : { ...newReplicaHistory(launch, past?.attempt), finished };
    }
  }
}

function targetOf({ gang, node, hash, attempt }: GangView): GangAction | undefined {
  return node && hash ? { replica: gang.replica, hosts: gang.hosts, node, hash, attempt } : undefined;
}

function noteRunning(pass: Pass, { gang, ranMs, attempt }: GangView, past: ReplicaHistory): void {
  if (past.down) {
    const downMs = pass.now - past.down.since;
    const message = `${gang.replica} runs again on ${gang.slice.name} after ${span(downMs)} (attempt ${attempt})`;
    pass.say({
      kind: "recovered",
      replica: gang.replica,
      slice: gang.slice.name,
      message,
      downMs,
      cause: past.down.cause,
    });
    past.down = undefined;
  }
  if (ranMs >= healthySpellMs) Object.assign(past, { failures: 0, interruptions: 0, replacements: 0, here: undefined });
}

function noteFinished(pass: Pass, view: GangView, past: ReplicaHistory): void {
  const { replica, slice, role } = view.gang;
  const { order } = pass.seen.ledger;
  const target = targetOf(view);
  if (past.finished || !target) return;
  const finished = digestsOf(role, order).work;
  Object.assign(past, { finished, failures: 0, outage: undefined, down: undefined });
  pass.say({ kind: "finished", replica, slice: slice.name, message: `${replica} finished: every rank exited 0` });
  pass.actions.push({ kind: "archive", ...target });
}

const needsAreUp = ({ gang }: GangView, views: Views): boolean =>
  gang.needs.every((replica) => ["running", "finished", "draining"].includes(views.get(replica)?.state ?? ""));

function tendOutage(pass: Pass, view: GangView, views: Views, past: ReplicaHistory): void {
  const { state, why = "" } = view;
  const target = targetOf(view);
  if (!target || state === "unknown" || past.finished) return;
  if (state === "pending" && !past.down) noteWipe(pass, target, past);
  if (!past.outage) {
    if (state !== "crashed" && state !== "hung" && state !== "interrupted" && state !== "unset") return;
    // A person's run starts a gang's hosts one by one.
    if (state === "unset" && pass.seen.lockHolder) return;
    if (past.unevenSince !== undefined && !pass.isDue(past.unevenSince + unevenMs)) {
      pass.expecting = true;
      return;
    }
    const excused = (state === "crashed" || state === "hung") && !needsAreUp(view, views);
    const reason = excused ? `${why}, while a role that it needs is down` : why;
    past.outage = {
      key: outageKey(view),
      kind: excused ? "interrupted" : state,
      why: reason,
      at: pass.now,
      dueAt: pass.now,
    };
    past.down ??= { since: pass.now, cause: past.outage.kind };
  }
  // A host can lose its disk after the step was chosen.
  if (state === "unset" && past.outage.step && past.outage.step !== "replace") past.outage.step = "set-up";
  const { key, step, dueAt } = past.outage;
  if (!pass.isDue(dueAt)) return;
  if (!step) pass.actions.push({ kind: "stop", ...target, outage: key, why: past.outage.why, culprit: view.culprit });
  else if (step === "restart" && !view.preempted && needsAreUp(view, views))
    pass.actions.push({ kind: "start", ...target, attempt: view.attempt + 1 });
}

/** Where no host has a record left, there is nothing to stop, and the next repair sets the gang up. */
function noteWipe(pass: Pass, { replica, hosts, node }: GangAction, past: ReplicaHistory): void {
  const { applied, sights } = pass.seen;
  const wiped = hosts.find(
    (host) => applied.inits.get(host)?.node === node.id && reportOf(host, node, sights) === "bare",
  );
  if (!wiped) return;
  past.down = { since: pass.now, cause: "unset" };
  const message = `${replica} is not set up: ${wiped} has lost its disk; setting its hosts up again`;
  pass.say({ kind: "unset", replica, slice: locate(wiped).slice, message });
}

function takeOutcome(
  pass: Pass,
  view: GangView,
  views: Views,
  past: ReplicaHistory,
  { action, error, log = "", diagnosis = "" }: Outcome,
): void {
  const { outage } = past;
  const { replica, slice, role } = view.gang;
  if (!outage || action.kind === "archive") return;
  if (error) {
    outage.dueAt = pass.now + Math.max(1000, pass.settings.backoff);
    return;
  }
  // The hosts report a start at once. This only keeps a report that is on its way from causing a second one.
  if (action.kind === "start") outage.dueAt = pass.now + 1000;
  if (action.kind !== "stop" || action.outage !== outage.key || outage.step) return;

  const failed = outage.kind === "crashed" || outage.kind === "hung";
  if (view.ranMs >= healthySpellMs)
    Object.assign(past, { failures: 0, interruptions: 0, replacements: 0, here: undefined });
  if (failed) {
    const here =
      past.here?.node === action.node.id ? past.here : { failures: 0, longestRunMs: 0, at: pass.now, deviceErrors: 0 };
    past.failures++;
    past.here = {
      node: action.node.id,
      at: pass.now,
      failures: here.failures + 1,
      // The first run may have been a long one, from before the machine went bad.
      longestRunMs: here.failures > 0 ? Math.max(here.longestRunMs, view.ranMs) : 0,
      deviceErrors: hasDeviceError(log, diagnosis) ? (here.deviceErrors ?? 0) + 1 : 0,
    };
    const suspect = suspectsMachine(view, views.values(), pass.history, pass.now - here.at);
    outage.step = view.hopeless ? "give-up" : nextStep(past, role.restarts, suspect);
  } else {
    past.interruptions++;
    // Ray's workers end like this whenever their head does.
    const isFutile = view.selfEnded && view.ranMs < quickExitMs && needsAreUp(view, views) && !isRayWorker(view);
    past.quickExits = isFutile ? (past.quickExits ?? 0) + 1 : undefined;
    const isLooping = (past.quickExits ?? 0) > Math.max(role.restarts, 2);
    if (isLooping) past.failures = past.quickExits ?? 0;
    outage.step = outage.kind === "unset" ? "set-up" : isLooping ? "give-up" : "restart";
  }
  const waitMs = backoffMs(pass.settings.backoff, (failed ? past.failures : past.interruptions) - 1, replica);
  outage.dueAt = pass.now + (outage.step === "replace" ? 0 : waitMs);
  const message = `${replica} ${outage.kind === "unset" ? "is not set up" : outage.kind}: ${outage.why}; ${view.preempted ? "waiting for its slice to go" : nextWords(outage, past, pass.now)}`;
  const kind = outage.step === "give-up" ? "gave-up" : outage.kind;
  pass.say({ kind, replica, slice: slice.name, message, log: failed ? log.slice(-2000) : undefined });
}

function nextWords({ step, dueAt }: Outage, { failures }: ReplicaHistory, now: number): string {
  switch (step) {
    case undefined:
      return "stopping it on every host";
    case "restart":
      return dueAt > now ? `restarting it in ${span(dueAt - now)}` : "restarting it";
    case "set-up":
      return "setting its hosts up again";
    case "replace":
      return "it keeps failing on this machine, so its slice is to be replaced";
    case "give-up":
      return `giving up after ${plural(failures, "failure")} in a row: fix it and run up, or run tpu-fleet restart`;
  }
}

function flagFailures(pass: Pass, { gang: { replica, slice } }: GangView, past: ReplicaHistory): void {
  const { outage, failures } = past;
  const failedNow = outage?.kind === "crashed" || outage?.kind === "hung";
  if (!failedNow && failures === 0) return;
  const kind = outage?.step === "give-up" ? "gave-up" : "failing";
  pass.flag({
    key: `${kind}/${replica}`,
    kind,
    replica,
    slice: slice.name,
    since: outage?.at,
    provisional: failures === 0,
    reason: outage
      ? `${replica} ${outage.kind}: ${outage.why}`
      : `${replica} has failed ${plural(failures, "time")} lately`,
    next: outage ? nextWords(outage, past, pass.now) : `forgotten once it has run for ${span(healthySpellMs)}`,
  });
}
