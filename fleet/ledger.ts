// The plan: what is wanted, and where each replica goes. It holds intent only, never health or a live address.
// The Store has the one that counts, and the stack's state has a copy.

import { createHmac } from "node:crypto";
import { z } from "zod";
import { authorsSchema } from "./authors.ts";
import { digest, isRecord, isSameJson } from "./collections.ts";
import type { Config } from "./config/schema.ts";
import { UserError } from "./errors.ts";
import { codeSchema, configWith, launchesSchema, withoutLaunches } from "./launches.ts";
import { memo } from "./memo.ts";
import { oldWorkSchema, runsSchema } from "./runs.ts";

export const ledgerVersion = 3;

export type Code = z.infer<typeof codeSchema>;

/** What keeps a sweep's points to the code of their launch. It holds no secret, and outlasts the fleet. */
export const sweepCodeSchema = z.object({
  /** By role id: the code, and a digest of the settings and the numbers of the points that a person has given it. */
  sweeps: z
    .record(z.string(), codeSchema.extend({ runId: z.string(), settings: z.string(), points: z.array(z.number()) }))
    .optional(),
  /** By point, the code that it alone has been given. */
  pointCode: z.record(z.string(), codeSchema).optional(),
});
export type SweepCode = z.infer<typeof sweepCodeSchema>;

/** The desired state: all that a person's `up` supplied. A repair runs on this, never on the files. Stored as a secret. */
export const desiredSchema = sweepCodeSchema.extend({
  /** The config as written, once it has passed its checks. */
  written: z.unknown(),
  /** They are no part of `written`, and are part of `config` and of the records by role id. */
  launches: launchesSchema.optional(),
  project: z.string(),
  privateKey: z.string(),
  /** By role id. */
  snapshots: z.record(z.string(), codeSchema.shape.snapshot),
  /** By role id, the commit that its `workdir` was at when the role was last edited. */
  commits: z.record(z.string(), z.string()).default({}),
  /** By role id, a digest of the files that its `setupInputs` name. */
  setupKeys: z.record(z.string(), z.string()).optional(),
  /** By `deployments.NAME`, `quota.NAME` or other top-level key, who last applied a change to it. */
  authors: authorsSchema.optional(),
  /** By role id, 0.1.0's snapshot, on which 0.2.0 has started jobs, and what today's packer first made of that folder. */
  repacked: z.record(z.string(), z.object({ from: z.string(), to: z.string().optional() })).optional(),
  /** By the name of each snapshot from 0.2.0 or before, its hash without the Pulumi project's files, or "" until that is read. */
  inherited: z.record(z.string(), z.string()).optional(),
  /** By pool, what has ever been declared of `tags`, `dataDisks` and `labels.KEY`. Only these are ever cleared. */
  managed: z.record(z.string(), z.array(z.string())).default({}),
  /** `written` may have values whose spelling 0.1.0 lost, such as 1.1 for 1.10. */
  lostSpellings: z.boolean().optional(),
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
  /** The numeric id of the node that its replicas may be running on. Nothing starts on a node until it is named here. */
  node: z.string().optional(),
  /** The id of a node that is to be deleted, and so is given no work. */
  deleting: z.string().optional(),
  /** A person's run of Pulumi means to do that itself: `alone`, or while the watchdog may be at it `too`. */
  runDeletes: z.enum(["alone", "too"]).optional(),
  /** The id of a node that a person has asked to have replaced. */
  toReplace: z.string().optional(),
  /** Not zero once the queue has been asked for it. */
  asked: z.number().optional(),
  /** The numeric id of a node that a config change has condemned. */
  replacing: z.string().optional(),
  /** The zone of a node or request that has yet to go, if its successor is meant for another. */
  leaving: z.string().optional(),
  /** It has no work, and is kept only until its results are safe. */
  unsaved: z.boolean().optional(),
  /** The id of a node that has had a role with `outputs`, and has not been heard to have stored them all. */
  mayHoldOutputs: z.string().optional(),
  /** The id of a node that a person has let go with `--discard-results`. */
  discards: z.string().optional(),
});
export type SliceEntry = z.infer<typeof sliceEntry>;

const placementSchema = z.object({
  hosts: z.array(z.string()),
  /** The least number that its next start here may have. */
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
const pendingStop = z.object({ replica: z.string(), node: z.string(), hosts: z.array(z.string()) });
export type PendingStop = z.infer<typeof pendingStop>;

/** A replica that was ended for good, and has given up its seat. `mark` is its role's `failureMark` then. */
const failureSchema = z.object({
  mark: z.string(),
  /** Its last. */
  attempt: z.number().optional(),
  exitCode: z.number().optional(),
  /** Of a launch, whose command may end before the watchdog has saved its history. */
  why: z.string().optional(),
  /** It did not fail itself: this replica, which it needs, did. */
  needs: z.string().optional(),
});
export type Failure = z.infer<typeof failureSchema>;

const entriesSchema = z.object({
  /** Tells this fleet from an earlier one in the same stack. */
  id: z.string(),
  /** Goes up with every write to the Store, and is 0 before the first. `updatePlan` raises it to the time. */
  serial: z.number().default(0),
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
  /** Points that are queued for the hosts of another. Each has the generation that those hosts take on with it. */
  lineUp: z.record(z.string(), placementSchema.extend({ generation: z.number().default(0) })).default({}),
  /** By host. It goes up whenever the host's work changes, and the runner refuses whoever comes with a lower one. */
  generations: z.record(z.string(), z.number()).default({}),
  /** The highest that has been given out. */
  generation: z.number().default(0),
  /** An edit that has yet to work on its canaries. `releaseAt`, and the runs' last `serial`, are from before the edit. */
  trial: z
    .object({
      roles: z.array(z.string()),
      canaries: z.array(z.string()),
      releaseAt: z.string().optional(),
      serial: z.number(),
    })
    .optional(),
  /** Running replicas that have not been given the last edit yet. */
  held: z.array(z.string()).default([]),
  /** Why the last edit failed its trial and was undone, and the hosts that have yet to get their old job back. */
  dropped: z.object({ why: z.string(), hosts: z.array(z.string()) }).optional(),
  /** The fleet is being taken down. */
  isGoing: z.boolean().optional(),
  /** The Store had lost the plan, so this is from an old copy, and no person has confirmed it since. */
  isRebuilt: z.boolean().optional(),
  failed: z.record(z.string(), failureSchema).default({}),
  /** Replicas that a person has stopped, and the ids of sweeps that were stopped whole. Only `restart` takes one out. */
  stopped: z.array(z.string()).default([]),
  /** Called `pendingStops` in a `Ledger`. */
  departures: z.array(pendingStop),
  runs: runsSchema.default({}),
  /** By replica, the id of the run in `runs` that has finished the work that the config has for it. */
  finished: z.record(z.string(), z.string()),
  /** By role id, in a fleet that an earlier release launched. */
  oldWork: z.record(z.string(), oldWorkSchema).default({}),
  /** The last attempt of each replica that has left its hosts. */
  past: z.record(z.string(), z.object({ attempt: z.number() })).default({}),
  /** By replica, an attempt that a person has started in place while no watchdog was there to count it. */
  restarted: z.record(z.string(), z.number()).default({}),
  /** By `buildKey`, the digest that a role's image tag named when it was first pulled. Empty if no registry would say. */
  builds: z.record(z.string(), z.string()).default({}),
  /** Where each finished replica that another role needs was listening. To forget that would restart the other. */
  lastEndpoints: z.record(z.string(), z.array(z.object({ address: z.string(), port: z.number() }))).default({}),
});
export type Ledger = Readonly<Omit<z.infer<typeof entriesSchema>, "departures">> & {
  readonly desired: Desired;
  /** What a failed `trial` goes back to. */
  readonly former?: Desired;
  readonly pendingStops: readonly PendingStop[];
  /** The secret that the plan is sealed with in the Store. */
  readonly key: string;
  /** The Store's stamp of the plan that this one was made from, and may replace. */
  readonly stamp?: string;
};

const storedSchema = z.object({
  version: z.number(),
  entries: z.string(),
  /** The desired state. This and the next two are kept secret. */
  order: z.string(),
  former: z.string().optional(),
  key: z.string().optional(),
});
export type StoredLedger = z.infer<typeof storedSchema>;

/** Made from a secret that every release has kept in the state, so an upgrade has no key to save first. */
const keyOf = (id: string, { privateKey }: Desired): string =>
  createHmac("sha256", privateKey).update(id).digest("hex");

export function newLedger(id: string, stack: string, owner: string, desired: Desired): Ledger {
  const entries = entriesSchema.parse({ id, stack, owner, slices: {}, placements: {}, departures: [], finished: {} });
  const { departures: pendingStops, ...rest } = entries;
  return { ...rest, pendingStops, desired, key: keyOf(id, desired) };
}

/** Wherever the fleet may have something, or may want it. */
export function zonesOf(config: Config, { slices, formerZones }: Ledger): string[] {
  const configured = Object.values(config.quota).flatMap((pool) => pool.zone);
  return [...new Set([...configured, ...Object.values(slices).map(({ zone }) => zone), ...formerZones])].sort();
}

const textOf = (desired: Desired): string => memo(desired, "text", () => JSON.stringify(desiredSchema.parse(desired)));

/** As JSON text, which Pulumi neither reorders nor inflates. */
export function storeLedger({ desired, former, key, pendingStops, ...entries }: Ledger): StoredLedger {
  return {
    version: ledgerVersion,
    entries: JSON.stringify(entriesSchema.parse({ ...entries, departures: pendingStops })),
    order: textOf(desired),
    former: former && textOf(former),
    key,
  };
}

/** What has been worked out for the desired state of a `known` plan is kept, if this one has the same. */
export function openLedger(stored: unknown, known?: Ledger): Ledger {
  if (isRecord(stored) && Number(stored.version) > ledgerVersion)
    throw new UserError(
      `This stack was written by a newer tpu-fleet (ledger format ${stored.version}). Upgrade this one.`,
    );
  const open = (text: string): Desired => {
    if (known && text === textOf(known.desired)) return known.desired;
    const desired = desiredSchema.parse(JSON.parse(text));
    return { ...desired, config: configWith(desired.written, desired.launches) };
  };
  const texts = storedSchema.parse(stored);
  const [desired, former] = [open(texts.order), texts.former ? open(texts.former) : undefined];
  const { departures: pendingStops, ...entries } = entriesSchema.parse(JSON.parse(texts.entries));
  return { ...entries, pendingStops, desired, former, key: texts.key ?? keyOf(entries.id, desired) };
}

export function isSamePlan(one: Ledger, other: Ledger): boolean {
  const essence = ({ desired, former, ...rest }: Ledger): unknown => [textOf(desired), former && textOf(former), rest];
  return isSameJson(essence(one), essence(other));
}

/** Changes with every edit, and not with a launch. The key salts it, since the config holds secrets. */
export function desiredDigest({ privateKey, written, snapshots, pointCode, launches }: Desired): string {
  return digest([privateKey, written, withoutLaunches(snapshots, launches), ...(pointCode ? [pointCode] : [])]);
}
