import { z } from "zod";
import { digest } from "./collections.ts";
import { type Ledger, storeLedger } from "./ledger.ts";

/** What the watchdog has seen, and the program cannot see for itself. */
export const repairSchema = z.object({
  /** Of the ledger that it was seen under. A repair gives way if a person's run has changed that since. */
  revision: z.string(),
  /** The slices that this run may change. */
  scope: z.array(z.string()),
  /** Slices whose Commands must run again although the state has them as done. */
  setUp: z.array(z.string()),
  /** By replica, the attempt to start. Only for gangs that are known to be down. */
  attempts: z.record(z.string(), z.number()),
  finished: z.array(z.string()),
  /** Ids of nodes that were seen dead before they were deleted. Others may run jobs until they are gone. */
  dead: z.array(z.string()),
  /** Slices that are READY and are a poor choice for new work, because they do not answer or are about to be deleted. */
  unfit: z.array(z.string()),
});
export type Repair = z.infer<typeof repairSchema>;

export function revisionOf(ledger: Ledger): string {
  return digest(storeLedger(ledger));
}

/** Whether a run that carried out `planned` and was killed before saving it would leave `saved` true enough. */
export function sameIntent(planned: Ledger, saved: Ledger): boolean {
  const intent = (ledger: Ledger): string => {
    const { order: _, departures: __, slices, ...rest } = ledger;
    const entries = Object.entries(slices).map(([name, entry]) => [name, { ...entry, asked: Boolean(entry.asked) }]);
    // Not by their stored text, since a plan may list the same placements in another order.
    return digest([storeLedger(ledger).order, rest, Object.fromEntries(entries)]);
  };
  return intent(planned) === intent(saved);
}

/** Why a replica that has moved is not started. */
export const unconfirmedStop = (slice: string): string => `because ${slice} has not confirmed that it stopped there`;
