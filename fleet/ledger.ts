// What the last run decided. It lives in the stack's state, and holds intent only: never health or a live address.
import { z } from "zod";
import { authorsSchema } from "./authors.ts";
import { digest, isRecord } from "./collections.ts";
import { type Config, configSchema } from "./config/schema.ts";
import { UserError } from "./errors.ts";
import { rolesOf } from "./roles.ts";

const ledgerVersion = 2;

/** The desired state: all that a person's `up` supplied. A repair runs on this, never on the files. Stored as a secret. */
export const desiredSchema = z.object({
  /** The config as written, once it has passed its checks. */
  written: z.unknown(),
  project: z.string(),
  privateKey: z.string(),
  /** By role id. */
  snapshots: z.record(z.string(), z.object({ bucket: z.string(), object: z.string() })),
  /** By role id, the commit that its `workdir` was at when the role was last edited. */
  commits: z.record(z.string(), z.string()).default({}),
  /** By role id, a digest of the files that its `setupInputs` name. */
  setupKeys: z.record(z.string(), z.string()).optional(),
  /** By `deployments.NAME`, `quota.NAME` or other top-level key, who last applied a change to it. */
  authors: authorsSchema.optional(),
  /** By role id, those that have not been edited since 0.1.0. See old-rules.ts. */
  oldRules: z.record(z.string(), z.enum(["all", "files"])).default({}),
  /** By pool, what has ever been declared of `tags`, `dataDisks` and `labels.KEY`. Only these are ever cleared. */
  managed: z.record(z.string(), z.array(z.string())).default({}),
  /** The values in `written` that are still as 0.1.0 misread them. Absent if it wrote them all. */
  misread: z.array(z.string()).optional(),
  /** The id of the copy of the Pulumi program in the store, and the text of the stack's file. A repair runs those. */
  program: z
    .object({
      id: z.string(),
      stackFile: z.string(),
      /** By path, in base64, what the program needs and its copy may not hold. Absent if 0.2.0 stored the copy. */
      privateFiles: z.record(z.string(), z.string()).optional(),
    })
    .optional(),
  /** The config values that were marked secret. */
  secrets: z.array(z.string()),
  /** Secrets that have since been changed or removed, and are still masked. */
  formerSecrets: z.array(z.string()).optional(),
});
export type Desired = z.infer<typeof desiredSchema> & { readonly config: Config };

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
  /** It has no work, and is kept only until its results are safe. */
  unsaved: z.boolean().optional(),
});
export type SliceEntry = z.infer<typeof sliceEntry>;

export const placementSchema = z.object({
  hosts: z.array(z.string()),
  /** The attempt that `work` starts. Raising it starts the whole gang anew. */
  attempt: z.number(),
  /** The first of `ports` ports that no other replica has. */
  port: z.number(),
  ports: z.number(),
});
export type Placement = z.infer<typeof placementSchema>;

/**
 * Hosts of one slice that may still be running a replica that has left them. `node` is the numeric id of their node.
 * `*` stands for any replica, and an empty id for any node.
 */
const pendingStop = z.object({ replica: z.string(), node: z.string(), hosts: z.array(z.string()), epoch: z.number() });
export type PendingStop = z.infer<typeof pendingStop>;

/** A replica that was ended for good, and has given up its seat. `mark` is its role's `failureMark` then. */
export const failureSchema = z.object({
  mark: z.string(),
  /** Its last. */
  attempt: z.number().optional(),
  exitCode: z.number().optional(),
  /** It did not fail itself: this replica, which it needs, did. */
  needs: z.string().optional(),
});
export type Failure = z.infer<typeof failureSchema>;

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
  /** A person's run has announced that a replica which is given up on loses its slice under `idle: release`. */
  releasesFailed: z.boolean().optional(),
  placements: z.record(z.string(), placementSchema),
  /** Points that are staged on the hosts of another, to start when that has finished. */
  lineUp: z.record(z.string(), placementSchema).default({}),
  failed: z.record(z.string(), failureSchema).default({}),
  /** Called `pendingStops` in a `Ledger`. */
  departures: z.array(pendingStop),
  /** By replica, the `workMark` of what it has finished, if that is still its work. */
  finished: z.record(z.string(), z.string()),
  /** Of replicas that have left their hosts: the last attempt, and the last work finished if an edit has since set other. */
  past: z.record(z.string(), z.object({ attempt: z.number(), finished: z.string().optional() })).default({}),
  /** By `buildKey`, the digest that a role's image tag named when it was first pulled. Empty if no registry would say. */
  builds: z.record(z.string(), z.string()).default({}),
  /** Where each finished replica that another role needs was listening. To forget that would restart the other. */
  lastEndpoints: z.record(z.string(), z.array(z.object({ address: z.string(), port: z.number() }))).default({}),
});
export type Ledger = Omit<z.infer<typeof entriesSchema>, "departures"> & {
  readonly desired: Desired;
  readonly pendingStops: readonly PendingStop[];
};

interface StoredLedger {
  readonly version: number;
  readonly entries: string;
  /** The desired state, to be kept secret. */
  readonly order: string;
}

export function newLedger(id: string, stack: string, owner: string, desired: Desired): Ledger {
  const empty = { slices: {}, formerZones: [], placements: {}, finished: {}, past: {}, builds: {}, lastEndpoints: {} };
  return { id, stack, owner, ...empty, lineUp: {}, failed: {}, desired, pendingStops: [] };
}

/** Wherever the fleet may have something, or may want it. */
export function zonesOf(config: Config, { slices, formerZones }: Ledger): string[] {
  const configured = Object.values(config.quota).flatMap((pool) => pool.zone);
  return [...new Set([...configured, ...Object.values(slices).map(({ zone }) => zone), ...formerZones])].sort();
}

/** As JSON text, which Pulumi neither reorders nor inflates. */
export function storeLedger({ desired, pendingStops, ...entries }: Ledger): StoredLedger {
  return {
    version: ledgerVersion,
    entries: JSON.stringify(entriesSchema.parse({ ...entries, departures: pendingStops })),
    order: JSON.stringify(desiredSchema.parse(desired)),
  };
}

export function openLedger(stored: unknown): Ledger {
  if (isRecord(stored) && Number(stored.version) > ledgerVersion)
    throw new UserError(
      `This stack was written by a newer tpu-fleet (ledger format ${stored.version}). Upgrade this one.`,
    );
  const texts = z.object({ version: z.number(), entries: z.string(), order: z.string() }).parse(stored);
  const desired = desiredSchema.parse(JSON.parse(texts.order));
  const { departures: pendingStops, ...entries } = entriesSchema.parse(JSON.parse(texts.entries));
  const ledger = { ...entries, pendingStops, desired: { ...desired, config: configSchema.parse(desired.written) } };
  return texts.version === 1 ? fromVersion1(ledger) : ledger;
}

function fromVersion1({ desired, finished, ...entries }: Ledger): Ledger {
  const oldRules = Object.fromEntries(rolesOf(desired.config).map(({ id }) => [id, "all" as const]));
  const marks = Object.entries(finished).map(([replica, work]) => [replica, workMark(work, desired)]);
  return { ...entries, finished: Object.fromEntries(marks), desired: { ...desired, oldRules } };
}

/** A role's `workOf` as it may be stored in plain text. Without the key, a short secret in `env` could be guessed from it. */
export const workMark = (work: string, { privateKey }: Desired): string => digest([privateKey, work]);

/** Changes with every edit. The key salts it, since the config holds secrets. */
export function desiredDigest({ privateKey, written, snapshots }: Desired): string {
  return digest([privateKey, written, snapshots]);
}
