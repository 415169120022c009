// The plan in the Store. Every change is a write that succeeds only if no one else has written since it was read.

import { createCipheriv, createDecipheriv, randomBytes } from "node:crypto";
import { gunzipSync, gzipSync } from "node:zlib";
import { z } from "zod";
import { apisOf } from "../fleet/apis.ts";
import type { TpuNode } from "../fleet/cloud.ts";
import { parseJson } from "../fleet/collections.ts";
import { UserError } from "../fleet/errors.ts";
import { nodePrefix } from "../fleet/layout.ts";
import { isSamePlan, type Ledger, openLedger, storeLedger } from "../fleet/ledger.ts";
import type { Ports, Store } from "./ports.ts";
import { tries } from "./retry.ts";

const [cipher, ivBytes, tagBytes] = ["aes-256-gcm", 12, 16] as const;

/** The zones are in clear, since a destroy looks for nodes after the key has left the state. */
const zoneList = z.array(z.string()).readonly();
const fileSchema = z.object({ zones: zoneList, computeZones: zoneList, sealed: z.string() });

export const plansFolder = "plans/";

/** Named for its fleet, so that one whose key has been lost with the state is simply left aside. */
export const planFile = ({ id }: Pick<Ledger, "id">): string => `${plansFolder}${id}.json`;

/** Of every plan in the Store, even one that has been left aside. */
export async function plannedZones(store: Store): Promise<z.infer<typeof fileSchema>[]> {
  const files = await Promise.all((await store.list(plansFolder)).map(({ name }) => store.get(name)));
  return files.flatMap((file) => parseJson(fileSchema.parse, file?.text) ?? []);
}

/** The plan holds the config's secrets, and whoever can write to the Store must not be able to change it. */
function seal(ledger: Ledger): string {
  const iv = randomBytes(ivBytes);
  const sealer = createCipheriv(cipher, Buffer.from(ledger.key, "hex"), iv);
  const packed = gzipSync(JSON.stringify(storeLedger(ledger)), { level: 1 });
  const sealed = Buffer.concat([iv, sealer.update(packed), sealer.final(), sealer.getAuthTag()]).toString("base64");
  const { tpu: zones, compute: computeZones } = apisOf(ledger.desired.config, ledger).zones;
  return JSON.stringify({ zones, computeZones, sealed } satisfies z.infer<typeof fileSchema>);
}

/** Undefined if it is damaged. */
export function unsealPlan(text: string, known: Ledger): Ledger | undefined {
  const stored = parseJson((file) => {
    const bytes = Buffer.from(fileSchema.parse(file).sealed, "base64");
    const opener = createDecipheriv(cipher, Buffer.from(known.key, "hex"), bytes.subarray(0, ivBytes));
    opener.setAuthTag(bytes.subarray(-tagBytes));
    const packed = Buffer.concat([opener.update(bytes.subarray(ivBytes, -tagBytes)), opener.final()]);
    return JSON.parse(gunzipSync(packed).toString());
  }, text);
  return stored && openLedger(stored, known);
}

/** `known` is the last that was read, or the state's copy. It stands in for one that has been lost or set back. */
export async function readPlan(store: Store, known: Ledger): Promise<Ledger> {
  const { text = "", stamp } = (await store.get(planFile(known))) ?? {};
  if (stamp === known.stamp && (stamp || known.serial === 0 || known.isRebuilt)) return known;
  const found = unsealPlan(text, known);
  return found && found.serial >= known.serial ? { ...found, stamp } : { ...known, stamp, isRebuilt: true };
}

/** Undefined if someone else has written since the plan that this one was made from. */
export async function writePlan(store: Store, ledger: Ledger): Promise<Ledger | undefined> {
  const next = { ...ledger, serial: ledger.serial + 1 };
  const stamp = await store.putIfUnchanged(planFile(next), seal(next), next.stamp);
  return stamp === undefined ? undefined : { ...next, stamp };
}

/** Makes the change to whatever plan is the latest, and returns the plan that is then stored. */
export async function updatePlan(
  { store, clock }: Pick<Ports, "store" | "clock">,
  known: Ledger,
  change: (latest: Ledger) => Ledger | Promise<Ledger>,
): Promise<Ledger> {
  let latest = known;
  for await (const _ of tries(clock, { firstMs: 50, mostMs: 700, withinMs: 120_000 })) {
    latest = await readPlan(store, latest);
    const next = await change(latest);
    if (latest.stamp && isSamePlan(next, latest)) return latest;
    // The Store may have been set back unseen. With the time as its serial, this change still counts as the latest.
    const stored = await writePlan(store, { ...next, serial: Math.max(next.serial, Math.floor(clock.now())) });
    if (stored) return stored;
  }
  throw new UserError(`Others kept changing the plan in ${store.location}, so this change was not made. Try again.`);
}

/** For good. Every host gets a new generation with no work, so whoever has yet to read this can start nothing there. */
export function markGoing(
  ports: Pick<Ports, "store" | "clock">,
  known: Ledger,
  discards: readonly TpuNode[] = [],
): Promise<Ledger> {
  return updatePlan(ports, known, (latest) => {
    const prefix = nodePrefix(latest.desired.config);
    const slices = { ...latest.slices };
    for (const { name, zone, id } of discards)
      slices[name.slice(prefix.length)] = { zone, ...slices[name.slice(prefix.length)], discards: id };
    if (latest.isGoing) return { ...latest, slices };
    const generation = latest.generation + 1;
    const hosts = [...Object.keys(latest.generations), ...Object.values(latest.placements).flatMap((at) => at.hosts)];
    const generations = Object.fromEntries(hosts.map((host) => [host, generation]));
    const attempts = Object.entries(latest.placements).map(([replica, { attempt }]) => [
      replica,
      { attempt: Math.max(attempt, latest.restarted[replica] ?? 0) },
    ]);
    const noWork = { placements: {}, lineUp: {}, trial: undefined, former: undefined, held: [] };
    return {
      ...latest,
      ...noWork,
      slices,
      past: { ...latest.past, ...Object.fromEntries(attempts) },
      isGoing: true,
      generation,
      generations,
    };
  });
}
