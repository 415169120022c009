// A flex-start node says when Google will delete it. Its jobs are stopped in time to save, and start again elsewhere.

import { timeOf } from "../../../fleet/expiry.ts";
import { slicesOf } from "../../../fleet/gangs.ts";
import { guardOf } from "../../../fleet/guards.ts";
import type { Finding } from "../../../fleet/plan/types.ts";
import type { SlicesDraft } from "./reducer.ts";
import { hasSaved, release } from "./release.ts";

const why = "its run is ending";
/** Beyond `stopGrace`, for a late round and a stop that has to be tried again. */
const marginMs = 2 * 60_000;

export function endRun(draft: SlicesDraft, finding: Finding): void {
  const { name, slice, node, condition } = finding;
  const { gangs, cloud, ledger, applied, now } = draft.seen;
  if (!node?.endsAt || (condition !== "ready" && condition !== "busy")) return;
  const graces = [...gangs.values()].map(({ gang }) => (slicesOf(gang).includes(name) ? gang.role.stopGrace : 0));
  // A short run must not be spent wholly on ending it.
  const leadMs = Math.min(Math.max(0, ...graces) + marginMs, (slice?.pool.maxRun ?? Number.POSITIVE_INFINITY) / 2);
  const leftMs = node.endsAt - timeOf(cloud, now);
  if (!draft.isDue(now + leftMs - leadMs)) return;

  draft.ending.add(name);
  // Deleting it lets its replicas move, and its successor queue, without waiting for Google.
  const mayDelete = cloud?.readAt !== undefined && !guardOf(node, ledger.desired.project, applied.guards);
  if (mayDelete) release(draft, finding, why);
  else hasSaved(draft, finding, node, why);
}
