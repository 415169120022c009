// What `decide` is told, and what it answers.
import type { Cloud, QueuedRequest, TpuNode } from "../fleet/cloud.ts";
import type { FleetEvent, Phase } from "../fleet/events.ts";
import type { HostReport } from "../fleet/job.ts";
import type { Ledger } from "../fleet/ledger.ts";
import type { Plan } from "../fleet/plan/types.ts";
import type { Applied } from "../fleet/receipt.ts";
import type { Repair } from "../fleet/repair.ts";
import type { Refusal, Shortages } from "../fleet/shortage.ts";
import type { Views } from "./assess.ts";
import type { History } from "./history.ts";

/** What a host last said, or why it says nothing. A host that is still being dialled has no sight. */
export type Sight = { readonly node: string } & (
  | { readonly kind: "report"; readonly report: HostReport }
  /** It answers, and has no runner. */
  | { readonly kind: "bare" }
  | { readonly kind: "silent" | "denied" | "stranger" | "blocked"; readonly since: number; readonly message: string }
);

/** One read of the guest attribute that a host keeps changing. `at` is by our clock. */
export interface PulseReading {
  readonly node: string;
  readonly at: number;
  readonly value?: string;
  readonly error?: string;
}

export interface Observation {
  readonly ledger: Ledger;
  /** With the names of the slices that have a component in the state. */
  readonly applied: Applied & { readonly slices: ReadonlySet<string> };
  /** As last read. Absent if it never was. */
  readonly cloud?: Cloud;
  /** The cloud or the state cannot be read just now, so both may be out of date. */
  readonly blind?: { readonly since: number; readonly message: string };
  readonly sights: ReadonlyMap<string, Sight>;
  /** The latest for each silent host. Only a watchdog reads them. */
  readonly pulses?: ReadonlyMap<string, PulseReading>;
  /** When this watchdog started, or woke from a suspension. */
  readonly awakeSince: number;
  /** Who else is running Pulumi on the stack. */
  readonly lockHolder?: string;
  readonly lockedSince?: number;
  /** It is only seeing a person's `up` through, perhaps from a laptop that cannot reach every host. */
  readonly passing?: boolean;
  /** Our actions that had not ended when this observation began. */
  readonly running: readonly Action[];
  /** Those that have ended since the last one. */
  readonly outcomes: readonly Outcome[];
  /** Creates that the cloud has since given up on. */
  readonly refusals: readonly Refusal[];
}

export interface GangAction {
  readonly replica: string;
  readonly hosts: readonly string[];
  readonly node: TpuNode;
  readonly hash: string;
  readonly attempt: number;
}

export type Action =
  /** Ends that attempt on every host. With a `culprit`, `onError` runs and evidence is saved first. */
  | ({ readonly kind: "stop"; readonly outage: string; readonly why: string; readonly culprit?: string } & GangAction)
  | ({ readonly kind: "start" } & GangAction)
  /** Saves the end of a finished job's log, since its slice may soon be released. */
  | ({ readonly kind: "archive" } & GangAction)
  | {
      readonly kind: "delete";
      readonly slice: string;
      readonly why: string;
      readonly node?: TpuNode;
      readonly request?: QueuedRequest;
      /** It is called off unless one of these is still silent. */
      readonly silent?: readonly string[];
      /** By host, its pulse as last read. One whose pulse has changed is not silent. */
      readonly pulses?: Readonly<Record<string, string | undefined>>;
      /** Replicas whose evidence is saved first, from the hosts that answer. */
      readonly witnesses?: readonly { readonly replica: string; readonly hosts: readonly string[] }[];
    }
  | {
      readonly kind: "repair";
      readonly repair: Repair;
      readonly shortages: Shortages;
      /** The slices of the scope whose TPU Pulumi may create, import or forget. */
      readonly nodes: readonly string[];
      readonly at: number;
    }
  /** Ends the running repair. */
  | { readonly kind: "abort"; readonly why: string };

export interface Outcome {
  readonly action: Action;
  readonly error?: string;
  /** Of a stop: the end of the culprit's log, and what `onError` printed there. */
  readonly log?: string;
  readonly diagnosis?: string;
  /** It was called off: a silent host answered after all, or a repair met another run or was aborted. */
  readonly gaveWay?: boolean;
  /** Of a repair: what failed, by slice. */
  readonly failures?: readonly { readonly slice: string; readonly create: boolean; readonly message: string }[];
}

/** Something that is wrong now. It is one incident for as long as its key stays. */
export interface Trouble {
  readonly key: string;
  readonly kind: string;
  readonly slice?: string;
  readonly replica?: string;
  readonly reason: string;
  /** What happens next, or what a person should do. */
  readonly next: string;
  readonly since: number;
  /** It is not announced: its evidence is still being gathered, or it is the passing state of a planned change. */
  readonly provisional?: boolean;
}

export interface Decision {
  readonly actions: readonly Action[];
  readonly history: History;
  readonly events: readonly FleetEvent[];
  /** When a back-off or a deadline runs out. */
  readonly wakeAt?: number;
  /** Something is on its way that is worth staying for: a create, a delete, a verdict or another's run. */
  readonly expecting: boolean;
  /** The fleet as it was judged, for `status`. The plan is absent while the cloud has never been read. */
  readonly troubles: readonly Trouble[];
  readonly plan?: Plan;
  readonly gangs: Views;
  readonly phases: ReadonlyMap<string, Phase>;
}
