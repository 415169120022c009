// All that the program, the watchdog and the commands know of the world outside. The adapters in cloud/ and stack/
// give these for real, and the simulation gives them from a model.
import type { Api } from "../fleet/accelerators.ts";
import type { Applied } from "../fleet/applied.ts";
import type { Located, QueuedRequest, TpuNode } from "../fleet/cloud.ts";
import type { Config } from "../fleet/config/schema.ts";
import type { HostStatus, Statuses, Target } from "../fleet/host-status.ts";
import type { HostSetup, JobSpec } from "../fleet/job.ts";
import type { Desired, Ledger } from "../fleet/ledger.ts";
import type { JobAttempt } from "../fleet/next-step.ts";
import type { Published } from "../fleet/published.ts";
import type { Reason } from "../fleet/shortage.ts";
import type { RepairRun, RunResult } from "./run.ts";

export interface Clock {
  now(): number;
  /** Ends early, and without an error, on `signal`. */
  sleep(ms: number, signal?: AbortSignal): Promise<void>;
  /** When this machine last woke from a suspension, during which no host could have been heard. */
  readonly wokeAt: number;
}

export interface Operation {
  /** Resolves to whether it ended in time, and rejects if it failed. */
  end(withinMs: number): Promise<boolean>;
}

export interface FailedCreate extends Located {
  readonly at: number;
  readonly reason: Reason;
}

/** The cloud's TPUs. A call that fails throws an `ApiError`; undefined means that Google says there is no such thing. */
export interface Slices {
  readonly project: string;
  /** The time by Google's clock, at its last answer. */
  readonly answeredAt: number | undefined;
  /** Tells it the fleet's pools, where it matters which API each one has. */
  serve?(config: Config, ledger: Ledger): void;
  /** Each list is of one zone in one API, so that an API which cannot be read hides nothing of the other's. */
  listNodes(zone: string, api?: Api): Promise<TpuNode[]>;
  listRequests(zone: string): Promise<QueuedRequest[]>;
  listFailedCreates(zone: string, api?: Api): Promise<FailedCreate[]>;
  /** The nodes that someone has asked to have deleted, and that are not gone yet. */
  listDeletes(zone: string, api?: Api): Promise<Located[]>;
  getNode(at: Located): Promise<TpuNode | undefined>;
  getRequest(at: Located): Promise<QueuedRequest | undefined>;
  deleteNode(at: Located): Promise<Operation>;
  /** With `force`, the request's node goes too. */
  deleteRequest(at: Located, force: boolean): Promise<Operation>;
  patchNode(at: Located, fields: Pick<TpuNode, "labels" | "metadata">): Promise<void>;
  /** By worker. An entry is undefined if that worker has never published one. */
  pulses(node: TpuNode): Promise<(string | undefined)[]>;
}

/** The runner's calls; host/protocol.ts says what each does. One that does not get through throws an `SshError`. */
export interface Hosts {
  /** Logs in as this says from now on. */
  signIn(desired: Desired, state: FleetState): void;
  /** Listens to exactly these hosts, and calls back when one has news. */
  follow(targets: readonly Target[], onNews: (status: HostStatus) => void): void;
  /** What the followed hosts last said. */
  statuses(): Statuses;
  /** Asks each once. One that takes `marginMs` longer than its neighbours is silent. */
  ask(targets: readonly Target[], marginMs: number): Promise<Statuses>;
  /** Gives it today's runner, unless this process has done so and the host still has that. */
  installRunner(target: Target): Promise<void>;
  /** Rejects if it fails within `waitMs`. After that the host goes on alone, and its reports say how that ends. */
  init(target: Target, setup: HostSetup, waitMs: number): Promise<void>;
  /** The image build that this job is staged with there, and the one that its tag names now. */
  builds(
    target: Target,
    job: JobSpec,
    logins: HostSetup["logins"],
    patienceMs: number,
  ): Promise<{ staged?: string; latest?: string }>;
  start(target: Target, job: JobAttempt, generation: number): Promise<void>;
  stop(target: Target, job: JobAttempt): Promise<void>;
  retire(target: Target, replica: string, generation: number): Promise<void>;
  evidence(target: Target, replica: string): Promise<{ onError: string; log: string }>;
  /** Makes the replica's logs there safe, in the bucket or else in the store, and perhaps its outputs. */
  save(target: Target, replica: string, withOutputs: boolean): Promise<void>;
  setOutputs(target: Target, role: string, patterns: readonly string[]): Promise<void>;
  /** The names of the records of attempts that hosts have saved, for the replicas whose names start so. */
  listRecords(replicaPrefix: string): Promise<string[]>;
  close(): void;
}

export interface StoredFile {
  readonly name: string;
  readonly size: number;
  /** Changes with every write. */
  readonly stamp: string;
  readonly writtenAt: number;
}

/** Files of ours, by relative path. A write is whole or is not made. */
export interface Store {
  /** For messages. */
  readonly location: string;
  /** Whether others who can read the stack can read this. */
  readonly isShared: boolean;
  /** The least time between two writes of one name. */
  readonly writeGapMs: number;
  /** Its age is by the store's own clock, so it does not matter whose is right. */
  get(name: string): Promise<{ text: string; stamp: string; ageMs: number } | undefined>;
  put(name: string, text: string): Promise<void>;
  /** Returns the new stamp, or undefined if the file's is not `stamp`. With no `stamp`, there must be no such file. */
  putIfUnchanged(name: string, text: string, stamp: string | undefined): Promise<string | undefined>;
  /** Those whose name starts so, in order. */
  list(prefix: string): Promise<StoredFile[]>;
  remove(name: string): Promise<void>;
}

/** What the fleet needs to know of Pulumi's state. */
export interface FleetState extends Applied {
  /** The stack's name now. The plan has the one that the fleet was launched under. */
  readonly stack?: string;
  /** Its copy of the plan, or the Store's plan if that has been read. Absent if the stack has no fleet. */
  readonly ledger?: Ledger;
  /** An earlier release wrote that copy, and would still act on it. So the plan must not change until a run has. */
  readonly needsMigrating: boolean;
  /** Those that the Commands were last given, by node id and host. */
  readonly hostKeys: ReadonlyMap<string, string>;
  /** What the program's other resources were told of the fleet by the last `up`. */
  readonly published: readonly Published[];
}

/** Pulumi, on one stack. */
export interface Engine {
  /** Changes whenever the state does, and costs far less to read. */
  stamp(): Promise<string>;
  readState(): Promise<FleetState>;
  /** Who is running Pulumi on the stack, if anyone. */
  lockHolder(): Promise<string | undefined>;
  /** Runs the program, which `signal` kills. */
  repair(run: RepairRun, signal: AbortSignal): Promise<RunResult>;
  /** Deletes the old copies of the state that runs leave. */
  pruneHistory(): Promise<void>;
}

export interface Ports {
  readonly clock: Clock;
  readonly slices: Slices;
  readonly hosts: Hosts;
  readonly store: Store;
  readonly engine: Engine;
}
