// Compute Engine's VMs, as the API shows them.
import { z } from "zod";
import { Collection, type Item, type Kind, named } from "./collection.ts";
import type { ComputeOperations } from "./operations.ts";

export const instanceBody = named.extend({
  machineType: z.string(),
  status: z.string().optional(),
  labels: z.record(z.string(), z.string()).optional(),
  metadata: z.looseObject({ items: z.array(z.object({ key: z.string(), value: z.string() })).optional() }).optional(),
  networkInterfaces: z.array(z.looseObject({})).min(1),
  serviceAccounts: z.array(z.object({ email: z.string(), scopes: z.array(z.string()).default([]) })).optional(),
});

export type InstanceBody = z.infer<typeof instanceBody>;
export type Instance = Item<InstanceBody>;

/** What lies behind the API's record of a VM. */
export interface Machines {
  boot(instance: Instance): Promise<void>;
  destroy(instance: Instance): Promise<void>;
}

export const attributesOf = ({ metadata }: InstanceBody): Record<string, string> =>
  Object.fromEntries(metadata?.items?.map(({ key, value }) => [key, value]) ?? []);

export function instanceCollection(
  operations: ComputeOperations,
  machines?: Machines,
  isListed?: Kind<InstanceBody>["isListed"],
): Collection<InstanceBody> {
  return new Collection(operations, {
    collection: "instances",
    scope: "zones",
    body: instanceBody,
    isListed,
    async created(instance) {
      instance.status = "STAGING";
      await machines?.boot(instance);
      instance.status = "RUNNING";
    },
    async deleted(instance) {
      instance.status = "STOPPING";
      await machines?.destroy(instance);
    },
  });
}
