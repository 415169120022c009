// The record that `watch --deploy` leaves in the store, so that any command can tell when that watchdog is missing.
import { z } from "zod";
import { parseJson } from "../fleet/collections.ts";
import type { Store } from "./ports.ts";

const file = "deployment.json";

const rehearsalFile = "rehearsal.json";

const deploymentSchema = z.object({
  /** What its watchdog has in `TPU_FLEET_DEPLOYED`, and puts in the lease. */
  id: z.string(),
  vm: z.string(),
  zone: z.string(),
  usdAMonth: z.number(),
});
export type Deployment = z.infer<typeof deploymentSchema>;

export const saveDeployment = (store: Store, deployment: Deployment): Promise<void> =>
  store.put(file, JSON.stringify({ version: 1, ...deployment }));

export async function readDeployment(store: Store): Promise<Deployment | undefined> {
  return parseJson(deploymentSchema.parse, (await store.get(file))?.text);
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
  const found = parseJson(rehearsalSchema.parse, (await store.get(rehearsalFile))?.text);
  return found?.deployment === deployment ? found : undefined;
}
