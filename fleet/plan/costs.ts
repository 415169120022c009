// What a plan takes away: the live TPUs that it deletes, and the running jobs that it stops.
import type { TpuNode } from "../cloud.ts";
import { doneReplicas, enabledRoles, type Gang, gangsOf, mayHaveStarted, slicesOf } from "../gangs.ts";
import type { Ledger } from "../ledger.ts";
import { launchDigest, wiringOf } from "../specs.ts";
import { awaitedStages } from "../stages.ts";
import { foldNames, naturalOrder, plural } from "../text.ts";
import { isLive } from "./findings.ts";
import type { Plan, SlicePlan } from "./types.ts";

export const isRemoved = ({ action, clear }: SlicePlan): boolean =>
  clear || action === "replace" || action === "release";

/** Lines for a preview. `before` is the ledger that the plan was made from. */
export function describeCosts(plan: Plan, before: Ledger): string[] {
  const lost = plan.slices.filter((slice) => isLive(slice) && isRemoved(slice));
  const { stopped, restarted } = stopsOf(plan, before);
  const roles = enabledRoles(plan.ledger);
  const done = doneReplicas(plan.ledger);
  const waits = (replica: string): boolean =>
    roles.some(
      (role) => role.replicas.includes(replica) && role.count !== 0 && awaitedStages(role, roles, done).length === 0,
    );
  const costs: [verb: string, noun: string, names: string[], end?: string][] = [
    ["deletes", "live TPU", lost.flatMap(({ name, node }) => (node ? name : []))],
    ["withdraws", "queued request", lost.flatMap(({ name, node }) => (node ? [] : name))],
    ["pushes aside", "running job", stopped.filter(waits), ", to go on when a seat is free"],
    ["stops", "running job", stopped.filter((name) => !waits(name))],
    ["stops", "running job", restarted, ", to start again"],
  ];
  return costs
    .filter(([, , names]) => names.length > 0)
    .map(([verb, noun, names, end = ""]) => {
      names.sort(naturalOrder());
      return `This ${verb} ${plural(names.length, noun)}${end}: ${names.length > 10 ? foldNames(names) : names.join(", ")}`;
    });
}

/** A job counts as running if it may have been started on a slice that is still there, and is not known to have finished. */
function stopsOf(plan: Plan, before: Ledger): { stopped: string[]; restarted: string[] } {
  const slices = new Map(plan.slices.map((slice) => [slice.name, slice]));
  const [was, will] = [gangsOf(before), gangsOf(plan.ledger)];
  const nodeNow = (name: string): TpuNode | undefined => slices.get(name)?.node;
  const nodeAfter = (name: string): TpuNode | undefined => {
    const slice = slices.get(name);
    return slice && !isRemoved(slice) ? slice.node : undefined;
  };
  const goesOn = (gang: Gang, next: Gang | undefined): boolean => {
    if (!next || String(next.hosts) !== String(gang.hosts)) return false;
    if (!slicesOf(gang).every(nodeAfter)) return false;
    const [old, fresh] = [wiringOf(gang, was, before, nodeNow), wiringOf(next, will, plan.ledger, nodeAfter)];
    if (old || fresh) return old?.hash === fresh?.hash;
    // A replica that it needs has no address, so only its own settings can be compared.
    return launchDigest(gang.role, before.desired) === launchDigest(next.role, plan.ledger.desired);
  };

  const ending = [...was.values()]
    .filter((gang) => slicesOf(gang).some((slice) => slices.get(slice)?.holds) && !goesOn(gang, will.get(gang.replica)))
    .map(({ replica }) => replica);
  // These include the jobs that an earlier run meant to stop, and did not get to.
  const leaving = plan.ledger.pendingStops.map(({ replica }) => replica);
  // This run may be the first to learn of a finish, and its edit then sets other work.
  const justFinished = [...ending, ...leaving].filter((name) =>
    plan.ledger.runs[name]?.some(({ id, finished }) => finished && id === before.runs[name]?.at(-1)?.id),
  );
  const finished = new Set([...doneReplicas(before), ...doneReplicas(plan.ledger), ...justFinished]);
  const hasBegun = (name: string): boolean => mayHaveStarted(before, name) || Boolean(before.past[name]?.attempt);
  const all = [...new Set([...ending, ...leaving])].filter((name) => hasBegun(name) && !finished.has(name));
  return { stopped: all.filter((name) => !will.has(name)), restarted: all.filter((name) => will.has(name)) };
}
