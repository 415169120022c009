// When a sweep's point has finished, the one that is staged behind it starts at once. A repair records that later.

import { assessGangs } from "../../../fleet/gang-state.ts";
import { slicesOf } from "../../../fleet/gangs.ts";
import { jobsOn } from "../../../fleet/host-status.ts";
import { hasFinished, type JobRecord } from "../../../fleet/job.ts";
import type { Plan } from "../../../fleet/plan/types.ts";
import { mayChangeFleet, repairUnderWay } from "../draft.ts";
import type { RepairFacts, RepairsDraft } from "./reducer.ts";

/** Returns the slices on which one is being started. */
export function handOver({ seen, actions }: RepairsDraft, { ledger: planned }: Plan, facts: RepairFacts): Set<string> {
  const { ledger, nodes, statuses, running, outcomes } = seen;
  const isStopping = (point: string): boolean =>
    planned.pendingStops.some(({ replica }) => [point, "*"].includes(replica));
  const due = Object.entries(ledger.lineUp).filter(
    ([point, { hosts }]) =>
      `${planned.placements[point]?.hosts}` === `${hosts}` && !(point in facts.moved) && !isStopping(point),
  );
  const starting = new Set<string>();
  if (due.length === 0 || !mayChangeFleet(seen)) return starting;
  const barred = new Set([...facts.unfit, ...(repairUnderWay(seen)?.repair.scope ?? [])]);
  const views = assessGangs({ ...ledger, placements: Object.fromEntries(due) }, nodes, statuses);
  for (const [replica, { gang, state, hash, targets = [] }] of views) {
    const isStaged = (job: JobRecord): boolean => job.replica === replica && job.hash === hash && job.attempt === 0;
    const isClear = targets.every((target) => {
      const jobs = jobsOn(target, statuses);
      return jobs.some(isStaged) && jobs.every((job) => isStaged(job) || hasFinished(job));
    });
    const outcome = outcomes.find(({ action }) => action.kind === "start" && action.replica === replica);
    // After a start that failed, the repair takes over.
    if (state !== "pending" || !hash || !isClear || outcome?.error || slicesOf(gang).some((slice) => barred.has(slice)))
      continue;
    for (const slice of slicesOf(gang)) starting.add(slice);
    if (!outcome && !running.some((action) => action.kind === "start" && action.replica === replica))
      actions.push({ kind: "start", replica, targets, hash, attempt: gang.attempt - 1 });
  }
  return starting;
}
