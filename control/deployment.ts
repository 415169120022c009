// The record that `watch --deploy` leaves in the store, so that any command can tell when that watchdog is missing.
import { z } from "zod";
import type { Store } from "./ports.ts";
import { readStored, stackFormat } from "./stored.ts";

const file = "deployment.json";

const rehearsalFile = "rehearsal.json";

const deploymentSchema = z.object({
  /** What its watchdog has in `TPU_FLEET_DEPLOYED`, and puts in the lease. */
  id: z.string(),
  vm: z.string(),
  zone: z.string(),
  usdAMonth: z.number(),
  format: z.number().optional(),
});
export type Deployment = z.infer<typeof deploymentSchema>;

export async function saveDeployment(store: Store, deployment: Deployment): Promise<void> {
  await readDeployment(store);
  await store.put(file, JSON.stringify({ version: 1, format: stackFormat, ...deployment }));
}

export async function readDeployment(store: Store): Promise<Deployment | undefined> {
  return (await readStored(store, file, deploymentSchema.parse)).value;
}

export async function removeDeployment(store: Store): Promise<void> {
  await store.remove(rehearsalFile);
  await store.remove(file);
}

/** What came of the empty repair that a deployment's VM tries before it first watches. */
const rehearsalSchema = z.object({ deployment: z.string(), error: z.string().optional() });
type Rehearsal = z.infer<typeof rehearsalSchema>;

export const saveRehearsal = (store: Store, rehearsal: Rehearsal): Promise<void> =>
  store.put(rehearsalFile, JSON.stringify({ version: 1, ...rehearsal }));

export async function readRehearsal(store: Store, deployment: string): Promise<Rehearsal | undefined> {
  const found = (await readStored(store, rehearsalFile, rehearsalSchema.parse)).value;
  return found?.deployment === deployment ? found : undefined;
}
