// Which replicas an `up` has started or restarted, or has left to be started.
import { digest } from "./collections.ts";
import type { GangView } from "./gang-state.ts";
import { doneReplicas, enabledRoles, gangsOf } from "./gangs.ts";
import { jobsOn, type Statuses, type Target } from "./host-status.ts";
import type { Ledger } from "./ledger.ts";
import { isNamed } from "./partial.ts";
import type { Applied } from "./receipt.ts";
import { workOf } from "./roles.ts";
import { restartingSettings } from "./specs.ts";

interface Stage {
  readonly ledger: Ledger;
  readonly applied: Pick<Applied, "attempts">;
}

/** By replica, digests of what restarts it by changing: what it runs, and where. */
function launchesOf(ledger: Ledger): Map<string, { what: string; where: string }> {
  const { desired, placements } = ledger;
  const gangs = gangsOf(ledger);
  return new Map(
    enabledRoles(ledger).flatMap((role) => {
      const what = digest([restartingSettings(role, desired), workOf(role, desired)]);
      return role.replicas.map((replica) => {
        const gang = gangs.get(replica);
        const needed = gang?.needs.map((other) => placements[other]?.hosts);
        return [replica, { what, where: digest([placements[replica], gang?.slice.pool.env, needed]) }] as const;
      });
    }),
  );
}

/** If `only` names deployments, of those. */
export function startedBy(before: Stage | undefined, after: Ledger, only: readonly string[]): string[] {
  const was = before?.ledger.id === after.id ? before : undefined;
  const [old, fresh] = [was && launchesOf(was.ledger), launchesOf(after)];
  const done = doneReplicas(after);
  const hadFinished = (replica: string): boolean =>
    replica in after.finished && was?.ledger.finished[replica] === after.finished[replica];
  const isStarted = (replica: string): boolean => {
    const [from, to] = [old?.get(replica), fresh.get(replica)];
    // A short job may be over already.
    if (done.has(replica)) return from?.what !== to?.what && !hadFinished(replica);
    if (from?.what !== to?.what) return true;
    return replica in after.placements && (from?.where !== to?.where || !was?.applied.attempts.has(replica));
  };
  return enabledRoles(after).flatMap((role) => (isNamed(role.deployment, only) ? role.replicas.filter(isStarted) : []));
}

/** Whether an edit's trial has left it staged, so that only its start is missing and no copy can be running. */
export function isStagedInPlace(view: GangView, { pendingStops }: Ledger, statuses: Statuses): boolean {
  const { gang, targets = [], hash, state } = view;
  // One that finished here has left these hosts and come back, and they are seen to be clear.
  const isHeld = pendingStops.some(
    ({ replica, hosts }) =>
      replica === "*" || (replica === gang.replica && hosts.some((host) => !gang.hosts.includes(host))),
  );
  const isClear = (target: Target): boolean => {
    const jobs = jobsOn(target, statuses);
    const isStaged = jobs.some((job) => job.replica === gang.replica && job.hash === hash && job.state === "staged");
    return isStaged && jobs.every((job) => job.state !== "running");
  };
  return state === "pending" && !isHeld && gang.needs.length === 0 && targets.every(isClear);
}
