// Slices that the cloud reports dead are lost already, so no brake holds their replacement back.
import { isSpot, ownerLabel } from "../../fleet/cloud.ts";
import { guardOf, howToLift } from "../../fleet/guards.ts";
import { sliceOf } from "../../fleet/layout.ts";
import type { Finding, SlicePlan } from "../../fleet/plan/types.ts";
import { explain, neverReady, shortageKey, withRefusals } from "../../fleet/shortage.ts";
import { span } from "../../fleet/text.ts";
import type { Views } from "../assess.ts";
import type { Action } from "../types.ts";
import type { Pass } from "./pass.ts";

/** A create or delete that takes longer than this is stuck, and no longer waited for. */
const stuckAfterMs = 20 * 60_000;
const verdictMs = 2 * 60_000;

/** Compares each slice's node with the one last seen. */
export function noteNodes(pass: Pass, findings: readonly Finding[], views: Views): void {
  const lost = new Map<string, string>();
  // First, so that Google's own reason stands where there is one.
  pass.history.shortages = withRefusals(pass.history.shortages, pass.seen.refusals);
  for (const finding of findings) {
    const { name, slice, node, request, condition } = finding;
    if (condition === "unread") continue;
    const past = pass.slice(name);
    noteCreate(pass, finding);
    const zone = node?.zone ?? pass.seen.ledger.slices[name]?.zone;
    const applied = pass.seen.applied.inits.get(slice?.hosts[0] ?? "")?.node;
    const going = !node || node.state === "DELETING";
    if (going && slice && past.readySince !== undefined && !past.deleted && !pass.seen.lockHolder) {
      // The queue deletes a preempted node by itself.
      const kind = request?.state.startsWith("SUSPEND") ? "preempted" : "vanished";
      const what =
        kind === "preempted" ? "was preempted" : node ? "is being deleted, and not by the watchdog" : "has vanished";
      pass.say({ kind, slice: name, zone, message: `${name} ${what}` });
      lost.set(name, kind);
    }
    const up = node?.state === "READY" && !node.inMaintenance;
    if (!up && (past.readySince !== undefined || (condition === "dead" && !past.dead))) past.lostAt = pass.now;
    if (past.node !== node?.id)
      Object.assign(past, {
        node: node?.id,
        dead: false,
        unhealthy: undefined,
        pulses: undefined,
        deleted: false,
        readySince: undefined,
        booting: applied !== node?.id,
      });
    if (node && condition === "dead" && !past.dead) {
      past.dead = true;
      pass.say({ kind: "preempted", slice: name, zone, message: `${name} is ${node.state}` });
      lost.set(name, "preempted");
    }
    if (node?.inMaintenance || node?.state === "REPAIRING") lost.set(name, "maintenance");
    // A node that is only called unhealthy keeps its machines until it is seen to be back.
    if (node?.state === "REPAIRING" || (up && past.inMaintenance)) past.booting = true;
    past.inMaintenance = node?.inMaintenance || undefined;
    if (up) past.unhealthy = undefined;
    if (up) past.readySince ??= pass.now;
    else past.readySince = undefined;
    past.deletingSince = node?.state === "DELETING" ? (past.deletingSince ?? pass.now) : undefined;
  }
  for (const { gang } of views.values()) {
    const cause = lost.get(gang.slice.name);
    const past = pass.history.replicas[gang.replica];
    const hasRun = past?.attempt || pass.seen.applied.attempts.has(gang.replica);
    if (cause && past && hasRun) past.down ??= { since: pass.now, cause };
  }
}

/** A refusal takes minutes, long after the run has stopped waiting, and its node may go well before Google says why. */
function noteCreate(pass: Pass, { name, slice, node, condition }: Finding): void {
  const past = pass.slice(name);
  const { coming } = past;
  const isSame = node?.id === past.node;
  if (node?.state === "CREATING" && isSame && coming) return;
  past.coming =
    node?.state === "CREATING" && condition !== "foreign" ? { zone: node.zone, since: pass.now } : undefined;
  const hasGone = !node || (isSame && (node.state === "DELETING" || condition === "dead"));
  // It may have come up, and been used, while no one was watching.
  const wasUsed = pass.seen.applied.inits.get(slice?.hosts[0] ?? "")?.node === past.node;
  if (!coming || !slice || !hasGone || wasUsed) return;

  const { zone, since } = coming;
  const isExplained = (pass.history.shortages[shortageKey(slice.poolName, zone)]?.at ?? 0) > since;
  const refusal = { pool: slice.poolName, zone, message: neverReady, at: pass.now };
  if (!isExplained) pass.history.shortages = withRefusals(pass.history.shortages, [refusal]);
  pass.say({ kind: "refused", slice: name, zone, message: `${name} was refused in ${zone}: it never became READY` });
}

const removalKey = ({ node, request }: Finding): string => node?.id ?? `request ${request?.createdAt}`;

/** Asks for a delete, unless Pulumi forbids it, or one is under way or has just failed. Returns whether it did. */
export function askDelete(
  pass: Pass,
  plan: Finding,
  details: Omit<Extract<Action, { kind: "delete" }>, "kind" | "slice">,
): boolean {
  const { name, node, request } = plan;
  const past = pass.slice(name);
  const key = removalKey(plan);
  const ours = (node ?? request)?.labels[ownerLabel] === pass.seen.ledger.owner;
  const guard = ours && guardOf(node, pass.seen.ledger.order.project, pass.seen.applied.guards);
  if (guard) {
    const reason = `${name} would be deleted (${details.why}), which Pulumi's ${guard} forbids`;
    const next = `it is kept, and bills; to let it go, ${howToLift[guard]}`;
    pass.flag({ key: `guard/${name}`, kind: "protected", slice: name, reason, next });
    return false;
  }
  if (!ours || !pass.mayChangeFleet || pass.deleting.has(name)) return false;
  if (!pass.mayTry(past.deletes, key, Math.max(1000, pass.settings.backoff))) return false;
  Object.assign(past, { deletes: pass.tried(past.deletes, key), deleted: true });
  pass.history.deletedAt = pass.now;
  pass.deleting.add(name);
  pass.actions.push({ kind: "delete", slice: name, node, request, ...details });
  pass.say({ kind: "delete", slice: name, zone: (node ?? request)?.zone, message: `deleting ${name}: ${details.why}` });
  return true;
}

export function removeLost(pass: Pass, slices: readonly SlicePlan[]): void {
  const { ledger } = pass.seen;
  const inUse = new Set(Object.values(ledger.placements).map(({ hosts }) => sliceOf(hosts)));
  const archiving = pass.seen.running.some(({ kind }) => kind === "archive");
  for (const plan of slices) {
    const { name, slice, condition, action, request, zone, reason = "" } = plan;
    if (condition === "dead") {
      if (!askDelete(pass, plan, { why: reason }) || !slice) continue;
      const key = shortageKey(slice.poolName, zone);
      // Its quota is about to be free again.
      if (pass.history.shortages[key]?.kind === "quota") delete pass.history.shortages[key];
      const failed =
        request?.state === "FAILED"
          ? [
              {
                pool: slice.poolName,
                zone,
                message: request.failure ?? reason,
                at: pass.now,
                capacity: request.capacity,
              },
            ]
          : [];
      pass.history.shortages = withRefusals(pass.history.shortages, failed);
    }
    // A live TPU goes only on what the saved ledger says, and never while a run of ours may be giving it work.
    if (!(name in ledger.slices) || pass.repairUnderWay) continue;
    if (condition === "outdated" && action !== "release")
      askDelete(pass, plan, { why: `the last up left it to be replaced (${reason})` });
    if (action === "release" && !inUse.has(name) && !archiving)
      askDelete(pass, plan, {
        why: slice ? "it has no work, and its pool has idle: release" : "the last up released it",
      });
  }
}

export function flagLosses(pass: Pass, slices: readonly SlicePlan[]): void {
  const { ledger, applied, lockHolder } = pass.seen;
  for (const plan of slices) {
    const [kind, why, next] = lossOf(pass, plan) ?? [];
    if (!kind || !next) continue;
    const { name, slice, node, condition } = plan;
    const key = `slice/${name}`;
    // A slice that is new, or that a person is replacing, is no one's loss.
    const intended = lockHolder || ledger.slices[name]?.replacing || !applied.inits.has(slice?.hosts[0] ?? "");
    // An unhealthy spot node is usually about to be found lost, which is the better news to give.
    const isInDoubt =
      kind === "maintenance" &&
      node?.state === "READY" &&
      isSpot(node) &&
      !pass.isDue((pass.slice(name).lostAt ?? 0) + verdictMs);
    const provisional =
      !pass.history.incidents[key] && (isInDoubt || (kind === "lost" && condition !== "dead" && Boolean(intended)));
    pass.flag({ key, kind, slice: name, reason: `${name}: ${why}`, next, provisional });
  }
}

function lossOf(pass: Pass, plan: SlicePlan): [kind: string, why: string, next: string] | undefined {
  const { name, condition, action, node, unwanted, reason = "", retryAt } = plan;
  const past = pass.slice(name);
  const open = pass.history.incidents[`slice/${name}`]?.kind;
  const doomed = unwanted || condition === "dead" || condition === "outdated";
  const movingSince = node?.state === "CREATING" ? node.createdAt : past.deletingSince;
  if (condition === "foreign") return ["foreign", reason, "it is left alone"];
  if (movingSince !== undefined) {
    if (pass.isDue(movingSince + stuckAfterMs))
      return ["stuck", `${reason} after ${span(pass.now - movingSince)}`, "waiting for Google; other repairs go on"];
    pass.expecting = true;
  } else if (doomed && past.deletes?.error && past.deletes.key === removalKey(plan))
    return ["delete-failed", past.deletes.error, "it is tried again"];
  if (unwanted) return condition === "dead" ? ["lost", reason, "it is deleted"] : undefined;

  if (doomed) return ["lost", reason, "it is deleted and created again"];
  if (condition === "missing") {
    if (retryAt && !pass.isDue(retryAt)) return ["shortage", reason, `next try in ${span(retryAt - pass.now)}`];
    if (action === "wait") return ["withheld", reason, "it is not created"];
    // While it is being tried again, the last refusal is still the news.
    const refusal = pass.history.shortages[shortageKey(plan.slice?.poolName ?? "", plan.zone)];
    if (refusal && open === "shortage") return [open, explain(refusal, plan.zone), "it is being tried again"];
    return [open ?? "lost", "it does not exist", "it is created"];
  }
  if (node?.state === "REPAIRING" || (node?.inMaintenance && node.state !== "DELETING"))
    return ["maintenance", "Google is repairing it", "waiting, then setting it up again"];
  if (condition === "busy" && movingSince === undefined)
    return ["unusable", reason, "it is left alone; tpu-fleet replace would rebuild it"];
  // An incident lasts until the slice is back, and a first create is none.
  if (condition !== "ready" && (open || node?.state === "DELETING"))
    return [open ?? "lost", reason, "waiting for Google"];
  return undefined;
}
