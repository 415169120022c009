// What the watchdog must remember across its own crashes.
import { z } from "zod";
import { isRecord } from "../fleet/collections.ts";
import { phases } from "../fleet/events.ts";
import { shortageSchema } from "../fleet/shortage.ts";

/** Tries at one thing, for its back-off. A new `key` is a new thing. */
const tries = z.object({ key: z.string(), count: z.number(), at: z.number(), error: z.string().optional() });
export type Tries = z.infer<typeof tries>;

/** One time that a gang went down. */
const outage = z.object({
  /** Node, spec and attempt. */
  key: z.string(),
  kind: z.enum(["crashed", "hung", "interrupted", "unset"]),
  why: z.string(),
  at: z.number(),
  /** Chosen once every host has confirmed the stop. */
  step: z.enum(["restart", "set-up", "replace", "give-up"]).optional(),
  dueAt: z.number(),
});
export type Outage = z.infer<typeof outage>;

const replicaHistory = z.object({
  /** A digest of the role's settings. The counts start again when a person changes them. */
  launch: z.string(),
  /** The highest attempt seen. */
  attempt: z.number().default(0),
  /** The counts since its last healthy spell. */
  failures: z.number().default(0),
  interruptions: z.number().default(0),
  replacements: z.number().default(0),
  /** Times in a row that it asked for a restart as soon as it had started. */
  quickExits: z.number().optional(),
  /** Its failures on its latest node, and when the last of them was judged. */
  here: z
    .object({
      node: z.string(),
      failures: z.number(),
      longestRunMs: z.number(),
      at: z.number(),
      deviceErrors: z.number().optional(),
    })
    .optional(),
  outage: outage.optional(),
  /** Its stop or start has failed every time since then. A start that reaches only some hosts begins a new outage. */
  setback: z.object({ since: z.number(), error: z.string() }).optional(),
  /** Since when only some of its hosts have reported its latest attempt, with no start of ours under way. */
  unevenSince: z.number().optional(),
  down: z.object({ since: z.number(), cause: z.string() }).optional(),
  /** The work that it finished, until the ledger has that. */
  finished: z.string().optional(),
});
export type ReplicaHistory = z.infer<typeof replicaHistory>;

/** A silent host's pulse. It has had that value `since` then, and `beat` says that it was seen to change to it. */
const pulse = z.object({
  value: z.string().optional(),
  since: z.number(),
  readAt: z.number(),
  beat: z.boolean(),
  error: z.string().optional(),
});

const sliceHistory = z.object({
  /** Its node's id when last seen. */
  node: z.string().optional(),
  /** That node was seen to be dead, so nothing runs on it while it is being deleted. */
  dead: z.boolean().optional(),
  inMaintenance: z.boolean().optional(),
  /** That node was lost while Google still called it READY. */
  unhealthy: z.boolean().optional(),
  /** By host. */
  pulses: z.record(z.string(), pulse).optional(),
  /** When a brake last let go of it, or null while one holds. */
  releasedAt: z.number().nullish(),
  /** We asked for that node's deletion. */
  deleted: z.boolean().optional(),
  /** That node is being created, and has never been READY. */
  coming: z.object({ zone: z.string(), since: z.number() }).optional(),
  /** Its hosts have not all answered since it was created or maintained. */
  booting: z.boolean().optional(),
  readySince: z.number().optional(),
  /** When it last stopped being READY. */
  lostAt: z.number().optional(),
  /** When its jobs were first asked to stop, at the grant's end. */
  savingSince: z.number().optional(),
  deletingSince: z.number().optional(),
  /** Nodes deleted for silence since its last healthy spell. */
  silentNodes: z.number().default(0),
  deletes: tries.optional(),
  repairs: tries.extend({ tookMs: z.number().optional() }).optional(),
  phase: z.object({ phase: z.enum(phases), zone: z.string(), chips: z.number(), usefulChips: z.number() }).optional(),
});
export type SliceHistory = z.infer<typeof sliceHistory>;

export const historySchema = z.object({
  version: z.literal(1),
  /** The id of the ledger that this belongs to. */
  fleet: z.string(),
  slices: z.record(z.string(), sliceHistory).default({}),
  replicas: z.record(z.string(), replicaHistory).default({}),
  shortages: z.record(z.string(), shortageSchema).default({}),
  /** Open incidents, so that each is announced once. */
  incidents: z.record(z.string(), z.object({ kind: z.string(), since: z.number() })).default({}),
  /** When each create of the last minute was asked for. */
  creates: z.array(z.number()).default([]),
  /** Since when the cloud could be read. Silence counts from here at the earliest. */
  trustedSince: z.number().optional(),
  deletedAt: z.number().default(0),
  /** Pulumi runs that failed as a whole, in a row. */
  runs: tries.optional(),
});
export type History = z.infer<typeof historySchema>;

export const newHistory = (fleet: string): History => historySchema.parse({ version: 1, fleet });
/** As `structuredClone`, which takes several times as long. */
export function copyOf<T>(value: T): T {
  if (Array.isArray(value)) return value.map(copyOf) as T;
  if (!isRecord(value)) return value;
  const copy: Record<string, unknown> = {};
  for (const key in value) copy[key] = copyOf(value[key]);
  return copy as T;
}

export const newSliceHistory = (): SliceHistory => sliceHistory.parse({});
export const newReplicaHistory = (launch: string, attempt = 0): ReplicaHistory =>
  replicaHistory.parse({ launch, attempt });
