// A deployed watchdog's VM and secret, by their names, whatever any state says of them.
import { basename } from "node:path";
import { z } from "zod";
import { ComputeRest, finish } from "./compute/rest.ts";
import type { Google } from "./google.ts";
import { listVms, rootOf } from "./project.ts";

const vmSchema = z.object({
  name: z.string(),
  zone: z.string(),
  metadata: z.object({ items: z.array(z.object({ value: z.string().default("") })).default([]) }).prefault({}),
});

export interface WatchdogVm {
  readonly zone: string;
  /** That of the stack which it watches, as its start-up script says. */
  readonly backend?: string;
}

/** In every zone. */
export async function findVms(google: Google, name: string): Promise<WatchdogVm[]> {
  const vms = await listVms(google, vmSchema, `name = "${name}"`);
  return vms
    .filter((vm) => vm.name === name)
    .map(({ zone, metadata }) => {
      const text = metadata.items.map(({ value }) => value).join("\n");
      return { zone: basename(zone), backend: /^export PULUMI_BACKEND_URL='?(.*?)'?$/m.exec(text)?.[1] };
    });
}

/** Resolves once Google says that each has gone. */
export async function deleteVms(google: Google, name: string): Promise<void> {
  for (const { zone } of await findVms(google, name))
    await finish(await new ComputeRest(google).delete(`zones/${zone}/instances/${name}`));
}

export async function deleteSecret(google: Google, id: string): Promise<void> {
  await google.find(`${rootOf("SECRET_MANAGER")}projects/${google.project}/secrets/${id}`, { method: "DELETE" });
}
