// What the program is told of the run that it is in, and what comes of a run.
import { z } from "zod";
import type { Desired } from "../fleet/ledger.ts";
import { outlineSchema } from "../fleet/plan/outline.ts";
import { withoutSecrets } from "../fleet/secrets.ts";
import type { Reason } from "../fleet/shortage.ts";

export const runSchema = z.discriminatedUnion("kind", [
  /** `pulumi up` or `pulumi preview`, typed by a person. Nothing follows it up. */
  z.object({ kind: z.literal("plain") }),
  /** `tpu-fleet up`. For a new fleet it may only `found` it: save the plan, its key and what a destroy needs. */
  z.object({ kind: z.literal("up"), founds: z.boolean().optional() }),
  /** Follows an `up`. It goes by the plan's config instead of the program's. */
  z.object({ kind: z.literal("resume") }),
  /** The watchdog's. It carries out the plan as it is stored, and ends if that `lease` does. */
  z.object({
    kind: z.literal("repair"),
    /** The slices that it may change, and those of them whose TPU Pulumi may create, import or forget. */
    scope: z.array(z.string()),
    nodes: z.array(z.string()),
    lease: z.string().optional(),
  }),
]);
export type Run = z.infer<typeof runSchema>;
export type RepairRun = Extract<Run, { kind: "repair" }>;

type Patience = Readonly<Record<"createMs" | "bootMs" | "hostMs" | "rolloutMs", number>>;

/**
 * How long to wait for a create; for a new host; for a host's set-up, or a role to be ready; and for an edit to reach
 * every replica. Our own runs are followed up, so they need not hold the lock.
 */
export const patienceOf: Readonly<Record<Run["kind"], Patience>> = {
  plain: { createMs: 600_000, bootMs: 300_000, hostMs: 1_800_000, rolloutMs: 7_200_000 },
  up: { createMs: 60_000, bootMs: 60_000, hostMs: 2000, rolloutMs: 5000 },
  resume: { createMs: 60_000, bootMs: 60_000, hostMs: 2000, rolloutMs: 0 },
  repair: { createMs: 15_000, bootMs: 10_000, hostMs: 2000, rolloutMs: 0 },
};

const hostFailure = z.object({
  /** `host`: a step failed, or its host was not reached. `unconfirmed-stop`: a replica's old hosts may be running it. */
  kind: z.enum(["host", "unconfirmed-stop"]),
  slice: z.string(),
  message: z.string(),
});
export type HostFailure = z.infer<typeof hostFailure>;

/** The program's own account. A Command or a create that fails is Pulumi's to report. */
export const programResultSchema = z.object({
  /** `needs-checkpoints` has changed nothing, and is to be run again with them. */
  outcome: z.enum(["applied", "needs-checkpoints"]),
  failures: z.array(hostFailure),
  /** The `desiredDigest` of what it was asked for. */
  edit: z.string().optional(),
  /** It has left nothing to wait for. */
  isSettled: z.boolean().optional(),
  /** Absent in a repair. */
  plan: outlineSchema.optional(),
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
  /** Of a resource beside the fleet, which no repair will see to; or of the run as a whole. */
  | { readonly kind: "neighbour" | "run"; readonly slice?: undefined; readonly message: string };

export interface RunResult {
  /** `busy` means that it is to be run again, because another run holds the lock or someone got there first. */
  readonly outcome: "done" | "failed" | "busy" | "needs-checkpoints";
  readonly failures: readonly RunFailure[];
  readonly edit?: ProgramResult["edit"];
  readonly isSettled?: boolean;
  readonly plan?: ProgramResult["plan"];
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
