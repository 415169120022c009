// What the program is told of the run that it is in, and what comes of a run.
import { z } from "zod";
import { type Desired, desiredSchema } from "../fleet/ledger.ts";
import { repairSchema } from "../fleet/repair.ts";
import { withoutSecrets } from "../fleet/secrets.ts";
import { type Reason, shortageSchema } from "../fleet/shortage.ts";

const shortages = z.record(z.string(), shortageSchema);

/** What an `up`'s first run read. Its later runs ship that code, and refuse another config: no one has run those. */
export const firstRead = desiredSchema
  .pick({ snapshots: true, commits: true, oldRules: true, setupKeys: true, program: true })
  .extend({ digest: z.string(), fileDigest: z.string().optional() });
export type FirstRead = z.infer<typeof firstRead>;

/** From an `up`'s earlier runs: the roles whose edit has passed, and the slices that it has been tried on. */
const trialsSchema = z.object({ passed: z.array(z.string()), slices: z.array(z.string()) });
export type TrialsSoFar = z.infer<typeof trialsSchema>;

export const runSchema = z.discriminatedUnion("kind", [
  /** `pulumi up` or `pulumi preview`, typed by a person. Nothing follows it up. */
  z.object({ kind: z.literal("plain") }),
  /** `tpu-fleet up`. It may stop once the plan is saved: if the fleet is large, or if that plan is new. */
  z.object({
    kind: z.literal("up"),
    shortages,
    stopsIf: z.enum(["large", "new", "never"]),
    trials: trialsSchema.optional(),
    read: firstRead.optional(),
  }),
  /** Follows such a stop. It carries out the plan that was saved, and no other. */
  z.object({ kind: z.literal("resume"), shortages, read: firstRead.optional() }),
  /** The watchdog's. It runs on the ledger's config instead of the program's, and ends if that `lease` does. */
  z.object({ kind: z.literal("repair"), shortages, repair: repairSchema, lease: z.string().optional() }),
]);
export type Run = z.infer<typeof runSchema>;
export type RepairRun = Extract<Run, { kind: "repair" }>;

/** Past this many hosts, Pulumi's checkpoints cost more than a second run does. */
export const largeFleet = 30;

/** How long to wait for a create, and for a new host. Our own runs are followed up, so they need not hold the lock. */
export const patienceOf: Readonly<Record<Run["kind"], { readonly createMs: number; readonly bootMs: number }>> = {
  plain: { createMs: 600_000, bootMs: 300_000 },
  up: { createMs: 60_000, bootMs: 60_000 },
  resume: { createMs: 60_000, bootMs: 60_000 },
  repair: { createMs: 15_000, bootMs: 10_000 },
};

/** For what a host can do by itself: a pull, a `setup`, or getting ready. Undefined is for as long as it takes. */
export const taskPatienceMs = ({ kind }: Run): number | undefined => (kind === "plain" ? undefined : 2000);

const hostFailure = z.object({
  /**
   * `host`: a Command failed, or its host was not reached. `unconfirmed-stop`: a replica was not started, as its old
   * hosts may be running it. `at-work`: a host goes on with a task by itself, and a later run takes up the result.
   */
  kind: z.enum(["host", "unconfirmed-stop", "at-work"]),
  slice: z.string(),
  message: z.string(),
});
export type HostFailure = z.infer<typeof hostFailure>;

/** Why a person's run has stopped short, for `tpu-fleet up` to go on from. */
const stopSchema = z.enum(["plan-saved", "needs-checkpoints", "on-trial", "edit-failed"]);

/** The program's own account. A Command or a create that fails is Pulumi's to report. */
export const programResultSchema = z.object({
  /** `outdated` is a run that came too late. It has changed nothing, and may simply be planned again. */
  outcome: z.enum(["applied", "outdated", ...stopSchema.options]),
  failures: z.array(hostFailure.or(z.object({ kind: z.literal("edit"), message: z.string() }))),
  read: firstRead.optional(),
  trials: trialsSchema.optional(),
});
export type ProgramResult = z.infer<typeof programResultSchema>;

export type RunFailure =
  | HostFailure
  /** Of a TPU, its queued request or its parts. If it `isSlow`, the node is there or on its way, and a later run takes it on. */
  | {
      readonly kind: "resource";
      readonly slice: string;
      readonly message: string;
      readonly reason: Omit<Reason, "message">;
      readonly isSlow: boolean;
    }
  /** Of a resource beside the fleet, which no repair will see to; of an edit's trial; or of the run as a whole. */
  | { readonly kind: "neighbour" | "edit" | "run"; readonly slice?: undefined; readonly message: string };

export interface RunResult {
  /** `busy` means that it is to be run again, because another run holds the lock or someone got there first. */
  readonly outcome: "done" | "failed" | "busy" | z.infer<typeof stopSchema>;
  readonly failures: readonly RunFailure[];
  readonly read?: FirstRead;
  readonly trials?: TrialsSoFar;
}

/** An error that is neither a shortage, which another zone or time may cure, nor a host's, which a repair sees to. */
export function isFault(failure: RunFailure): boolean {
  if (failure.kind === "resource") return failure.reason.kind === "rejected" && !failure.isSlow;
  return failure.slice === undefined;
}

/** Why it failed as a whole, if it did. When a slice fails, the run says so too, and adds nothing. */
export function errorOf({ outcome, failures }: RunResult): string | undefined {
  return outcome === "failed" && failures.every(({ slice }) => !slice) ? failures[0]?.message : undefined;
}

export function maskedResult({ failures, ...rest }: RunResult, desired: Desired): RunResult {
  return { ...rest, failures: failures.map((each) => ({ ...each, message: withoutSecrets(each.message, desired) })) };
}
