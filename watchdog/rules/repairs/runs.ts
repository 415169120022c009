// Whether to run Pulumi, and on which slices.

import { isFault } from "../../../control/run.ts";
import { sortBy } from "../../../fleet/collections.ts";
import type { Views } from "../../../fleet/gang-state.ts";
import { slicesInUse, slicesOf } from "../../../fleet/gangs.ts";
import type { History } from "../../../fleet/history.ts";
import { hostStatus, reportOf, targetsOn } from "../../../fleet/host-status.ts";
import { locate, sliceOf } from "../../../fleet/layout.ts";
import { desiredDigest } from "../../../fleet/ledger.ts";
import { memo } from "../../../fleet/memo.ts";
import type { Plan, SlicePlan } from "../../../fleet/plan/types.ts";
import { revisionOf } from "../../../fleet/repair.ts";
import { isOwnHead } from "../../../fleet/roles.ts";
import { isBeingSetUp, isGettingReady, lacksReadyReceipt } from "../../../fleet/tasks.ts";
import { foldNames } from "../../../fleet/text.ts";
import type { Outcome } from "../../types.ts";
import { mayChangeFleet, repairUnderWay, type Situation } from "../draft.ts";
import type { RepairFacts, RepairsDraft } from "./reducer.ts";

/** Users have reported a limit of 91 for a project. */
const createsPerMinute = 80;
/** Pulumi matches every target against every resource. */
const mostSlices = 100;
/** A quick delete is worth waiting for, since one run can then do everything. So is a first word from the spares. */
const graceMs = 2000;
const dialMs = 15_000;
/** Past this many tries, a set-up that holds the lock for long before it fails is tried that much less often. */
const briskTries = 3;
const abortGraceMs = 5000;

/** An edit starts every back-off afresh. */
const editKey = ({ ledger: { desired } }: Situation): string => memo(desired, "key", () => desiredDigest(desired));

export function takeRunOutcome(draft: RepairsDraft, { action, error, calledOff, failures = [] }: Outcome): void {
  const { history, seen } = draft;
  if (action.kind !== "repair") return;
  const leftAtWork = failures.some(({ kind }) => kind === "at-work");
  for (const name of action.repair.scope) {
    const { repairs } = draft.of(name);
    if (!repairs) continue;
    // It has not failed, and is taken up again as soon as the hosts are done.
    if (leftAtWork && !error && failures.every(({ kind, slice }) => kind === "at-work" || slice !== name)) {
      Object.assign(repairs, { at: 0, count: repairs.count - 1 });
      continue;
    }
    // A stop that could not be confirmed is no failure to set the new slice up, and is reported for itself.
    const failure = failures.find((each) => each.slice === name && (each.kind === "host" || isFault(each)));
    Object.assign(repairs, { at: seen.now, tookMs: seen.now - action.at, error: failure?.message });
    if (calledOff) repairs.count--;
    if (failures.some(({ kind, slice }) => kind === "at-work" && slice === name)) repairs.at = 0;
  }
  if (!calledOff) history.runs = error ? { ...draft.tried(history.runs, editKey(seen)), error } : undefined;
}

export function scheduleRepair(
  draft: RepairsDraft,
  plan: Plan,
  facts: RepairFacts,
  slices: History["slices"],
  handingOver: ReadonlySet<string>,
): void {
  const { history, seen } = draft;
  const edit = editKey(seen);
  const keyOf = ({ zone, node }: SlicePlan): string => `${edit}/${zone}/${node?.id}`;
  const { busy, unready } = slicesAtWork(seen);
  for (const name of busy) {
    const { repairs } = draft.of(name);
    // Someone else has set it to work, so our last failure there says nothing any more.
    if (repairs?.at && !repairUnderWay(seen)) Object.assign(repairs, { at: 0, error: undefined });
  }
  const wanting = plan.slices.filter((slice) => wantsRepair(draft, plan, slice, unready.has(slice.name)));
  // A host that was still booting in the run that created it has not failed.
  const triedHere = wanting.filter((slice) => slice.node && draft.of(slice.name).repairs?.key === keyOf(slice));
  flagFailedRuns(draft, triedHere);
  if (history.runs?.key !== edit) history.runs = undefined;
  if (repairUnderWay(seen)) {
    abortIfStuck(draft, plan, slices);
    return;
  }

  const unfit = new Set(facts.unfit);
  const due = wanting.filter((slice) => {
    if (handingOver.has(slice.name)) return false;
    const { repairs } = draft.of(slice.name);
    const costMs = slice.node && repairs && repairs.count > briskTries ? Math.min(60_000, repairs.tookMs ?? 0) : 0;
    return !unfit.has(slice.name) && !busy.has(slice.name) && draft.mayTry(repairs, keyOf(slice), costMs);
  });
  const chosen = withinLimits(draft, plan, due);
  // Entries of slices that are gone and no longer wanted are cleared out, so that the next preview shows no change.
  const planned = new Set(plan.slices.map(({ name }) => name));
  const gone = [...seen.applied.slices]
    .filter((name) => name in seen.ledger.slices && !planned.has(name))
    .slice(0, mostSlices);
  // The run that follows a hand-over records its finish.
  const news = handingOver.size > 0 ? {} : { ...facts.finished, ...facts.failed };
  if (handingOver.size > 0) draft.isDue(seen.now + 1000);
  if (chosen.length + gone.length + Object.keys(news).length === 0) {
    if (wanting.length === 0) history.runs = undefined;
    return;
  }
  if (seen.lockHolder) draft.expecting = true;
  if (isWorthWaiting(draft, plan) || !mayChangeFleet(seen) || !draft.mayTry(history.runs, edit)) return;

  for (const slice of chosen) draft.of(slice.name).repairs = draft.tried(draft.of(slice.name).repairs, keyOf(slice));
  history.creates.push(...chosen.filter(({ node }) => !node).map(() => seen.now));
  const names = chosen.map(({ name }) => name);
  const repair = {
    ...facts,
    setUp: facts.setUp.filter((name) => names.includes(name)),
    strays: facts.strays.filter(({ hosts }) => names.includes(sliceOf(hosts))),
    scope: [...new Set([...names, ...gone, ...alsoNeeded(names, plan, seen.gangs).filter((name) => !unfit.has(name))])],
    nodes: [...chosen.filter(({ action }) => action !== "keep").map(({ name }) => name), ...gone],
    revision: revisionOf(seen.ledger),
  };
  draft.actions.push({ kind: "repair", repair, shortages: history.shortages, at: seen.now });
  draft.events.push({ kind: "repair", message: `running pulumi up to ${purposeOf(chosen, facts)}` });
}

/** A run can do nothing for those that are `busy`. Those that are `unready` need one to take up a `ready` command's result. */
function slicesAtWork({ nodes, gangs, statuses, applied }: Situation): { busy: Set<string>; unready: Set<string> } {
  const busy = [...nodes].filter(([name, node]) => targetsOn(node, name).some((at) => isBeingSetUp(at, statuses)));
  const isUp = (replica: string): boolean => gangs.get(replica)?.state === "running";
  const unready = [...gangs.values()].filter(
    (view) => lacksReadyReceipt(view, applied) && !isGettingReady(view, statuses) && view.gang.needs.every(isUp),
  );
  return { busy: new Set(busy.map(([name]) => name)), unready: new Set(unready.flatMap(({ gang }) => slicesOf(gang))) };
}

function wantsRepair(
  draft: RepairsDraft,
  plan: Plan,
  { name, slice, node, action }: SlicePlan,
  isUnready: boolean,
): boolean {
  if (action === "create" || action === "request") return true;
  if (!slice || !node || (action !== "keep" && action !== "import")) return false;
  const { statuses, applied } = draft.seen;
  // Waiting for a host to boot is done here, where it does not hold the stack's lock.
  if (!slice.hosts.every((host) => reportOf({ host, node }, statuses))) return false;
  const isCurrent = (host: string): boolean => {
    const receipt = applied.inits.get(host);
    return receipt?.node === node.id && receipt.epoch === plan.ledger.slices[name]?.epoch;
  };
  if (action === "import" || isUnready || !slice.hosts.every(isCurrent)) return true;
  draft.of(name).repairs = undefined;
  return false;
}

/** Slices that have work go first. */
function withinLimits(draft: RepairsDraft, { ledger }: Plan, due: readonly SlicePlan[]): SlicePlan[] {
  const { history, seen } = draft;
  history.creates = history.creates.filter((at) => at > seen.now - 60_000);
  if (due.length === 0) return [];
  const working = slicesInUse(ledger);
  const sorted = sortBy(due, ({ name }) => [Number(!working.has(name))]);
  const [creating, allowed] = [
    sorted.filter(({ node }) => !node),
    Math.max(0, createsPerMinute - history.creates.length),
  ];
  if (creating.length > allowed) draft.expecting ||= !draft.isDue((history.creates[0] ?? seen.now) + 60_000);
  return [...sorted.filter(({ node }) => node), ...creating.slice(0, allowed)].slice(0, mostSlices);
}

function isWorthWaiting(draft: RepairsDraft, plan: Plan): boolean {
  const { nodes, statuses, awakeSince, ledger } = draft.seen;
  const dialling = [...nodes].filter(([name, node]) => targetsOn(node, name).some((at) => !hostStatus(at, statuses)));
  // A replica stays on the spare that it is given, even if that turns out to be silent.
  const isNewHome = ([name]: [string, unknown]): boolean =>
    slicesInUse(plan.ledger).has(name) && !slicesInUse(ledger).has(name);
  const waitMs = (): number => (dialling.some(isNewHome) ? dialMs : graceMs);
  if (dialling.length > 0 && draft.seen.now < awakeSince + dialMs && !draft.isDue(awakeSince + waitMs())) return true;
  return draft.deleting.size > 0 && !draft.isDue(draft.history.deletedAt + graceMs);
}

/** The slices that a repair must include, although nothing is wrong with them. */
function alsoNeeded(repaired: readonly string[], { ledger }: Plan, views: Views): string[] {
  const isRepaired = (hosts: readonly string[] = []): boolean =>
    hosts.some((host) => repaired.includes(locate(host).slice));
  // A role is known to be ready only through its own Commands.
  const needed = new Set(
    [...views.values()].filter(({ gang, state }) => isRepaired(gang.hosts) && state !== "running"),
  );
  for (const { gang } of needed)
    for (const view of gang.needs.flatMap((other) => views.get(other) ?? [])) needed.add(view);
  // A Ray head's `ready` may wait for its role's other replicas, which must first be given its new address.
  const workers = [...views.values()].filter(
    ({ gang: { replica, role, needs } }) =>
      role.ready && needs.some((other) => isOwnHead(replica, other) && isRepaired(ledger.placements[other]?.hosts)),
  );
  return [...needed, ...workers].flatMap(({ gang, targets }) => (targets ? slicesOf(gang) : []));
}

/** A Command hangs on a host that dies under it, and would hold the lock until the run's deadline. */
function abortIfStuck(draft: RepairsDraft, plan: Plan, { byName }: History["slices"]): void {
  const { statuses, settings, readFailure } = draft.seen;
  const run = repairUnderWay(draft.seen);
  if (!run || readFailure) return;
  const isQuiet = (host: string): boolean => {
    const status = statuses.get(host);
    return status?.kind === "silent" && draft.isDue(status.since + settings.silence);
  };
  const stuck = plan.slices.find(({ name, slice, node }) => {
    const { booting, lostAt = 0 } = byName[name] ?? {};
    if (!run.repair.scope.includes(name)) return false;
    if (node?.phase === "up") return !booting && slice?.hosts.some(isQuiet);
    // Most such runs fail by themselves within moments, which is cleaner than being killed.
    return lostAt > run.at && draft.isDue(lostAt + abortGraceMs);
  });
  if (!stuck) return;
  const why = `${stuck.name} was lost while it was being set up`;
  draft.actions.push({ kind: "abort", why });
  if (draft.history.abortedRun === run.at) return;
  draft.history.abortedRun = run.at;
  draft.events.push({ kind: "abort", slice: stuck.name, message: `ending the running repair: ${why}` });
}

function flagFailedRuns(draft: RepairsDraft, slices: readonly SlicePlan[]): void {
  const error = draft.history.runs?.error;
  if (error)
    draft.troubles.push({
      key: "repair",
      kind: "repair-failed",
      reason: `the repair failed: ${error}`,
      next: "it is tried again",
    });
  for (const { name } of slices) {
    const [key, failure] = [`set-up/${name}`, draft.of(name).repairs?.error];
    if (!failure && !(key in draft.seen.before.announced.incidents)) continue;
    const reason = `${name} could not be set up: ${failure ?? "see the log"}`;
    // A wrong image or a failing setup would only fail on a new TPU too.
    draft.troubles.push({
      key,
      kind: "set-up-failed",
      slice: name,
      reason,
      next: "it is tried again, and not replaced",
    });
  }
}

function purposeOf(chosen: readonly SlicePlan[], facts: RepairFacts): string {
  const [finished, failed] = [Object.keys(facts.finished), Object.keys(facts.failed ?? {})];
  const verbs = { create: "create", request: "queue for", import: "take on", keep: "set up" };
  const parts = Object.entries(verbs).flatMap(([action, verb]) => {
    const names = chosen.filter((slice) => slice.action === action).map(({ name }) => name);
    return names.length > 0 ? `${verb} ${foldNames(names)}` : [];
  });
  if (finished.length > 0) parts.push(`record ${foldNames(finished)} as finished`);
  if (failed.length > 0) parts.push(`record ${foldNames(failed)} as failed`);
  return parts.join(" and ") || "forget released slices";
}
