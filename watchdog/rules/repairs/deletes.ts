// Every delete that the watchdog asks for goes through `askDelete`.

import { ownerLabel } from "../../../fleet/cloud.ts";
import { slicesInUse } from "../../../fleet/gangs.ts";
import { guardOf, howToLift } from "../../../fleet/guards.ts";
import type { Finding, SlicePlan } from "../../../fleet/plan/types.ts";
import { shortageKey, withRefusals } from "../../../fleet/shortage.ts";
import type { DeleteAction, Outcome } from "../../types.ts";
import { mayChangeFleet, occupantKey, repairUnderWay } from "../draft.ts";
import type { RepairsDraft } from "./reducer.ts";

/** A person's run may have found the same slice. It says so in the plan within this time, and deletes it within that. */
export const lockPatienceMs = 30_000;
export const runDeletesWithinMs = 15 * 60_000;

/** A host that has answered the last dial may take a moment more to be heard on its standing connection. */
const spared = "spared";

/** Unless Pulumi forbids it, or one is under way or has just failed. Returns whether it asked. */
export function askDelete(
  draft: RepairsDraft,
  finding: Finding,
  details: Omit<DeleteAction, "kind" | "slice">,
): boolean {
  const { ledger, stored, applied, now } = draft.seen;
  const { name, node, request } = finding;
  const [past, key, occupant] = [draft.of(name), occupantKey(finding), node ?? request];
  if (occupant?.labels[ownerLabel] !== ledger.owner) return false;
  const guard = guardOf(node, ledger.desired.project, applied.guards);
  if (guard) {
    const reason = `${name} would be deleted (${details.why}), which Pulumi's ${guard} forbids`;
    const next = `it is kept, and bills; to let it go, ${howToLift[guard]}`;
    draft.troubles.push({ key: `guard/${name}`, kind: "protected", slice: name, reason, next });
    return false;
  }
  // Until the mark is stored, someone else may still give the slice work.
  const isMarked = [ledger, stored].every(
    ({ slices }) => slices[name]?.deleting === node?.id && slices[name]?.runDeletes !== "alone",
  );
  if (finding.condition === "ready" && !isMarked) return false;
  if (
    !mayChangeFleet(draft.seen) ||
    draft.deleting.has(name) ||
    ![key, spared].every((each) => draft.mayTry(past.deletes, each))
  )
    return false;
  if (details.pulses && past.deletes?.key !== key) past.silentNodes++;
  past.deletes = draft.tried(past.deletes, key);
  draft.history.deletedAt = now;
  draft.deleting.add(name);
  draft.actions.push({ kind: "delete", slice: name, node, request, ...details });
  draft.events.push({ kind: "delete", slice: name, zone: occupant.zone, message: `deleting ${name}: ${details.why}` });
  return true;
}

export function takeDeleteOutcome(draft: RepairsDraft, { action, error, calledOff }: Outcome): void {
  if (action.kind !== "delete") return;
  const past = draft.of(action.slice);
  if (past.deletes) past.deletes.error = error;
  if (!calledOff) return;
  Object.assign(past, { deletes: draft.tried(undefined, spared), silentNodes: Math.max(0, past.silentNodes - 1) });
  draft.events.push({ kind: "spared", slice: action.slice, message: `${action.slice} is kept: it answers again` });
}

/** A slice that the cloud calls dead is lost already, so nothing holds its replacement back. */
export function deleteLostAndUnwanted(draft: RepairsDraft, slices: readonly SlicePlan[]): void {
  const { seen, history } = draft;
  const { stored, lockedSince = 0 } = seen;
  const inUse = slicesInUse(stored);
  for (const plan of slices) {
    const { name, slice, condition, action, node, request, zone, reason: why = "" } = plan;
    if (condition !== "dead" && condition !== "outdated" && action !== "release") continue;
    const patienceMs = stored.slices[name]?.runDeletes ? runDeletesWithinMs : lockPatienceMs;
    if (seen.lockHolder && !draft.isDue(lockedSince + patienceMs)) continue;
    if (condition === "dead") {
      if (!askDelete(draft, plan, { why }) || !slice) continue;
      const key = shortageKey(slice.poolName, zone);
      const failed = [request, node].find((build) => build?.phase === "failed");
      // Its quota is about to be free again, if it had any.
      if (history.shortages[key]?.kind === "quota" && node?.phase !== "failed") delete history.shortages[key];
      const reason = failed?.failure ?? { kind: "rejected", message: why };
      if (failed) history.shortages = withRefusals(history.shortages, [{ slice, zone, reason, at: seen.now }]);
    }
    // A live TPU goes only on what the stored plan says, and never while a run of ours may be taking it into the state.
    if (!(name in stored.slices) || repairUnderWay(seen) || stored.trial) continue;
    if (condition === "outdated" && action !== "release" && !stored.isRebuilt)
      askDelete(draft, plan, { why: `the last up left it to be replaced (${why})`, drains: true });
    if (action !== "release" || inUse.has(name)) continue;
    const cause = slice ? "it has no work, and its pool has idle: release" : "the last up released it";
    askDelete(draft, plan, { why: stored.isGoing ? "the fleet is being taken down" : cause, drains: true });
  }
}
