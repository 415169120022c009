import type { Ledger, Placement } from "./ledger.ts";
import type { Runs } from "./runs.ts";

/** What the hosts and the watchdog's history say, where the plan may be wrong or silent. */
export interface Facts {
  /** By replica, the highest attempt that has been seen. */
  readonly attempts: Readonly<Record<string, number>>;
  /** Runs that the plan lacks, or does not know to have finished. */
  readonly runs: Runs;
  /** Replicas that have been ended for good, and should give up their seat. */
  readonly failed?: Ledger["failed"];
  /** Replicas whose failure in the plan has turned out to be their machine's. */
  readonly excused?: readonly string[];
  /** Replicas that run elsewhere than the plan has them. Null for one whose hosts such a replica has. */
  readonly moved: Readonly<Record<string, Placement | null>>;
  /** Copies that must be seen to have stopped before their replica starts. */
  readonly strays: readonly { readonly replica: string; readonly hosts: string[] }[];
  /** Slices that hold results which are not safe yet. Absent if no one has asked, and the plan's word stands. */
  readonly unsaved?: readonly string[];
  /** Slices that a person's run would delete, and whose outputs it has failed to save. */
  readonly kept?: readonly string[];
  /** Replicas that nothing but a person would start again. */
  readonly ended?: ReadonlySet<string>;
}

/** With what only a watchdog knows, from having watched. */
export interface WatchdogFacts extends Facts {
  /** Ids of nodes that were seen dead before they were deleted. Others may run jobs until they are gone. */
  readonly dead: readonly string[];
  /** Slices that are up and are a poor choice for new work, because they do not answer. */
  readonly unfit: readonly string[];
  /** Slices that are up and that it means to delete. */
  readonly condemned: readonly string[];
}

export const noFacts: WatchdogFacts = {
  attempts: {},
  runs: {},
  moved: {},
  strays: [],
  dead: [],
  unfit: [],
  condemned: [],
};

/** The plan with each replica where it really runs. */
export function withMoves(ledger: Ledger, { moved }: Pick<Facts, "moved">): Ledger {
  if (Object.keys(moved).length === 0) return ledger;
  const placements = Object.entries({ ...ledger.placements, ...moved });
  return {
    ...ledger,
    placements: Object.fromEntries(placements.flatMap(([name, at]) => (at ? [[name, at]] : []))),
    lineUp: Object.fromEntries(Object.entries(ledger.lineUp).filter(([name]) => !(name in moved))),
  };
}
