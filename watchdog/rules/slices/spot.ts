// A spot node often dies without ever being called preempted: it stays up and unhealthy, or is simply deleted.

import { isSpot, type TpuNode } from "../../../fleet/cloud.ts";
import { hostStatus, type Target } from "../../../fleet/host-status.ts";
import type { Finding } from "../../../fleet/plan/types.ts";
import { deleteErrorOf, mayChangeFleet } from "../draft.ts";
import { pulseOf } from "./pulse.ts";
import type { SlicesDraft } from "./reducer.ts";

/** With Google's word against the node, silence need only be more than one failed dial. */
const briefMs = 10_000;

export function tendSpotNode(draft: SlicesDraft, finding: Finding): void {
  const { name, slice, node, condition } = finding;
  if (!slice || !node || !isSpot(node)) return;
  const targets = slice.hosts.map((host) => ({ host, node }));
  if (condition === "busy" && node.phase === "deleting") noteLeaving(draft, name, node, targets);
  if (condition !== "ready" || !node.inMaintenance) return;
  draft.unfit.add(name);
  const silent = lostHosts(draft, name, targets);
  if (silent.length === 0) return;

  const past = draft.of(name);
  const why = "it is UNHEALTHY_MAINTENANCE and silent";
  if (!past.unhealthy)
    draft.events.push({ kind: "preempted", slice: name, zone: node.zone, message: `${name} is lost: ${why}` });
  past.unhealthy = true;
  const error = deleteErrorOf(draft.seen.before.repairs, finding);
  const next = `it is deleted and created again${error ? `, though the last delete failed: ${error}` : ""}`;
  draft.lost.set(name, "preempted");
  draft.troubles.push({ key: `slice/${name}`, kind: "lost", slice: name, reason: `${name}: ${why}`, next });
  draft.condemned.push({ finding, why, silent });
}

function lostHosts(draft: SlicesDraft, name: string, targets: readonly Target[]): string[] {
  const { statuses, awakeSince, settings } = draft.seen;
  const silent = targets.flatMap((target) => {
    const status = hostStatus(target, statuses);
    draft.expecting ||= !status;
    return status?.kind === "silent" ? { host: target.host, since: status.since } : [];
  });
  if (silent.length === 0) return [];
  const isBrief = silent.length === targets.length && !draft.of(name).booting;
  const patienceMs = Math.min(settings.silence, isBrief ? briefMs : Number.POSITIVE_INFINITY);
  const isCutOff = ![...statuses.values()].some(({ kind }) => kind === "report" || kind === "bare");
  return silent.flatMap(({ host, since }) => {
    const pulse = pulseOf(draft, name, host);
    if (pulse === "beating" || (isCutOff && pulse === "unread")) return [];
    draft.expecting ||= mayChangeFleet(draft.seen) && !draft.of(name).unhealthy;
    if (isCutOff && pulse === "unknown") return [];
    return draft.isDue(Math.max(since, awakeSince) + patienceMs) ? host : [];
  });
}

/** Its replicas need not wait for the delete to end, once nothing can be running on it. */
function noteLeaving(draft: SlicesDraft, name: string, node: TpuNode, targets: readonly Target[]): void {
  const { statuses, reclaimed, awakeSince, settings, now } = draft.seen;
  const past = draft.of(name);
  const { deletingSince } = past;
  // A node that someone has deleted may be working to the end, and only out of reach.
  if (past.dead || !(past.unhealthy || reclaimed?.get(node.id)) || deletingSince === undefined) return;
  const from = Math.max(deletingSince, awakeSince);
  past.dead = targets.every((target) => {
    const status = hostStatus(target, statuses);
    if (pulseOf(draft, name, target.host) === "beating") return false;
    // Google lists no address for it any more.
    if (!status) return node.workers.length === 0 && draft.isDue(from + settings.silence);
    const isGone = status.kind === "silent" || status.kind === "stranger";
    // Silence from long before is why someone is deleting it, such as another watchdog, and no sign of a preemption.
    const isOld = isGone && !past.unhealthy && status.since < deletingSince - briefMs;
    return isGone && !isOld && draft.isDue(status.since + Math.min(briefMs, settings.silence));
  });
  // This round's findings were made without the news, so another is wanted at once.
  if (past.dead) draft.isDue(now + 1);
}
