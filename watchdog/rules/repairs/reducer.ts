// Everything that changes the fleet: the plan, deletes, and Pulumi runs.

import { backoffMs } from "../../../fleet/backoff.ts";
import type { Cloud } from "../../../fleet/cloud.ts";
import type { WatchdogFacts } from "../../../fleet/facts.ts";
import { guardOf } from "../../../fleet/guards.ts";
import type { History, SliceRepairs, Tries } from "../../../fleet/history.ts";
import { withHistory } from "../../../fleet/learn.ts";
import { planFleet } from "../../../fleet/plan/plan.ts";
import { advanceRollout } from "../../../fleet/plan/rollout.ts";
import type { Plan } from "../../../fleet/plan/types.ts";
import { shortageKey, withRefusals } from "../../../fleet/shortage.ts";
import { type Decided, Draft, repairUnderWay, type Situation } from "../draft.ts";
import type { JobsDecided } from "../jobs/reducer.ts";
import { deadNodes, type SlicesDecided } from "../slices/reducer.ts";
import { askDelete, deleteLostAndUnwanted, lockPatienceMs, runDeletesWithinMs, takeDeleteOutcome } from "./deletes.ts";
import { scheduleRepair, takeRunOutcome } from "./runs.ts";
import { savePlan, takeSaveOutcome } from "./saves.ts";
import { flagBlockedMoves, flagSlice, flagStaleResources } from "./troubles.ts";

export interface RepairsDecided extends Decided<History["repairs"]> {
  readonly plan: Plan;
  readonly facts: WatchdogFacts;
}

const refusedAgainMs = 5 * 60_000;

export class RepairsDraft extends Draft<History["repairs"]> {
  /** Slices whose delete we have asked for, in this round or in an action that has not ended. */
  readonly deleting = new Set(this.seen.running.flatMap((action) => (action.kind === "delete" ? action.slice : [])));

  of(name: string): SliceRepairs {
    this.history.bySlice[name] ??= { silentNodes: 0 };
    return this.history.bySlice[name];
  }

  /** Whether the back-off after earlier tries at `key` has passed. */
  mayTry(tries: Tries | undefined, key: string, leastMs = 0): boolean {
    const baseMs = Math.max(1000, this.seen.settings.backoff, leastMs);
    return tries?.key !== key || this.isDue(tries.at + backoffMs(baseMs, tries.count, key));
  }

  tried(tries: Tries | undefined, key: string): Tries {
    const at = this.seen.now;
    return tries?.key === key ? { ...tries, count: tries.count + 1, at } : { key, count: 1, at };
  }
}

export function reduceRepairs(seen: Situation, cloud: Cloud, slices: SlicesDecided, jobs: JobsDecided): RepairsDecided {
  const draft = new RepairsDraft(seen, seen.before.repairs);
  const { ledger, applied, now, findings, statuses } = seen;
  for (const name of slices.proven) draft.of(name).silentNodes = 0;
  for (const outcome of seen.outcomes) {
    takeDeleteOutcome(draft, outcome);
    takeRunOutcome(draft, outcome);
    takeSaveOutcome(draft, outcome);
  }
  noteShortages(draft, slices);

  const facts = factsOf(draft, slices, jobs);
  const { desired, rollout } = advanceRollout(ledger, seen.gangs, statuses, now);
  const isUnderWay = Boolean(seen.lockHolder || repairUnderWay(seen));
  const isLockedFor = (ms: number): boolean => draft.isDue((seen.lockedSince ?? 0) + ms);
  const isRunPlanning = Boolean(seen.lockHolder) && !isLockedFor(lockPatienceMs);
  const isRunOverdue = Boolean(seen.lockHolder) && isLockedFor(runDeletesWithinMs);
  const input = { desired, cloud, ledger, applied, statuses, shortages: draft.history.shortages, now };
  const plan = planFleet(
    { ...input, rollout, isUnderWay, isRunPlanning, isRunOverdue, records: seen.records, repair: facts },
    desired === ledger.desired ? findings : undefined,
  );
  savePlan(draft, plan.ledger);

  for (const { finding, ...details } of slices.condemned) askDelete(draft, finding, details);
  const staying = plan.slices.filter(({ name }) => !slices.ending.has(name));
  deleteLostAndUnwanted(draft, staying);
  for (const slice of staying) flagSlice(draft, slice, slices.history.byName[slice.name] ?? {});
  flagBlockedMoves(draft, plan);
  flagStaleResources(draft, plan);
  scheduleRepair(draft, plan, facts, slices.history);
  draft.history.bySlice = Object.fromEntries(plan.slices.map(({ name }) => [name, draft.of(name)]));
  return Object.assign(draft, { plan, facts });
}

/** What the plan cannot see from the cloud and the state alone. */
function factsOf(
  { seen, deleting }: RepairsDraft,
  slices: SlicesDecided,
  { history, failed, excused }: JobsDecided,
): WatchdogFacts {
  const { ledger, applied, learnt } = seen;
  const deletable = slices.condemned.filter(
    ({ finding }) => !guardOf(finding.node, ledger.desired.project, applied.guards),
  );
  return {
    ...withHistory(learnt, history, ledger),
    failed,
    excused,
    dead: deadNodes(slices.history),
    unsaved: [...slices.unsaved],
    unfit: [...slices.unfit],
    condemned: [...deletable.map(({ finding }) => finding.name), ...slices.ending, ...deleting],
  };
}

function noteShortages({ seen, history }: RepairsDraft, slices: SlicesDecided): void {
  const { now, findings, ledger } = seen;
  // Google's own reason comes first, and stands where there is one.
  const told = withRefusals(history.shortages, seen.refusals);
  const isUnexplained = ({ slice, zone, since }: SlicesDecided["refused"][number]): boolean =>
    (told[shortageKey(slice.poolName, zone)]?.at ?? 0) <= since;
  const inRuns = seen.outcomes.flatMap(({ action, failures = [] }) =>
    failures.flatMap((failure) => {
      const { slice, condition } = findings.find(({ name }) => name === failure.slice) ?? {};
      const zone = ledger.slices[failure.slice ?? ""]?.zone;
      // A create that only outlasted our patience has left a node on its way.
      if (action.kind !== "repair" || failure.kind !== "resource" || !slice || !zone || condition !== "missing")
        return [];
      return { slice, zone, reason: { ...failure.reason, message: failure.message }, at: now, since: action.at };
    }),
  );
  // A group that is kept through a stockout is refused all the while, which lets a role fall back to another pool.
  const ongoing = findings.flatMap(({ slice, node, condition }) =>
    slice && node?.failure && condition === "queued"
      ? { slice, zone: node.zone, reason: node.failure, at: now, since: now - refusedAgainMs }
      : [],
  );
  const shortages = withRefusals(told, [...slices.refused, ...inRuns, ...ongoing].filter(isUnexplained));
  // The next zone may take a quarter of an hour to refuse, and a third would never get its turn if the first's were forgotten.
  const short = findings.filter(
    ({ name, node }) => !node || slices.history.byName[name]?.coming || node.phase === "deleting",
  );
  const keepMs = (key: string): number =>
    short.some(({ slice }) => key.startsWith(`${slice?.poolName}/`)) ? 86_400_000 : 600_000;
  history.shortages = Object.fromEntries(Object.entries(shortages).filter(([key, { at }]) => now - at <= keepMs(key)));
}
