// Whose fault a failure is, and the cheapest step that could cure it.

import { digest } from "../../../fleet/collections.ts";
import { type GangView, nodeIdOf } from "../../../fleet/gang-state.ts";
import type { History, Outage, ReplicaHistory } from "../../../fleet/history.ts";
import { locate } from "../../../fleet/layout.ts";
import type { Role } from "../../../fleet/roles.ts";

/** Failures on one node before it is replaced. */
const replaceAfter = 4;
/** If a new slice does not help, the fault was not the machine's. */
const replacementsAllowed = 1;

/** One may be chance, such as chips that the last attempt was slow to let go. */
const deviceErrorsNeeded = 2;

/** Whether the job has met a device error that the role's replicas on other slices do not share. */
export function suspectsMachine(
  view: GangView,
  views: Iterable<GangView>,
  jobs: History["jobs"],
  sinceLastFailureMs: number,
): boolean {
  const { role, slice, replica } = view.gang;
  if (role.serves || !jobs[replica]?.here?.deviceErrors) return false;
  if (role.points && pointsWithDeviceErrors(view, jobs) < deviceErrorsNeeded) return false;
  const peers = [...views].filter(({ gang }) => gang.role === role && gang.slice !== slice);
  // A peer proves nothing until it is well past the point at which this one fails, or if it may be hung.
  const proofMs = 2 * (jobs[replica]?.here?.longestRunMs ?? 0);
  const failuresOf = ({ gang }: GangView): number => jobs[gang.replica]?.failures ?? 0;
  const isHealthy = (peer: GangView): boolean =>
    peer.state === "running" &&
    peer.ranMs > proofMs &&
    (peer.quietMs ?? 0) <= sinceLastFailureMs &&
    failuresOf(peer) < 2;
  const healthy = peers.filter(isHealthy).length;
  const failing = peers.filter(
    (peer) => !isHealthy(peer) && (failuresOf(peer) > 0 || peer.state === "crashed" || peer.state === "hung"),
  ).length;
  return healthy >= failing;
}

/** A point's own settings may cause one. So it takes several points on this node, and counts as 0 if any node else has one. */
function pointsWithDeviceErrors({ gang }: GangView, jobs: History["jobs"]): number {
  const nodes = gang.role.replicas.flatMap((point) => (jobs[point]?.here?.deviceErrors ? jobs[point].here.node : []));
  return new Set(nodes).size === 1 ? nodes.length : 0;
}

/** Tells one time that a gang went down from the next. */
export const outageKey = (view: GangView): string => digest([nodeIdOf(view), view.hash, view.attempt]);

/** The verdict may be from before this watchdog woke, so it counts only while that very attempt is seen to be down. */
export function blamedSlice(view: GangView, past: ReplicaHistory | undefined): string | undefined {
  const blames = past?.outage?.step === "replace" && view.state !== "unknown" && past.outage.key === outageKey(view);
  return blames ? (past.outage?.slice ?? view.gang.slice.name) : undefined;
}

/** The id of the node on which it failed first. */
export function culpritNode({ targets = [] }: GangView, { outage }: ReplicaHistory): string | undefined {
  return (targets.find(({ host }) => locate(host).slice === outage?.slice) ?? targets[0])?.node.id;
}

/** `past` already counts this failure. */
export function nextStep(
  past: ReplicaHistory,
  { restarts, points }: Role,
  suspect: boolean,
): NonNullable<Outage["step"]> {
  const here = past.here?.failures ?? 0;
  const spent = past.failures > restarts;
  const isProven = suspect && (Boolean(points) || (past.here?.deviceErrors ?? 0) >= deviceErrorsNeeded);
  if (isProven && past.replacements < replacementsAllowed && (here >= replaceAfter || spent)) return "replace";
  return spent ? "give-up" : "restart";
}
