// Whether to run Pulumi, and on which slices.

import { isFault } from "../../../control/run.ts";
import { commandName } from "../../../fleet/applied.ts";
import { sortBy } from "../../../fleet/collections.ts";
import type { WatchdogFacts } from "../../../fleet/facts.ts";
import { slicesInUse } from "../../../fleet/gangs.ts";
import type { History } from "../../../fleet/history.ts";
import { isPrepared, reportOf } from "../../../fleet/host-status.ts";
import { desiredDigest } from "../../../fleet/ledger.ts";
import { memo } from "../../../fleet/memo.ts";
import type { Plan, SlicePlan } from "../../../fleet/plan/types.ts";
import { foldNames, namesOf } from "../../../fleet/text.ts";
import type { Outcome } from "../../types.ts";
import { mayChangeFleet, repairUnderWay, type Situation } from "../draft.ts";
import { lockPatienceMs } from "./deletes.ts";
import type { RepairsDraft } from "./reducer.ts";

/** Users have reported a limit of 91 for a project. */
const createsPerMinute = 80;
/** Pulumi matches every target against every resource. */
const mostSlices = 100;
/** A quick delete is worth waiting for, since one run can then do everything. */
const graceMs = 2000;
/** A person's run is asking for the slices that were missing when it began. */
const runCreatesWithinMs = 10 * 60_000;
const abortGraceMs = 5000;

/** An edit starts every back-off afresh. */
const editKey = ({ ledger: { desired } }: Situation): string => memo(desired, "key", () => desiredDigest(desired));

export function takeRunOutcome(draft: RepairsDraft, { action, error, calledOff, failures = [] }: Outcome): void {
  const { history, seen } = draft;
  if (action.kind !== "repair") return;
  for (const name of action.scope) {
    const { repairs } = draft.of(name);
    if (!repairs) continue;
    const failure = failures.find((each) => each.slice === name && isFault(each));
    Object.assign(repairs, { at: seen.now, error: failure?.message });
    if (calledOff) repairs.count--;
  }
  if (!calledOff) history.runs = error ? { ...draft.tried(history.runs, editKey(seen)), error } : undefined;
}

/** No job waits for a run. It creates slices, takes new ones into the state, and takes out those that are gone. */
export function scheduleRepair(draft: RepairsDraft, plan: Plan, facts: WatchdogFacts, slices: History["slices"]): void {
  const { history, seen } = draft;
  const { stored, applied } = seen;
  const edit = editKey(seen);
  const keyOf = ({ zone, node }: SlicePlan): string => `${edit}/${zone}/${node?.id}`;
  const wanting = plan.slices.filter((slice) => wantsRepair(draft, plan, slice));
  flagFailedRuns(
    draft,
    wanting.filter((slice) => slice.node && draft.of(slice.name).repairs?.key === keyOf(slice)),
  );
  if (history.runs?.key !== edit) history.runs = undefined;
  if (repairUnderWay(seen)) {
    abortIfStuck(draft, plan, slices);
    return;
  }

  // `down` needs the lock, and takes all that is left out of the state.
  if (stored.isGoing) return;
  const unfit = new Set([...facts.unfit, ...facts.condemned]);
  const [inUse, willUse] = [slicesInUse(stored), slicesInUse(plan.ledger)];
  // The run goes by the stored plan.
  const isStored = ({ name, zone }: SlicePlan): boolean =>
    stored.slices[name]?.zone === zone && (inUse.has(name) || !willUse.has(name));
  const due = wanting.filter(
    (slice) => isStored(slice) && !unfit.has(slice.name) && draft.mayTry(draft.of(slice.name).repairs, keyOf(slice)),
  );
  const chosen = withinLimits(draft, plan, due);
  const planned = new Set(plan.slices.map(({ name }) => name));
  const gone = [...applied.slices].filter((name) => name in stored.slices && !planned.has(name)).slice(0, mostSlices);
  if (chosen.length + gone.length === 0 && !applied.needsMigrating) {
    if (wanting.length === 0) history.runs = undefined;
    return;
  }
  if (seen.lockHolder) {
    waitForLock(draft, chosen, slices);
    return;
  }
  const isDeleting = draft.deleting.size > 0 && !draft.isDue(history.deletedAt + graceMs);
  if (isDeleting || !mayChangeFleet(seen) || !draft.mayTry(history.runs, edit)) return;

  for (const slice of chosen) draft.of(slice.name).repairs = draft.tried(draft.of(slice.name).repairs, keyOf(slice));
  history.creates.push(...chosen.filter(({ node }) => !node).map(() => seen.now));
  const scope = [...chosen.map(({ name }) => name), ...gone];
  const nodes = [...chosen.filter(({ action }) => action !== "keep").map(({ name }) => name), ...gone];
  draft.actions.push({ kind: "repair", scope, nodes, at: seen.now });
  const purpose = purposeOf(chosen) || (gone.length > 0 ? "forget released slices" : "upgrade the stack's format");
  draft.events.push({ kind: "repair", message: `running pulumi up to ${purpose}` });
}

function waitForLock(draft: RepairsDraft, chosen: readonly SlicePlan[], { byName }: History["slices"]): void {
  const { lockHolder, lockedSince: since = 0, applied } = draft.seen;
  const missing = chosen.filter(({ node }) => !node);
  const isNews = missing.some(({ name }) => (byName[name]?.lostAt ?? 0) >= since);
  const isBrief = !draft.isDue(since + (isNews ? lockPatienceMs : runCreatesWithinMs));
  draft.expecting ||= isBrief;
  if (isBrief || (missing.length === 0 && !applied.needsMigrating)) return;
  const what =
    missing.length > 0 ? `${namesOf(missing)} cannot be created` : "the stack cannot be upgraded, so no job moves,";
  const [reason, next] = [
    `${what} while ${lockHolder} holds the stack's lock`,
    "if that run is dead, run pulumi cancel",
  ];
  draft.troubles.push({ key: "lock", kind: "locked", reason, next, since });
}

function wantsRepair(draft: RepairsDraft, { ledger }: Plan, { name, slice, node, action }: SlicePlan): boolean {
  if (action === "create" || action === "request") return true;
  if (!slice || !node || (action !== "keep" && action !== "import")) return false;
  const { statuses, applied } = draft.seen;
  const hasCommands = (host: string): boolean =>
    ["init", "work"].every((step) => applied.commands.get(commandName(host, step)) === node.id);
  if (action === "keep" && slice.hosts.every(hasCommands)) {
    draft.of(name).repairs = undefined;
    return false;
  }
  // Waiting for a host is done here, where it does not hold the stack's lock.
  return slice.hosts.every((host) =>
    action === "import"
      ? reportOf({ host, node }, statuses)
      : isPrepared({ host, node }, statuses, ledger.generations[host]),
  );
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
    if (!run.scope.includes(name)) return false;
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
    if (!failure) continue;
    const reason = `${name} could not be set up: ${failure}`;
    draft.troubles.push({
      key,
      kind: "set-up-failed",
      slice: name,
      reason,
      next: "it is tried again, and not replaced",
    });
  }
}

function purposeOf(chosen: readonly SlicePlan[]): string {
  const verbs = { create: "create", request: "queue for", import: "take on", keep: "record the hosts of" };
  const parts = Object.entries(verbs).flatMap(([action, verb]) => {
    const names = chosen.filter((slice) => slice.action === action).map(({ name }) => name);
    return names.length > 0 ? `${verb} ${foldNames(names)}` : [];
  });
  return parts.join(" and ");
}
