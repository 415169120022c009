// What the last run decided. It lives in the stack's state, and holds intent only: never health or a live address.
import { z } from "zod";
import { digest, isRecord } from "./collections.ts";
import { type Config, configSchema } from "./config/schema.ts";
import { UserError } from "./errors.ts";

const ledgerVersion = 1;

/** Everything that a person's `pulumi up` supplied. A repair runs on this, never on the files. It is stored as a secret. */
const orderSchema = z.object({
  /** The config as written, once it has passed its checks. */
  written: z.unknown(),
  project: z.string(),
  privateKey: z.string(),
  /** By role id. */
  snapshots: z.record(z.string(), z.object({ bucket: z.string(), object: z.string() })),
  /** By pool, what has ever been declared of `tags`, `dataDisks` and `labels.KEY`. Only these are ever cleared. */
  managed: z.record(z.string(), z.array(z.string())).default({}),
  /** The config values that were marked secret. */
  secrets: z.array(z.string()),
});
export type Order = z.infer<typeof orderSchema> & { readonly config: Config };

const sliceEntry = z.object({
  zone: z.string(),
  /** Goes up whenever its hosts must be set up again. */
  epoch: z.number(),
  /** A digest of what its hosts are to run. */
  duty: z.string(),
  /** How many times the queue has been asked for it. */
  asked: z.number().optional(),
  /** The numeric id of a node that a config change has condemned. */
  replacing: z.string().optional(),
  /** The zone of a node or request that has yet to go, if its successor is meant for another. */
  leaving: z.string().optional(),
});
export type SliceEntry = z.infer<typeof sliceEntry>;

const placement = z.object({
  hosts: z.array(z.string()),
  /** The attempt that `work` starts. Raising it starts the whole gang anew. */
  attempt: z.number(),
  /** The first of `ports` ports that no other replica has. */
  port: z.number(),
  ports: z.number(),
});
export type Placement = z.infer<typeof placement>;

/** Hosts, of the node with that numeric id, that may still be running a replica that has left them. `*` stands for any replica, and an empty id for any node. */
const departure = z.object({ replica: z.string(), node: z.string(), hosts: z.array(z.string()), epoch: z.number() });
export type Departure = z.infer<typeof departure>;

const entriesSchema = z.object({
  /** Tells this fleet from an earlier one in the same stack. */
  id: z.string(),
  stack: z.string(),
  /** The value of our label on its nodes. */
  owner: z.string(),
  slices: z.record(z.string(), sliceEntry),
  /** Zones that no slice is meant for any more, and in which something with our label is still to be deleted. */
  formerZones: z.array(z.string()).default([]),
  /** `limits.expires`, if a person's run has announced that the fleet is released then. */
  releaseAt: z.string().optional(),
  placements: z.record(z.string(), placement),
  departures: z.array(departure),
  /** By replica, the work that it finished. */
  finished: z.record(z.string(), z.string()),
  /** Where each finished replica that another role needs was listening. To forget that would restart the other. */
  lastEndpoints: z.record(z.string(), z.array(z.object({ address: z.string(), port: z.number() }))).default({}),
});
export type Ledger = z.infer<typeof entriesSchema> & { readonly order: Order };

interface StoredLedger {
  readonly version: number;
  readonly entries: string;
  /** To be kept secret. */
  readonly order: string;
}

export function newLedger(id: string, stack: string, owner: string, order: Order): Ledger {
  const empty = { slices: {}, formerZones: [], placements: {}, departures: [], finished: {}, lastEndpoints: {} };
  return { id, stack, owner, order, ...empty };
}

/** Wherever the fleet may have something, or may want it. */
export function zonesOf(config: Config, { slices, formerZones }: Ledger): string[] {
  const configured = Object.values(config.quota).flatMap((pool) => pool.zone);
  return [...new Set([...configured, ...Object.values(slices).map(({ zone }) => zone), ...formerZones])].sort();
}

/** As JSON text, which Pulumi neither reorders nor inflates. */
export function storeLedger({ order, ...entries }: Ledger): StoredLedger {
  return {
    version: ledgerVersion,
    entries: JSON.stringify(entriesSchema.parse(entries)),
    order: JSON.stringify(orderSchema.parse(order)),
  };
}

export function openLedger(stored: unknown): Ledger {
  if (isRecord(stored) && Number(stored.version) > ledgerVersion)
    throw new UserError(
      `This stack was written by a newer tpu-fleet (ledger format ${stored.version}). Upgrade this one.`,
    );
  const texts = z.object({ entries: z.string(), order: z.string() }).parse(stored);
  const order = orderSchema.parse(JSON.parse(texts.order));
  const entries = entriesSchema.parse(JSON.parse(texts.entries));
  return { ...entries, order: { ...order, config: configSchema.parse(order.written) } };
}

/** Changes when a person gives a new order. The key salts it, since the config holds secrets. */
export function orderDigest({ privateKey, written, snapshots }: Order): string {
  return digest([privateKey, written, snapshots]);
}
