// What tpu-fleet tells the program when it is the one that runs Pulumi.
import { readFileSync } from "node:fs";
import { z } from "zod";
import { repairSchema } from "../fleet/repair.ts";
import { shortageSchema } from "../fleet/shortage.ts";

/** Holds the path of the brief. Every process of the run inherits it, which is how they are found again. */
export const briefVariable = "TPU_FLEET_BRIEF";

const briefSchema = z.object({
  /** Run on the ledger's config instead of the program's. */
  repair: repairSchema.optional(),
  shortages: z.record(z.string(), shortageSchema).default({}),
  /**
   * `all-if-small` saves the plan and stops if the fleet is large, and `all-if-saved` does so if the plan is new.
   * `rest` follows such a stop: it carries out the plan that was saved, and refuses any other.
   */
  part: z.enum(["all-if-small", "all-if-saved", "rest"]).optional(),
});
export type Brief = z.infer<typeof briefSchema>;

/** Undefined in a plain `pulumi up`. */
export function readBrief(): Brief | undefined {
  const file = process.env[briefVariable];
  return file ? briefSchema.parse(JSON.parse(readFileSync(file, "utf8"))) : undefined;
}

/** Past this many hosts, Pulumi's checkpoints cost more than a second run does. */
export const largeFleet = 30;

/** The program's words when it stops after the ledger. It stops by failing, because a run that fails deletes nothing. */
export const ledgerSaved = "The plan is saved, and a second run carries it out";

/** The program's words for a run that came too late. It has changed nothing, and may simply be planned again. */
export const outdatedBrief = "The fleet has changed since this run was planned";
