// What a person should know of a slice that is not working, and of what waits for one.

import { lastReached } from "../../../fleet/applied.ts";
import { isSpot } from "../../../fleet/cloud.ts";
import type { SliceHistory } from "../../../fleet/history.ts";
import { sliceOf } from "../../../fleet/layout.ts";
import { unconfirmedStop } from "../../../fleet/plan/stops.ts";
import type { Finding, Plan, SlicePlan } from "../../../fleet/plan/types.ts";
import { staleSlices } from "../../../fleet/published.ts";
import { explain, shortageKey } from "../../../fleet/shortage.ts";
import { foldNames, span } from "../../../fleet/text.ts";
import { isTroubleKind, type TroubleKind } from "../../trouble-kinds.ts";
import { deleteErrorOf } from "../draft.ts";
import type { RepairsDraft } from "./reducer.ts";

/** A create or delete that takes longer than this is stuck, and no longer waited for. */
const stuckAfterMs = 20 * 60_000;
/** An unhealthy spot node is usually found lost within this time, which is the better news to give. */
const verdictMs = 2 * 60_000;
/** Creates that are this close together were asked for in one go. */
const waveMs = 30_000;

export function flagSlice(draft: RepairsDraft, plan: SlicePlan, past: Readonly<SliceHistory>): void {
  const { ledger, applied, lockHolder, before } = draft.seen;
  const { name, slice, node, condition } = plan;
  const key = `slice/${name}`;
  const open = [before.announced.incidents[key]?.kind].find(isTroubleKind);
  const [found, cause] = [troubleOf(draft, plan, past, open), causeOf(plan, past)];
  const [kind, why, next, since] = found ?? (cause ? (["lost", plan.reason, "waiting for Google"] as const) : []);
  if (!kind || !next) return;
  // A slice that is new, or that a person is replacing, is no one's loss.
  const isIntended = lockHolder || ledger.slices[name]?.replacing || !lastReached(applied, slice?.hosts[0]);
  const isInDoubt =
    kind === "maintenance" && node?.phase === "up" && isSpot(node) && !draft.isDue((past.lostAt ?? 0) + verdictMs);
  const isComing =
    condition === "missing" ? kind === "lost" || plan.action !== "wait" : kind === "lost" && condition !== "dead";
  const provisional = !open && (!found || isInDoubt || (isComing && Boolean(isIntended)));
  const reason = `${name}: ${cause ? `${cause}; ` : ""}${why}`;
  draft.troubles.push({ key, kind, slice: name, reason, next, since, provisional });
}

/** Why a spot slice has to be asked for again, once its last node is no longer there to show why. */
function causeOf(
  { slice, node, condition, unwanted }: SlicePlan,
  { fate }: Readonly<SliceHistory>,
): string | undefined {
  const isAwaited = node ? ["creating", "waiting", "deleting"].includes(node.phase) : condition !== "unread";
  if (!slice || !isSpot(slice.pool) || unwanted || !isAwaited || condition === "foreign") return undefined;
  if (fate === "preempted") return "it was preempted";
  return fate === "vanished" ? "it was preempted, unless someone deleted it" : undefined;
}

function troubleOf(
  draft: RepairsDraft,
  plan: SlicePlan,
  { deletingSince }: Readonly<SliceHistory>,
  open: TroubleKind | undefined,
): [kind: TroubleKind, why: string, next: string, since?: number] | undefined {
  const { now, findings } = draft.seen;
  const { condition, action, node, unwanted, reason = "", retryAt } = plan;
  const mustGo = unwanted || condition === "dead" || condition === "outdated";
  const movingSince = node?.phase === "creating" ? node.createdAt : deletingSince;
  const deleteError = deleteErrorOf(draft.history, plan);
  if (condition === "foreign") return ["foreign", reason, "it is left alone"];
  if (movingSince !== undefined) {
    if (draft.isDue(movingSince + stuckAfterMs))
      return ["stuck", `${reason} after ${span(now - movingSince)}`, "waiting for Google; other repairs go on"];
    draft.expecting = true;
  } else if (mustGo && deleteError) return ["delete-failed", deleteError, "it is tried again"];
  if (unwanted) return condition === "dead" ? ["lost", reason, "it is deleted"] : undefined;

  if (mustGo) return ["lost", reason, "it is deleted and created again"];
  if (condition === "missing") {
    const refusal = draft.history.shortages[shortageKey(plan.slice?.poolName ?? "", plan.zone)];
    if (retryAt && !draft.isDue(retryAt))
      return ["shortage", reason, `next try in ${span(retryAt - now)}`, refusal?.at];
    if (action === "wait") return ["withheld", reason, "it is not created"];
    // While it is being tried again, the last refusal is still the news, until a create of its pool succeeds there.
    const isGranted = ({ slice, node }: Finding): boolean =>
      slice?.pool === plan.slice?.pool && node?.zone === plan.zone && node.createdAt > (refusal?.at ?? 0) + waveMs;
    if (refusal && (open === "shortage" || !findings.some(isGranted)))
      return ["shortage", explain(refusal, plan.zone), "it is being tried again", refusal.at];
    return [open ?? "lost", "it does not exist", "it is created"];
  }
  if (condition === "queued" && node?.failure) {
    const why = explain({ ...node.failure, kind: "stockout", at: now, tries: 1 }, node.zone);
    return ["shortage", why, "its group is kept, and bills once Google brings it up"];
  }
  if (node?.phase === "repairing" || (node?.inMaintenance && node.phase !== "deleting"))
    return ["maintenance", "Google is repairing it", "its jobs start again once it is back"];
  if (condition === "busy" && movingSince === undefined)
    return ["unusable", reason, "it is left alone; tpu-fleet replace would rebuild it"];
  // An incident lasts until the slice is back, and a first create is none.
  if (condition !== "ready" && (open || node?.phase === "deleting"))
    return [open ?? "lost", reason, "waiting for Google"];
  return undefined;
}

export function flagBlockedMoves({ seen, troubles }: RepairsDraft, { ledger, slices }: Plan): void {
  for (const { replica: left, hosts } of ledger.pendingStops) {
    const old = slices.find(({ name }) => name === sliceOf(hosts));
    const unheard = hosts.filter((host) => "since" in (seen.statuses.get(host) ?? {}));
    const why = old?.hiddenIn ? old.reason : unheard.length > 0 && `${foldNames(unheard)} cannot be reached over SSH`;
    if (!old || !why) continue;
    const remedy = old.hiddenIn ? "" : `; if it is dead, run tpu-fleet replace ${old.name}`;
    const next = `it could run twice, so it waits until ${old.name} answers or is gone${remedy}`;
    for (const { gang, state } of left === "*" ? seen.gangs.values() : [seen.gangs.get(left) ?? []].flat()) {
      const { replica, slice } = gang;
      const reason = `${replica} is not started on ${slice.name}, ${unconfirmedStop(old.name)}: ${why}`;
      if (state === "pending")
        troubles.push({ key: `move/${replica}`, kind: "move-blocked", replica, slice: slice.name, reason, next });
    }
  }
}

export function flagStaleResources({ seen, troubles }: RepairsDraft, plan: Plan): void {
  const stale = staleSlices(seen.applied.published, plan);
  if (stale.length === 0) return;
  const reason = `${foldNames(stale)} changed after the last up, so what your program made from the Fleet's hosts or slices is stale`;
  const next = "a repair changes no resource of yours: run tpu-fleet up";
  troubles.push({ key: "stale", kind: "stale", reason, next, provisional: Boolean(seen.lockHolder || seen.duringUp) });
}
