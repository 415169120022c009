// Whether to run Pulumi, and on which slices.
import { sortBy } from "../../fleet/collections.ts";
import { sliceOf } from "../../fleet/layout.ts";
import { orderDigest } from "../../fleet/ledger.ts";
import { memo } from "../../fleet/memo.ts";
import type { Finding, Plan, PlanInput, SlicePlan } from "../../fleet/plan/types.ts";
import { type Facts as Learnt, revisionOf } from "../../fleet/repair.ts";
import { type Refusal, shortageKey, withRefusals } from "../../fleet/shortage.ts";
import { foldNames } from "../../fleet/text.ts";
import { type GangView, reportOf, type Views } from "../assess.ts";
import { companionsOf } from "./companions.ts";
import type { Pass } from "./pass.ts";

type Facts = NonNullable<PlanInput["repair"]>;

/** Users have reported a limit of 91 for a project. */
const createsPerMinute = 80;
/** Pulumi matches every target against every resource. */
const mostSlices = 100;
/** A quick delete is worth waiting for, since one run can then do everything. */
const deleteGraceMs = 2000;
/** Past this many tries, a set-up that holds the lock for long before it fails is tried that much less often. */
const briskTries = 3;
const abortGraceMs = 5000;
const longLockMs = 15 * 60_000;

export function takeRepairOutcomes(pass: Pass, findings: readonly Finding[]): void {
  const { history, seen, now } = pass;
  const refusals: Refusal[] = [];
  for (const { action, error, gaveWay, failures = [] } of seen.outcomes) {
    if (action.kind === "delete") {
      const past = pass.slice(action.slice);
      if (past.deletes) past.deletes.error = error;
      if (gaveWay) {
        Object.assign(past, { deleted: false, deletes: undefined, silentNodes: Math.max(0, past.silentNodes - 1) });
        pass.say({ kind: "spared", slice: action.slice, message: `${action.slice} is kept: it answers again` });
      }
    }
    if (action.kind !== "repair") continue;
    for (const name of action.repair.scope) {
      const { repairs } = pass.slice(name);
      if (!repairs) continue;
      Object.assign(repairs, { at: now, tookMs: now - action.at, error: undefined });
      if (gaveWay) repairs.count--;
    }
    if (!gaveWay) history.runs = error ? { ...pass.tried(history.runs, orderKey(pass)), error } : undefined;
    for (const { slice: name, create, message } of failures) {
      const { slice, condition } = findings.find((finding) => finding.name === name) ?? {};
      const { repairs } = pass.slice(name);
      const zone = seen.ledger.slices[name]?.zone;
      // A create that only outlasted our patience has left a node on its way, or the cloud has since said why not.
      const explained = (history.shortages[shortageKey(slice?.poolName ?? "", zone ?? "")]?.at ?? 0) > action.at;
      if (create && slice && zone && condition === "missing" && !explained)
        refusals.push({ pool: slice.poolName, zone, message, at: now, capacity: slice.pool.capacity });
      if (!create && repairs) repairs.error ??= message;
    }
  }
  history.shortages = withRefusals(history.shortages, refusals);
  // The next zone may take a quarter of an hour to refuse, and a third would never get its turn if the first's were forgotten.
  const short = new Set(
    findings
      .filter(({ name, node }) => !node || pass.slice(name).coming || node.state === "DELETING")
      .map(({ slice }) => slice?.poolName),
  );
  for (const [key, { at }] of Object.entries(history.shortages))
    if (now - at > (short.has(key.split("/")[0]) ? 86_400_000 : 10 * 60_000)) delete history.shortages[key];
}

/** A person's new order starts every back-off afresh. */
function orderKey({ seen: { ledger } }: Pass): string {
  const { order } = ledger;
  return memo(order, "key", () => orderDigest(order));
}

/** What the plan cannot see from the cloud and the state alone. */
export function factsOf(
  pass: Pass,
  findings: readonly Finding[],
  views: Views,
  learnt: Learnt,
  unfit: readonly string[],
): Facts {
  const { history } = pass;
  const setUp = new Set(learnt.setUp);
  const restart: string[] = [];
  const isSetUpDue = ({ gang, state }: GangView): boolean => {
    const outage = history.replicas[gang.replica]?.outage;
    return state !== "unknown" && outage?.step === "set-up" && pass.isDue(outage.dueAt);
  };
  // Until a gang that has lost a host is stopped and due, any run on its slice would start that host's part alone.
  const halved = [...views.values()].filter(
    (view) => view.state === "unset" && !isSetUpDue(view) && !history.replicas[view.gang.replica]?.finished,
  );
  const unready = new Set(halved.map(({ gang }) => gang.slice.name));
  for (const view of views.values()) {
    const { gang, state } = view;
    const past = history.replicas[gang.replica];
    if (!past || past.finished || unready.has(gang.slice.name)) continue;
    const needsSetUp = state === "pending" || isSetUpDue(view);
    if (needsSetUp) setUp.add(gang.slice.name);
    if (needsSetUp) restart.push(gang.replica);
  }
  for (const { name, slice, node, condition } of findings)
    if (node && condition === "ready" && slice?.hosts.some((host) => reportOf(host, node, pass.seen.sights) === "bare"))
      setUp.add(name);
  const replicas = Object.entries(history.replicas);
  return {
    ...learnt,
    restart,
    setUp: [...setUp].filter((name) => !unready.has(name)),
    attempts: Object.fromEntries(replicas.map(([replica, { attempt }]) => [replica, attempt])),
    finished: Object.fromEntries(
      replicas.flatMap(([replica, { finished }]) => (finished ? [[replica, finished]] : [])),
    ),
    dead: deadNodes(pass),
    unfit: [...unfit, ...unready, ...pass.deleting],
  };
}

export function deadNodes({ history }: Pass): string[] {
  return Object.values(history.slices).flatMap(({ dead, node }) => (dead && node ? node : []));
}

export function scheduleRepair(pass: Pass, plan: Plan, facts: Facts, views: Views): void {
  const { history, seen, now } = pass;
  const order = orderKey(pass);
  const keyOf = ({ zone, node }: SlicePlan): string => `${order}/${zone}/${node?.id}`;
  const wanting = plan.slices.filter((slice) => wantsRepair(pass, plan, slice));
  // A host that was still booting in the run that created it has not failed.
  flagFailedRepairs(
    pass,
    wanting.filter((slice) => slice.node && pass.slice(slice.name).repairs?.key === keyOf(slice)),
  );
  if (history.runs?.key !== order) history.runs = undefined;
  if (pass.repairUnderWay) {
    abortIfStuck(pass, plan);
    return;
  }

  const unfit = new Set(facts.unfit);
  const isDue = (slice: SlicePlan): boolean => {
    const { repairs } = pass.slice(slice.name);
    const costMs = slice.node && repairs && repairs.count > briskTries ? Math.min(60_000, repairs.tookMs ?? 0) : 0;
    return !unfit.has(slice.name) && pass.mayTry(repairs, keyOf(slice), Math.max(1000, pass.settings.backoff, costMs));
  };
  const working = new Set(Object.values(plan.ledger.placements).map(({ hosts }) => sliceOf(hosts)));
  const due = sortBy(wanting.filter(isDue), ({ name }) => [Number(!working.has(name))]);
  history.creates = history.creates.filter((at) => at > now - 60_000);
  const allowed = Math.max(0, createsPerMinute - history.creates.length);
  const creating = due.filter(({ node }) => !node);
  if (creating.length > allowed) pass.expecting ||= !pass.isDue((history.creates[0] ?? now) + 60_000);
  const chosen = [...due.filter(({ node }) => node), ...creating.slice(0, allowed)].slice(0, mostSlices);

  // Entries of slices that are gone and no longer wanted are cleared out, so that the next preview shows no change.
  const planned = new Set(plan.slices.map(({ name }) => name));
  const stale = [...seen.applied.slices]
    .filter((name) => name in seen.ledger.slices && !planned.has(name))
    .slice(0, mostSlices);
  if (chosen.length + stale.length + Object.keys(facts.finished).length === 0) {
    if (wanting.length === 0) history.runs = undefined;
    return;
  }
  if (seen.lockHolder) pass.expecting = true;
  if (pass.deleting.size > 0 && !pass.isDue(history.deletedAt + deleteGraceMs)) return;
  if (!pass.mayChangeFleet || !pass.mayTry(history.runs, order, Math.max(1000, pass.settings.backoff))) return;

  for (const slice of chosen) pass.slice(slice.name).repairs = pass.tried(pass.slice(slice.name).repairs, keyOf(slice));
  history.creates.push(...chosen.filter(({ node }) => !node).map(() => now));
  const names = chosen.map(({ name }) => name);
  const scope = [
    ...new Set([...names, ...stale, ...companionsOf(names, plan, views).filter((name) => !unfit.has(name))]),
  ];
  const nodes = [...chosen.filter(({ action }) => action !== "keep").map(({ name }) => name), ...stale];
  pass.actions.push({
    kind: "repair",
    nodes,
    shortages: history.shortages,
    at: now,
    repair: {
      ...facts,
      setUp: facts.setUp.filter((name) => names.includes(name)),
      strays: facts.strays.filter(({ hosts }) => names.includes(sliceOf(hosts))),
      scope,
      revision: revisionOf(seen.ledger),
    },
  });
  pass.say({ kind: "repair", message: `running pulumi up to ${purposeOf(chosen, facts)}` });
}

function wantsRepair(pass: Pass, plan: Plan, { name, slice, node, action }: SlicePlan): boolean {
  if (action === "create" || action === "request") return true;
  if (!slice || !node || (action !== "keep" && action !== "import")) return false;
  const { sights, applied } = pass.seen;
  const isCurrent = (host: string): boolean => {
    const receipt = applied.inits.get(host);
    return receipt?.node === node.id && receipt.epoch === plan.ledger.slices[name]?.epoch;
  };
  if (action === "keep" && slice.hosts.every(isCurrent)) {
    if (slice.hosts.every((host) => reportOf(host, node, sights))) pass.slice(name).repairs = undefined;
    return false;
  }
  // Waiting for a host to boot is done here, where it does not hold the stack's lock.
  return slice.hosts.every((host) => reportOf(host, node, sights));
}

/** A Command hangs on a host that dies under it, and would hold the lock until the run's deadline. */
function abortIfStuck(pass: Pass, plan: Plan): void {
  const { seen, now, settings } = pass;
  const run = pass.repairUnderWay;
  if (!run || seen.blind) return;
  const isQuiet = (host: string): boolean => {
    const sight = seen.sights.get(host);
    return sight?.kind === "silent" && now - sight.since > settings.silence;
  };
  const stuck = plan.slices.find(({ name, slice, node }) => {
    if (!run.repair.scope.includes(name)) return false;
    const past = pass.slice(name);
    if (node?.state === "READY") return !past.booting && slice?.hosts.some(isQuiet);
    // Most such runs fail by themselves within moments, which is cleaner than being killed.
    return past.lostAt !== undefined && past.lostAt > run.at && pass.isDue(past.lostAt + abortGraceMs);
  });
  if (!stuck) return;
  const why = `${stuck.name} was lost while it was being set up`;
  pass.actions.push({ kind: "abort", why });
  pass.say({ kind: "abort", slice: stuck.name, message: `ending the running repair: ${why}` });
}

/** A lock that was left on another machine cannot be proved dead, so only a person can end the wait. */
export function flagLongLock(pass: Pass): void {
  const { lockHolder, lockedSince } = pass.seen;
  if (lockedSince === undefined || pass.troubles.size === 0 || !pass.isDue(lockedSince + longLockMs)) return;
  const reason = `no slice can be repaired while ${lockHolder} holds the stack's lock`;
  pass.flag({
    key: "lock",
    kind: "locked",
    reason,
    next: "if that run is dead, run pulumi cancel",
    since: lockedSince,
  });
}

function flagFailedRepairs(pass: Pass, wanting: readonly SlicePlan[]): void {
  const { runs } = pass.history;
  if (runs?.error)
    pass.flag({
      key: "repair",
      kind: "repair-failed",
      reason: `the repair failed: ${runs.error}`,
      next: "it is tried again",
    });
  for (const { name } of wanting) {
    const { repairs } = pass.slice(name);
    const key = `set-up/${name}`;
    // Never a reason for a new TPU: a wrong image or a failing setup would only fail there too.
    if (repairs && (repairs.error || key in pass.history.incidents))
      pass.flag({
        key,
        kind: "set-up-failed",
        slice: name,
        reason: `${name} could not be set up: ${repairs.error ?? "see the log"}`,
        next: "it is tried again, and not replaced",
      });
  }
}

function purposeOf(chosen: readonly SlicePlan[], facts: Facts): string {
  const finished = Object.keys(facts.finished);
  const verbs = { create: "create", request: "queue for", import: "take on", keep: "set up" };
  const parts = Object.entries(verbs).flatMap(([action, verb]) => {
    const names = chosen.filter((slice) => slice.action === action).map(({ name }) => name);
    return names.length > 0 ? `${verb} ${foldNames(names)}` : [];
  });
  if (finished.length > 0) parts.push(`record ${foldNames(finished)} as finished`);
  return parts.join(" and ") || "forget released slices";
}
