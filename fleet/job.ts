import { z } from "zod";

export type Env = Readonly<Record<string, string>>;

/** A packed `workdir` in Cloud Storage: a gzipped tar, named by the hash of its files. */
export interface Snapshot {
  readonly bucket: string;
  readonly object: string;
}

export type Mount = { readonly path: string } & (
  | { readonly bucket: string; readonly folder: string }
  | { readonly disk: string; readonly device: string; readonly readOnly?: boolean }
);

/** How long `ready` may take, unless the role says otherwise. */
export const usualReadyMs = 600_000;

/** One replica's part on one host. */
export interface JobSpec {
  /** The replica: `deployment/role/index`, each part made of letters, digits, `_` and `-`. */
  readonly replica: string;
  /** Covers every field that needs a restart to take effect: not `onError`, `ready`, `readyMs`, `onNotice`, `stopGraceMs` or its results. */
  readonly hash: string;
  readonly command?: string;
  /** The command runs in the strict shell. A framework's launcher does not, and starts the user's command in it. */
  readonly strict: boolean;
  readonly image?: string;
  /** The digest to run, whatever the image's tag has come to name. */
  readonly build?: string;
  readonly dockerArgs: readonly string[];
  readonly privileged: boolean;
  readonly workdir?: Snapshot;
  readonly mounts?: readonly Mount[];
  readonly setup?: string;
  /** Stands for the `workdir` in telling whether `setup` must run again. */
  readonly setupKey?: string;
  /** A sweep's point, in words for its log. It runs in a folder of its own even with no `workdir`. */
  readonly point?: string;
  /** False for a helper, which neither waits for the chips nor clears their lock. */
  readonly usesChips: boolean;
  /** The runner adds `FLEET_ATTEMPT` and `FLEET_HEARTBEAT`. */
  readonly env: Env;
  /** Masked in the log, and never expanded. */
  readonly secrets: readonly string[];
  /** The `tokenOf` its run, so that a host can tell what has finished even when the ledger cannot. */
  readonly work?: string;
  /** For the record of each attempt: what runs, and which of the gang's hosts this is, such as `0of4`. */
  readonly about?: object;
  readonly share?: string;
  /** `BUCKET/FOLDER`, where the host sends the job's logs and outputs. */
  readonly results?: string;
  /** Globs in the job's folder. */
  readonly outputs?: readonly string[];
  /** A pattern that matches nothing is not reported. */
  readonly outputsMayBeMissing?: boolean;
  /** Folders in the job's folder, which are saved under `results` while it runs and put back on its next host. */
  readonly sync?: readonly string[];
  /** One entry for each process to start, holding what it sees on top of `env`. Never empty. */
  readonly processes: readonly Env[];
  readonly onError?: string;
  readonly ready?: string;
  readonly readyMs?: number;
  readonly onNotice: "signal" | "ignore";
  readonly stopGraceMs: number;
}

export type RegistryLogin = { readonly registry: string } & (
  | { readonly by: "service-account" }
  | { readonly by: "key"; readonly key: string }
  | { readonly by: "stored-key"; readonly bucket: string; readonly object: string }
  | { readonly by: "password"; readonly user: string; readonly password: string }
);

/** All that `init` needs to make one host ready for its jobs. */
export interface HostSetup {
  readonly host: string;
  /** The node's numeric id. */
  readonly node: string;
  /** The host refuses any `init`, start or retirement from a lower one than it has seen. */
  readonly generation: number;
  readonly logins: readonly RegistryLogin[];
  readonly jobs: readonly JobSpec[];
  /** Replicas to leave exactly as they are, because their spec cannot be worked out yet. */
  readonly keep: readonly string[];
  /** These jobs were here until an edit failed. A `setup` that cannot run twice must not keep them from coming back. */
  readonly puttingBack?: boolean;
}

const jobRecordSchema = z.object({
  version: z.literal(1),
  replica: z.string(),
  hash: z.string(),
  /** From 1; 0 until this spec's first start. */
  attempt: z.number().int(),
  /** `ended` means that the whole process tree is gone. `lost` means that it died with no exit recorded. */
  state: z.enum(["staged", "running", "ended", "lost"]),
  bootId: z.string(),
  pid: z.number().int().nullable(),
  /** Times are milliseconds since 1970 on the host's clock. */
  startedAt: z.number().nullable(),
  /** When its first process failed, or its last one ended. */
  endedAt: z.number().nullable(),
  exitCode: z.number().int().nullable(),
  /** We asked it to stop while it was still running. */
  stopped: z.boolean(),
  /** When a preemption or maintenance notice signalled this attempt. With `onNotice: ignore`, none does. */
  noticeAt: z.number().nullable(),
  /** When this attempt last touched `$FLEET_HEARTBEAT`. */
  heartbeatAt: z.number().nullable(),
  /** When one of its processes exited 0 while others ran on. */
  firstEndedAt: z.number().nullish(),
  /** No restart would cure it: its command left the work in the background, or it is a point that cannot be set up. */
  detached: z.boolean().nullish(),
  /** What the host can tell of why it failed. */
  cause: z.string().optional(),
  /** The first exception that one of its processes has raised and not got over, though it may not have exited. */
  raised: z.object({ at: z.number(), line: z.string(), traced: z.number().optional() }).optional(),
  /** This attempt has a `ready` command that has not succeeded yet. */
  unready: z.boolean().optional(),
  /** Of a job that is only staged: the last attempt that its run has had on this host, under another spec. */
  earlier: z.number().optional(),
  /** As in its spec, and the first of its ports. */
  work: z.string().optional(),
  port: z.number().nullish(),
});
export type JobRecord = z.infer<typeof jobRecordSchema>;

/** Whether this host's part ran to its end by itself. */
export function hasFinished({ state, exitCode, stopped, noticeAt }: Omit<JobRecord, "heartbeatAt">): boolean {
  return state !== "running" && exitCode === 0 && !stopped && noticeAt === null;
}

/** What a host is busy with, apart from its jobs. One that is pulling or in `setup` also lists its `init`. */
const taskSchema = z.object({
  step: z.enum(["init", "pulling", "setup", "ready"]).catch("init"),
  since: z.number(),
  replica: z.string(),
  /** The last that its `setup` printed. */
  line: z.string(),
});
export type HostTask = z.infer<typeof taskSchema>;

const unsavedSchema = z.object({
  replica: z.string(),
  run: z.string().optional(),
  /** A log has not been sent. */
  needsCopy: z.boolean(),
  /** `partly` means that all have been stored that can be. */
  outputs: z.enum(["none", "unsent", "partly"]).default("unsent"),
});
export type Unsaved = z.infer<typeof unsavedSchema>;

const fromBase64 = (text: string): string => Buffer.from(text, "base64").toString().trim();

export const hostReportSchema = z.object({
  /** The name and node id that the last `init` gave it; empty before the first. */
  host: z.string(),
  node: z.string(),
  bootId: z.string(),
  now: z.number(),
  diskPercent: z.number(),
  /** The highest generation that it has been given. Absent if its runner is from before generations. */
  generation: z.number().optional(),
  /** The generation of the last `init` that has succeeded since it booted. */
  prepared: z.number().nullish(),
  /** The `init` of its `generation` has failed `count` times, last at `at`, and has not succeeded since. */
  failure: z.object({ count: z.number(), at: z.number(), message: z.base64().transform(fromBase64) }).optional(),
  /** A job has ended on a notice, and Google still says that it is taking this host back. */
  preempted: z.boolean().optional(),
  jobs: z.array(jobRecordSchema),
  /** The last records of jobs that had exited 0 when they were taken off this host. */
  retired: z.array(jobRecordSchema.omit({ heartbeatAt: true })).optional(),
  tasks: z.array(taskSchema).optional(),
  /** Runs that have left results here which are not all safe yet. */
  unsaved: z.array(unsavedSchema).optional(),
  /** Patterns in `outputs` that matched nothing here at a finish. That run had so many `hosts`. */
  unmatched: z
    .array(z.object({ replica: z.string(), hosts: z.number(), at: z.number(), patterns: z.array(z.string()) }))
    .optional(),
  /** Why some of a replica's `sync` folders are not being saved. */
  unsynced: z.array(z.object({ replica: z.string(), why: z.string() })).optional(),
});
export type HostReport = z.infer<typeof hostReportSchema>;
