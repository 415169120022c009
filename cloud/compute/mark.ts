// A group has no labels, and says little of its VMs. So its description says whose it is, and what it was made as.
import { z } from "zod";
import { capacities } from "../../fleet/accelerators.ts";
import { ownerLabel } from "../../fleet/cloud.ts";
import { parseJson } from "../../fleet/collections.ts";

/** Templates and policies have this much. It is absent from a group that has left its fleet. */
const ownerSchema = z.object({ [ownerLabel]: z.string().optional() });

/** Groups that exist hold this, so a later release must go on reading it. */
const markSchema = ownerSchema.extend({
  acceleratorType: z.string(),
  topology: z.string().optional(),
  capacity: z.enum(capacities),
  reservation: z.string().optional(),
  maxRun: z.number().optional(),
  /** It waits out a stockout. */
  waits: z.boolean().optional(),
  externalIps: z.boolean(),
  network: z.string().optional(),
  subnetwork: z.string().optional(),
  serviceAccount: z.string().optional(),
  /** The id of the group before it. A change here is what makes Pulumi replace it. */
  replaces: z.string().optional(),
});
export type Mark = z.infer<typeof markSchema>;

export const writeMark = (mark: Mark): string => JSON.stringify(markSchema.parse(mark));
export const readMark = (description: string): Mark | undefined => parseJson(markSchema.parse, description);

export const writeOwner = (owner: string): string => JSON.stringify({ [ownerLabel]: owner });
export const readOwner = (description: string): string | undefined =>
  parseJson(ownerSchema.parse, description)?.[ownerLabel];

/** The label by which a VM says which slice it is part of. */
export const sliceLabel = "tpu-fleet-slice";
