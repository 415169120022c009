// What the watchdog must remember across its own crashes. Each of its reducers owns one part.
import { z } from "zod";
import { phases } from "./events.ts";
import { shortageSchema } from "./shortage.ts";

/** Tries at one thing, for its back-off. A new `key` is a new thing. */
const tries = z.object({ key: z.string(), count: z.number(), at: z.number(), error: z.string().optional() });
export type Tries = z.infer<typeof tries>;

/** One time that a gang went down. */
const outage = z.object({
  /** Node, spec and attempt. */
  key: z.string(),
  kind: z.enum(["crashed", "hung", "interrupted", "unset", "timed-out"]),
  why: z.string(),
  at: z.number(),
  /** The slice on which it failed first, and the exit code of a crash. */
  slice: z.string().optional(),
  exitCode: z.number().optional(),
  /** What the first rank to fail had raised. */
  error: z.string().optional(),
  /** Chosen once every host has confirmed the stop. 0.2.0 also had "set-up". */
  step: z.enum(["restart", "replace", "give-up"]).catch("restart").optional(),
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
  /** Failures that each came after a healthy spell, since it last ran for hours. */
  relapses: z.number().optional(),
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
  /** Counted failures that the loss of one of those slices would still account for. */
  doubts: z
    .array(z.object({ at: z.number(), slices: z.array(z.string()), isRelapse: z.boolean().optional() }))
    .optional(),
  /** The last attempt whose failure was taken back. */
  excused: z.number().optional(),
  /** Its stop or start has failed every time since then. A start that reaches only some hosts begins a new outage. */
  setback: z.object({ since: z.number(), error: z.string() }).optional(),
  /** Since when only some of its hosts have reported its latest attempt, with no start of ours under way. */
  unevenSince: z.number().optional(),
  down: z.object({ since: z.number(), cause: z.string() }).optional(),
  /** Its time in earlier attempts, and in its latest: `since` when that has run, or else for how long it did. */
  run: z
    .object({ attempt: z.number(), earlierMs: z.number(), since: z.number().optional(), lastMs: z.number().optional() })
    .optional(),
  /** When it was last told to stop on the slices that it has left. */
  survivorsStoppedAt: z.number().optional(),
  /** Of its last failure: the error that came first, or else the last line that it printed. */
  lastError: z.string().optional(),
  /** Its first attempt with these settings failed at once, as a typo does. */
  falseStart: z.object({ attempt: z.number(), exitCode: z.number(), why: z.string() }).optional(),
  /** The `tokenOf` the run that it has finished. */
  finished: z.string().optional(),
});
export type ReplicaHistory = z.infer<typeof replicaHistory>;

export const runTimeOf = ({ run }: ReplicaHistory, now: number): number =>
  (run?.earlierMs ?? 0) + (run?.since === undefined ? (run?.lastMs ?? 0) : now - run.since);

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
  /** That node was lost while Google still called it up. */
  unhealthy: z.boolean().optional(),
  /** What became of its last node, until another is up. */
  fate: z.enum(["preempted", "vanished", "let-go"]).optional(),
  /** By host. */
  pulses: z.record(z.string(), pulse).optional(),
  /** When `maxSick` or another doubt last stopped holding its replacement back, or null while one does. */
  releasedAt: z.number().nullish(),
  /** That node is being created, and has never been up. */
  coming: z.object({ zone: z.string(), since: z.number() }).optional(),
  /** Its hosts have not all answered since it was created or maintained. */
  booting: z.boolean().optional(),
  readySince: z.number().optional(),
  /** When it last stopped being up. */
  lostAt: z.number().optional(),
  /** When its jobs were first asked to stop, at the end of the grant or of its run. */
  savingSince: z.number().optional(),
  deletingSince: z.number().optional(),
  /** Whether its hosts had results that were not safe, when they were last heard. */
  unsaved: z.boolean().optional(),
  /** Saves of its results that have failed in a row. */
  saves: tries.optional(),
});
export type SliceHistory = z.infer<typeof sliceHistory>;

const sliceRepairs = z.object({
  /** Nodes deleted for silence since its last healthy spell. */
  silentNodes: z.number().default(0),
  deletes: tries.optional(),
  repairs: tries.extend({ tookMs: z.number().optional() }).optional(),
});
export type SliceRepairs = z.infer<typeof sliceRepairs>;

const loggedPhase = z.object({ phase: z.enum(phases), zone: z.string(), chips: z.number(), usefulChips: z.number() });

const fleetRepairs = z.object({
  shortages: z.record(z.string(), shortageSchema).default({}),
  /** When each create of the last minute was asked for. */
  creates: z.array(z.number()).default([]),
  deletedAt: z.number().default(0),
  /** When the last run that had to be ended began. */
  abortedRun: z.number().optional(),
  /** Pulumi runs that failed as a whole, in a row. */
  runs: tries.optional(),
  /** The last write of the plan, and how many have failed in a row. */
  writes: tries.optional(),
});

const storedSchema = fleetRepairs.extend({
  version: z.literal(1),
  fleet: z.string(),
  slices: z
    .record(z.string(), sliceHistory.extend({ ...sliceRepairs.shape, phase: loggedPhase.optional() }))
    .default({}),
  replicas: z.record(z.string(), replicaHistory).default({}),
  /** `openedAt` is when it became of that kind, and `toldAt` when the webhook was told. */
  incidents: z
    .record(
      z.string(),
      z.object({ kind: z.string(), since: z.number(), openedAt: z.number().optional(), toldAt: z.number().optional() }),
    )
    .default({}),
  /** By replica, since when it has had a slice up and not run, with no other incident to account for that. */
  idle: z.record(z.string(), z.number()).default({}),
  trustedSince: z.number().optional(),
  starts: z.record(z.string(), tries).default({}),
});
type Stored = z.infer<typeof storedSchema>;

export interface History {
  /** The id of the ledger that this belongs to. */
  readonly fleet: string;
  readonly slices: {
    byName: Record<string, SliceHistory>;
    /** Since when the cloud could be read. Silence counts from here at the earliest. */
    trustedSince?: number;
  };
  /** By replica. */
  readonly jobs: Record<string, ReplicaHistory>;
  readonly repairs: z.infer<typeof fleetRepairs> & { bySlice: Record<string, SliceRepairs> };
  /** By host, replica or role, the last step that was taken toward a start, and how often that has failed. */
  readonly starts: Stored["starts"];
  /** What the event log has been told, so that nothing is said twice. */
  readonly announced: Pick<Stored, "incidents" | "idle"> & { phases: Record<string, z.infer<typeof loggedPhase>> };
}

/** The stored form has all that is known of a slice in one entry. */
export function openHistory(stored: unknown): History {
  const {
    version: _,
    fleet,
    slices,
    replicas,
    incidents,
    idle,
    trustedSince,
    starts,
    ...repairs
  } = storedSchema.parse(stored);
  const history: History = {
    fleet,
    slices: { byName: {}, trustedSince },
    jobs: replicas,
    starts,
    repairs: { ...repairs, bySlice: {} },
    announced: { incidents, idle, phases: {} },
  };
  for (const [name, entry] of Object.entries(slices)) {
    history.slices.byName[name] = sliceHistory.parse(entry);
    history.repairs.bySlice[name] = sliceRepairs.parse(entry);
    if (entry.phase) history.announced.phases[name] = entry.phase;
  }
  return history;
}

export function storeHistory({ fleet, slices, jobs, starts, announced, ...history }: History): object {
  const { bySlice, ...repairs } = history.repairs;
  const entries = Object.entries(slices.byName).map(([name, entry]) => [
    name,
    { ...entry, ...bySlice[name], phase: announced.phases[name] },
  ]);
  const rest = { incidents: announced.incidents, idle: announced.idle, trustedSince: slices.trustedSince };
  return { version: 1, fleet, slices: Object.fromEntries(entries), replicas: jobs, starts, ...repairs, ...rest };
}

export const newHistory = (fleet: string): History => openHistory({ version: 1, fleet });

/** A new fleet in the same stack starts afresh. */
export const historyOf = (fleet: string, saved: History): History =>
  saved.fleet === fleet ? saved : newHistory(fleet);

export const newReplicaHistory = (launch: string, attempt = 0): ReplicaHistory =>
  replicaHistory.parse({ launch, attempt });
