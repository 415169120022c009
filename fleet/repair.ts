import { z } from "zod";
import { digest } from "./collections.ts";
import { failureSchema, type Ledger, placementSchema, storeLedger } from "./ledger.ts";

/** What the hosts and the watchdog's history say, where the ledger may be wrong or silent. */
const factsSchema = z.object({
  /** Slices whose Commands must run again although the state has them as done. */
  setUp: z.array(z.string()),
  /** By replica, the highest attempt that has been seen. */
  attempts: z.record(z.string(), z.number()),
  /** Replicas that must start anew where they are. */
  restart: z.array(z.string()),
  /** By replica, the `workMark` of what it has finished. */
  finished: z.record(z.string(), z.string()),
  /** Replicas that have been ended for good and should give up their seat, and those that a person wants tried again. */
  failed: z.record(z.string(), failureSchema).optional(),
  retry: z.array(z.string()).optional(),
  /** Replicas that run elsewhere than the ledger has them. Null for one whose hosts such a replica has. */
  moved: z.record(z.string(), placementSchema.nullable()),
  /** Copies that must be seen to have stopped before their replica starts. */
  strays: z.array(z.object({ replica: z.string(), hosts: z.array(z.string()) })),
  /** Slices that hold results which are not safe yet. Absent if no one has asked, and the ledger's word stands. */
  unsaved: z.array(z.string()).optional(),
});
export type Facts = z.infer<typeof factsSchema>;

export const noFacts: Facts = { setUp: [], attempts: {}, restart: [], finished: {}, moved: {}, strays: [] };

/** The ledger with each replica where it really runs. */
export function withMoves(ledger: Ledger, { moved }: Pick<Facts, "moved">): Ledger {
  if (Object.keys(moved).length === 0) return ledger;
  const placements = Object.entries({ ...ledger.placements, ...moved });
  return {
    ...ledger,
    placements: Object.fromEntries(placements.flatMap(([name, at]) => (at ? [[name, at]] : []))),
    lineUp: Object.fromEntries(Object.entries(ledger.lineUp).filter(([name]) => !(name in moved))),
  };
}

/** What the watchdog has seen, and asks of a run. */
export const repairSchema = factsSchema.extend({
  /** Of the ledger that it was seen under. A repair gives way if a person's run has changed that since. */
  revision: z.string(),
  /** The slices that this run may change. */
  scope: z.array(z.string()),
  /** Those of them whose TPU Pulumi may create, import or forget. */
  nodes: z.array(z.string()),
  /** Ids of nodes that were seen dead before they were deleted. Others may run jobs until they are gone. */
  dead: z.array(z.string()),
  /** Slices that are up and are a poor choice for new work, because they do not answer or are about to be deleted. */
  unfit: z.array(z.string()),
});
export type Repair = z.infer<typeof repairSchema>;

export const noRepairFacts = { ...noFacts, dead: [], unfit: [] };

export function revisionOf(ledger: Ledger): string {
  return digest(storeLedger(ledger));
}

/** Whether a run that carried out `planned` and was killed before saving it would leave `saved` true enough. */
export function sameIntent(planned: Ledger, saved: Ledger): boolean {
  const intent = (ledger: Ledger): string => {
    const { desired: _, pendingStops: __, slices, ...rest } = ledger;
    const entries = Object.entries(slices).map(([name, entry]) => [name, { ...entry, asked: Boolean(entry.asked) }]);
    // Not by their stored text, since a plan may list the same placements in another order.
    return digest([storeLedger(ledger).order, rest, Object.fromEntries(entries)]);
  };
  return intent(planned) === intent(saved);
}

/** Why a replica that has moved is not started. */
export const unconfirmedStop = (slice: string): string => `because ${slice} has not confirmed that it stopped there`;
