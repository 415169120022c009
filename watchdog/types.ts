// What `decide` is told, and what it answers.

import type { FleetState } from "../control/ports.ts";
import type { Removal } from "../control/removal.ts";
import type { RepairRun, RunFailure } from "../control/run.ts";
import type { Cloud } from "../fleet/cloud.ts";
import type { FleetEvent, Phase } from "../fleet/events.ts";
import type { Views } from "../fleet/gang-state.ts";
import type { History } from "../fleet/history.ts";
import type { Statuses, Target } from "../fleet/host-status.ts";
import type { HostSetup } from "../fleet/job.ts";
import type { Ledger } from "../fleet/ledger.ts";
import type { GangAttempt, Unpinned } from "../fleet/next-step.ts";
import type { Plan, PlanInput } from "../fleet/plan/types.ts";
import type { Runs } from "../fleet/runs.ts";
import type { Refusal } from "../fleet/shortage.ts";
import type { ReplicaStatus } from "./replicas.ts";
import type { TroubleKind } from "./trouble-kinds.ts";

/** One read of the guest attribute that a host keeps changing. `at` is by our clock. */
export interface PulseReading {
  readonly node: string;
  readonly at: number;
  readonly value?: string;
  readonly error?: string;
}

export interface Observation {
  /** As it is stored. The view of the cloud is from after anyone else's last write. */
  readonly ledger: Ledger;
  readonly writeGapMs: number;
  readonly applied: FleetState;
  /** As last read. Absent if it never was. */
  readonly cloud?: Cloud;
  /** The cloud or the state cannot be read just now, so both may be out of date. */
  readonly readFailure?: { readonly since: number; readonly message: string };
  readonly statuses: Statuses;
  /** The saved records of runs whose hosts are gone, read after the cloud was. */
  readonly records?: Runs;
  /** The latest for each silent host. Only a watchdog reads them. */
  readonly pulses?: ReadonlyMap<string, PulseReading>;
  /** By id, for spot nodes that are being deleted: whether no one asked for that, so that Google is taking them back. */
  readonly reclaimed?: ReadonlyMap<string, boolean>;
  /** When this watchdog started, or woke from a suspension. */
  readonly awakeSince: number;
  readonly lastRoundAt?: number;
  /** Why its lease could not be renewed. Another watchdog may be acting by now. */
  readonly leaseFailure?: string;
  /** Who else is running Pulumi on the stack. */
  readonly lockHolder?: string;
  readonly lockedSince?: number;
  /** It is only seeing a person's command through, perhaps from a laptop that cannot reach every host. */
  readonly duringUp?: boolean;
  /** No watchdog runs, as a command that looks on has found. One may turn up, unless the command cannot wait for that. */
  readonly unwatched?: "for now" | "for good";
  /** Our actions that had not ended when this observation began. */
  readonly running: readonly Action[];
  /** Those that have ended since the last one. */
  readonly outcomes: readonly Outcome[];
  /** Creates that the cloud has since given up on. */
  readonly refusals: readonly Refusal[];
}

export interface DeleteAction extends Removal {
  readonly kind: "delete";
  readonly slice: string;
  readonly why: string;
  /** It is called off unless one of these hosts is still silent. */
  readonly silent?: readonly string[];
  /** By host, its pulse as last read. One whose pulse has changed is not silent. */
  readonly pulses?: Readonly<Record<string, string | undefined>>;
  /** Whatever still runs there is ended first, with its time to save. Outputs that cannot be saved call it off. */
  readonly drains?: boolean;
  /** Jobs whose evidence is saved first. */
  readonly evidenceFrom?: readonly { readonly replica: string; readonly target: Target }[];
}

export type Action =
  /** Ends that attempt on every host. With a `culprit`, `onError` runs and evidence is saved first. */
  | ({ readonly kind: "stop"; readonly outage: string; readonly why: string; readonly culprit?: string } & GangAttempt)
  /** `generations` are those of the `targets`. */
  | ({ readonly kind: "start"; readonly generations: readonly number[] } & GangAttempt)
  | ({ readonly kind: "retire"; readonly generations: readonly number[] } & Pick<GangAttempt, "replica" | "targets">)
  | { readonly kind: "prepare"; readonly target: Target; readonly setup: HostSetup }
  /** Asks that host which build an image's tag names, and puts the answer in the plan. */
  | ({ readonly kind: "pin"; readonly target: Target } & Unpinned)
  /** It `drops` an edit that has failed its trial. */
  | { readonly kind: "write-plan"; readonly ledger: Ledger; readonly drops: boolean }
  /** Makes the results on one slice safe. */
  | {
      readonly kind: "save";
      readonly slice: string;
      readonly jobs: readonly { readonly target: Target; readonly replica: string; readonly withOutputs: boolean }[];
    }
  /** Tells the webhook of the incidents with these keys. */
  | { readonly kind: "alert"; readonly keys: readonly string[]; readonly text: string }
  | DeleteAction
  | (RepairRun & { readonly at: number })
  /** Ends the running repair. */
  | { readonly kind: "abort"; readonly why: string };

export const changesFleet = ({ kind }: Action): boolean => kind === "delete" || kind === "repair";

export interface Outcome {
  readonly action: Action;
  readonly error?: string;
  /** Of a stop: the end of the culprit's log, and what `onError` printed there. */
  readonly log?: string;
  readonly diagnosis?: string;
  /** A silent host answered after all, a repair met another run or was aborted, or another wrote the plan first. */
  readonly calledOff?: boolean;
  /** The plan that has been written. */
  readonly ledger?: Ledger;
  /** Of a repair. */
  readonly failures?: readonly RunFailure[];
  /** Of a person's run: the slices whose nodes it found ended by Google, and has deleted. */
  readonly foundDead?: readonly string[];
}

/** Something that is wrong now. It is one incident for as long as its key stays. */
export interface Trouble {
  readonly key: string;
  readonly kind: TroubleKind;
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
  /** What that was made from. */
  readonly facts?: PlanInput["repair"];
  readonly gangs: Views;
  readonly replicas: ReadonlyMap<string, ReplicaStatus>;
  readonly phases: ReadonlyMap<string, Phase>;
}

/** One turn of the loop. */
export interface Round {
  readonly at: number;
  readonly seen: Observation;
  readonly decision: Decision;
}
