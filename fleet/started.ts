// Which replicas an `up` has started or restarted, or has left to be started.
import { digest } from "./collections.ts";
import type { GangView } from "./gang-state.ts";
import { doneReplicas, enabledRoles, gangsOf } from "./gangs.ts";
import { jobsOn, type Statuses, type Target } from "./host-status.ts";
import type { Ledger } from "./ledger.ts";
import { isNamed } from "./partial.ts";
import type { Applied } from "./receipt.ts";
import { restartingSettings } from "./specs.ts";

interface Stage {
  readonly ledger: Ledger;
  readonly applied: Pick<Applied, "attempts">;
}

/** By replica, all that would restart it by changing. */
function launchesOf(ledger: Ledger): Map<string, string> {
  const gangs = gangsOf(ledger);
  const placeOf = (replica: string): unknown => ledger.placements[replica];
  return new Map(
    enabledRoles(ledger).flatMap((role) => {
      const settings = digest(restartingSettings(role, ledger.desired));
      return role.replicas.map((replica): [string, string] => {
        const gang = gangs.get(replica);
        const wiring = gang?.needs.map((other) => ledger.placements[other]?.hosts);
        return [replica, `${settings} ${digest([placeOf(replica), gang?.slice.pool.env, wiring])}`];
      });
    }),
  );
}

/** If `only` names deployments, of those. */
export function startedBy(before: Stage | undefined, after: Ledger, only: readonly string[]): string[] {
  const was = before?.ledger.id === after.id ? before : undefined;
  const [old, fresh] = [was && launchesOf(was.ledger), launchesOf(after)];
  const [done, hadDone] = [doneReplicas(after), was && doneReplicas(was.ledger)];
  const isEdited = (replica: string): boolean => old?.get(replica)?.split(" ")[0] !== fresh.get(replica)?.split(" ")[0];
  const isStarted = (replica: string): boolean => {
    // A short job may be over by now. One that is merely found to have finished has lost its seat, and no more.
    if (done.has(replica)) return isEdited(replica) && !(hadDone?.has(replica) && isSameWork(replica));
    if (!(replica in after.placements)) return isEdited(replica);
    return old?.get(replica) !== fresh.get(replica) || !was?.applied.attempts.has(replica);
  };
  const isSameWork = (replica: string): boolean => was?.ledger.finished[replica] === after.finished[replica];
  return enabledRoles(after).flatMap((role) => (isNamed(role.deployment, only) ? role.replicas.filter(isStarted) : []));
}

/** Whether an edit's trial has left it staged where it was, so that only its start is missing and no copy can be running. */
export function isStagedInPlace(view: GangView, before: Ledger, after: Ledger, statuses: Statuses): boolean {
  const { gang, targets = [], hash, state } = view;
  const isHeld = after.pendingStops.some(({ replica }) => replica === gang.replica || replica === "*");
  const stays = `${before.placements[gang.replica]?.hosts}` === `${gang.hosts}`;
  const isClear = (target: Target): boolean => {
    const jobs = jobsOn(target, statuses);
    const isStaged = jobs.some((job) => job.replica === gang.replica && job.hash === hash && job.state === "staged");
    return isStaged && jobs.every((job) => job.state !== "running");
  };
  return state === "pending" && stays && !isHeld && gang.needs.length === 0 && targets.every(isClear);
}
