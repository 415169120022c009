import type { Applied } from "../applied.ts";
import type { Cloud, QueuedRequest, TpuNode } from "../cloud.ts";
import type { Facts, WatchdogFacts } from "../facts.ts";
import type { Statuses } from "../host-status.ts";
import type { Slice } from "../layout.ts";
import type { Desired, Ledger } from "../ledger.ts";
import type { Runs } from "../runs.ts";
import type { Shortages } from "../shortage.ts";

export interface PlanInput {
  /** What is wanted now. In a repair, this is the ledger's own. */
  readonly desired: Desired;
  readonly cloud: Cloud;
  readonly ledger: Ledger;
  readonly applied: Applied;
  readonly shortages: Shortages;
  readonly now: number;
  readonly statuses?: Statuses;
  /** What a person's run has learnt from the hosts. */
  readonly learnt?: Facts;
  /** What the runs' saved records add to the plan. */
  readonly records?: Runs;
  /** Replicas that a person wants new runs of. */
  readonly reruns?: { readonly replicas: readonly string[]; readonly by: string };
  /** A person lets go of whatever outputs are on the slices that this plan deletes. */
  readonly discardsResults?: boolean;
  /** Absent in a person's run. */
  readonly repair?: WatchdogFacts;
  /** How far the last edit is to get. By default, as far as in `ledger`. */
  readonly rollout?: Rollout;
  /** Someone may be creating and deleting just as `ledger` says, so that is not taken back. */
  readonly isUnderWay?: boolean;
  /** Someone's run has just taken the lock, and may be about to store an edit that has work for an idle slice. */
  readonly isRunPlanning?: boolean;
  /** The run that holds the lock has had time enough for its deletes, so the watchdog takes those on. */
  readonly isRunOverdue?: boolean;
}

export type Rollout = Pick<Ledger, "trial" | "former" | "held" | "dropped"> & Partial<Pick<Ledger, "releaseAt">>;

export type PlanInputWithFacts = PlanInput & { readonly facts: Facts };

type Condition =
  | "ready"
  /** It exists, and is being created, repaired or deleted, or has been stopped. */
  | "busy"
  | "dead"
  /** Alive, and condemned by a change to its pool. */
  | "outdated"
  | "queued"
  | "missing"
  /** It is or may be in a zone that cannot be read. */
  | "unread"
  /** Its name is taken by a node or request that is not ours. */
  | "foreign";

/** A slice as the cloud has it. */
export interface Finding {
  readonly name: string;
  readonly nodeName: string;
  /** Absent if the config no longer has it. */
  readonly slice?: Slice;
  readonly condition: Condition;
  readonly node?: TpuNode;
  readonly request?: QueuedRequest;
  readonly inState: boolean;
  /** Jobs may be running on it. */
  readonly holds: boolean;
  readonly reason?: string;
  /** That zone, if it is `unread`. */
  readonly hiddenIn?: string;
}

export type Action = "keep" | "import" | "create" | "replace" | "request" | "wait" | "release";

export interface SlicePlan extends Finding {
  readonly action: Action;
  readonly zone: string;
  /** It has left the config, or has no work in a pool with `idle: release`. */
  readonly unwanted?: boolean;
  /** It would be unwanted, but for results on it that are not safe yet. */
  readonly unsaved?: boolean;
  /** Its node or request must be deleted through the API, because Pulumi cannot do that, or not safely. */
  readonly clear: boolean;
  /** When a create that is being held back may be tried. */
  readonly retryAt?: number;
}

export interface Plan {
  /** Those that exist or should. */
  readonly slices: readonly SlicePlan[];
  readonly ledger: Ledger;
  /** Reasons to stop a person's run before it touches anything. */
  readonly refusals: readonly string[];
  readonly warnings: readonly string[];
}
