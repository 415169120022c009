// Which replicas an `up` has started or restarted, or has left to be started.
import { digest } from "./collections.ts";
import { doneReplicas, enabledRoles, gangsOf } from "./gangs.ts";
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
