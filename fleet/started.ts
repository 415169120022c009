// Which replicas an `up` has started or restarted, or has left to be started.
import { digest } from "./collections.ts";
import { doneReplicas, enabledRoles, gangsOf, mayHaveStarted, stoppedReplicas } from "./gangs.ts";
import type { Ledger } from "./ledger.ts";
import { isNamed } from "./partial.ts";
import { codeMarkOf, currentRun, firstRunId } from "./runs.ts";
import { restartingSettings } from "./specs.ts";

/** By replica, digests of what restarts it by changing: what it runs, and where. */
function launchesOf(ledger: Ledger): Map<string, { what: string; where: string }> {
  const { desired, placements } = ledger;
  const gangs = gangsOf(ledger);
  return new Map(
    enabledRoles(ledger).flatMap((role) => {
      const settings = digest(restartingSettings(role, desired));
      return role.replicas.map((replica) => {
        const run = currentRun(replica, ledger)?.id ?? firstRunId(ledger.stack, replica, role.runId);
        const what = [settings, codeMarkOf(replica, desired), run].join();
        const gang = gangs.get(replica);
        const needed = gang?.needs.map((other) => placements[other]?.hosts);
        return [replica, { what, where: digest([placements[replica], gang?.slice.pool.env, needed]) }] as const;
      });
    }),
  );
}

/** If `only` names deployments, of those. */
export function startedBy(before: Ledger | undefined, after: Ledger, only: readonly string[]): string[] {
  const was = before?.id === after.id ? before : undefined;
  const [old, fresh] = [was && launchesOf(was), launchesOf(after)];
  const done = doneReplicas(after);
  const hadFinished = (replica: string): boolean =>
    replica in after.finished && was?.finished[replica] === after.finished[replica];
  const isStarted = (replica: string): boolean => {
    const [from, to] = [old?.get(replica), fresh.get(replica)];
    if (stoppedReplicas(after).has(replica)) return false;
    // A short job may be over already.
    if (done.has(replica)) return from?.what !== to?.what && !hadFinished(replica);
    if (from?.what !== to?.what) return true;
    return replica in after.placements && (from?.where !== to?.where || !was || !mayHaveStarted(was, replica));
  };
  return enabledRoles(after).flatMap((role) =>
    !role.launch && isNamed(role.deployment, only) ? role.replicas.filter(isStarted) : [],
  );
}
