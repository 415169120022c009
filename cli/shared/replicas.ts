// What has become of each replica, in the words that `status` and `wait` use.

import type { GangState, GangView } from "../../fleet/gang-state.ts";
import { enabledRoles } from "../../fleet/gangs.ts";
import { reportOf } from "../../fleet/host-status.ts";
import type { JobRecord } from "../../fleet/job.ts";
import type { Failure } from "../../fleet/ledger.ts";
import { roleIdOf, withIdleHelpers } from "../../fleet/roles.ts";
import { blockedRoles, isPaused } from "../../fleet/stages.ts";
import type { Round } from "../../watchdog/types.ts";

export type ReplicaState = Exclude<GangState, "pending" | "unset"> | "starting" | "gave-up" | "blocked" | "paused";

/** Those in the ledger that still stand. */
export function recordedFailures({ seen: { ledger }, decision: { plan } }: Round): Map<string, Failure> {
  return new Map(Object.entries(ledger.failed).filter(([replica]) => replica in (plan?.ledger ?? ledger).failed));
}

/** Of every replica of the enabled roles. */
export function replicaStates(round: Round): Map<string, ReplicaState> {
  const [{ ledger }, { gangs, history, plan }] = [round.seen, round.decision];
  const hidden = new Set(plan?.slices.flatMap(({ name, hiddenIn }) => (hiddenIn ? name : [])));
  const roles = enabledRoles(ledger);
  const justFinished = Object.keys(history.jobs).filter((replica) => history.jobs[replica]?.finished);
  const done = withIdleHelpers(new Set([...Object.keys(ledger.finished), ...justFinished]), roles);
  const gaveUp = Object.keys(history.jobs).filter((replica) => history.jobs[replica]?.outage?.step === "give-up");
  const unseated = new Set(recordedFailures(round).keys());
  const failed = new Set([...unseated, ...gaveUp]);
  const blocked = blockedRoles(roles, failed);
  const paused = new Set(roles.flatMap((role) => (isPaused(role, plan?.ledger ?? ledger) ? role.id : [])));
  const unseatedHelpers = withIdleHelpers(unseated, roles);
  const stateOf = (replica: string): ReplicaState => {
    if (done.has(replica)) return "finished";
    const { outage } = history.jobs[replica] ?? {};
    if (failed.has(replica)) return "gave-up";
    if ((blocked.has(roleIdOf(replica)) || unseatedHelpers.has(replica)) && !gangs.has(replica)) return "blocked";
    if (paused.has(roleIdOf(replica)) && !gangs.has(replica)) return "paused";
    const state = gangs.get(replica)?.state ?? "waiting";
    if (state === "waiting" && hidden.has(gangs.get(replica)?.gang.slice.name ?? "")) return "unknown";
    // Stopping a gang after a failure must not make it look merely interrupted.
    if (state === "interrupted" && (outage?.kind === "crashed" || outage?.kind === "hung")) return outage.kind;
    return state === "pending" ? "starting" : state === "unset" ? "interrupted" : state;
  };
  // A per-host helper has numbers to spare on the smaller of its pools' slices.
  const replicas = roles.flatMap((role) =>
    role.replicas.filter((replica) => role.stride === 1 || replica in ledger.placements || done.has(replica)),
  );
  return new Map(replicas.map((replica) => [replica, stateOf(replica)]));
}

/** When a gang's latest attempt began, and when its first host ended it, on our clock rather than the hosts'. */
export function timesOf({ at, seen }: Round, view: GangView | undefined): { startedAt?: number; endedAt?: number } {
  const earliest = (field: keyof JobRecord & `${string}At`): number | undefined => {
    const times = view?.targets?.flatMap((target) => {
      const report = reportOf(target, seen.statuses);
      if (typeof report !== "object") return [];
      const time = report.jobs.find(({ replica, hash }) => replica === view.gang.replica && hash === view.hash)?.[
        field
      ];
      return time ? at - (report.now - time) : [];
    });
    return times?.length ? Math.min(...times) : undefined;
  };
  return { startedAt: earliest("startedAt"), endedAt: earliest("endedAt") };
}

/** Whether one of its hosts has neither answered nor failed to yet. */
export const isDialling = ({ seen }: Round, { targets = [] }: GangView): boolean =>
  targets.some(({ host }) => !seen.statuses.has(host));
