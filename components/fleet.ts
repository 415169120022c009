import { randomUUID } from "node:crypto";
import { basename } from "node:path";
import * as pulumi from "@pulumi/pulumi";
import { Router } from "../cloud/router.ts";
import { SshHosts } from "../cloud/ssh/hosts.ts";
import { systemClock } from "../control/clock.ts";
import { type AppliedPlan, runProgram } from "../control/program.ts";
import type { Run } from "../control/run.ts";
import { readPlan } from "../control/stored-plan.ts";
import { ownerOf } from "../fleet/cloud.ts";
import type { ConfigInput } from "../fleet/config/schema.ts";
import { UserError } from "../fleet/errors.ts";
import { desiredDigest, newLedger } from "../fleet/ledger.ts";
import { outlineOf } from "../fleet/plan/outline.ts";
import { type FleetSummary, summarize } from "../fleet/plan/summary.ts";
import type { FleetHost, FleetOutputs, FleetSlice } from "../fleet/published.ts";
import { mask, secretsOf } from "../fleet/secrets.ts";
import { Backend } from "../stack/backend.ts";
import { nextLaunchName, noteName } from "../stack/launch-name.ts";
import { backendIdentity } from "../stack/location.ts";
import { types } from "../stack/resources.ts";
import { readRun, writeResult } from "../stack/run-folder.ts";
import { readState } from "../stack/state.ts";
import { storeOf } from "../stack/store.ts";
import { bindRunToLease } from "../stack/watcher.ts";
import { readDesired } from "./desired.ts";
import { declareWholly } from "./guard.ts";
import { type DeepInput, unwrap } from "./outputs.ts";
import { publisher } from "./published.ts";
import { FleetResources } from "./resources.ts";
import type { VmTransform } from "./tpu-slice.ts";
import { withShortTraces } from "./traces.ts";
import type { Shipment } from "./workdirs.ts";

type Setting<Key extends keyof ConfigInput> = DeepInput<ConfigInput[Key]>;

/** The keys of `tpu-fleet:` config, whose own keys docs/config.md lists, and two more. Any value may be an Output. */
export interface FleetArgs {
  /**
   * The pools of slices, by name. Lowering a `count` deletes slices, and so does a change to what they are built as.
   * A pool that has slices cannot be removed or renamed: set its `count` to 0 first.
   */
  readonly quota: Setting<"quota">;
  /** Named sets of roles. An edit to a role restarts its replicas, and no others. @default Every slice is a spare. */
  readonly deployments?: Setting<"deployments">;
  /** How patient the watchdog is, and whom it tells. A running one follows a change. */
  readonly watchdog?: Setting<"watchdog">;
  /** Your grant. A plan that would exceed it is refused, and the fleet is released when it `expires`. @default None. */
  readonly limits?: Setting<"limits">;
  /** Values that a role gets as variables by naming them in its `secrets`. Changing one restarts those roles. */
  readonly secrets?: Setting<"secrets">;
  /** How hosts are reached. @default As `fleet`, with a key of the fleet's own, at their external addresses. */
  readonly ssh?: Setting<"ssh">;
  /** Logins by registry host. @default Google's registries get the VM's service account, and others no login. */
  readonly registries?: Setting<"registries">;
  /** The Cloud Storage bucket, or folder in one, that holds each role's `workdir`. Needed only if a role has one. */
  readonly bucket?: Setting<"bucket">;
  /** Goes before each node's name. It cannot change while slices exist. @default Nodes are named as their slices are. */
  readonly namePrefix?: Setting<"namePrefix">;
  /** It cannot change while slices exist. @default The stack's `gcp:project`. */
  readonly project?: pulumi.Input<string>;
  /** For what the config has no key for. */
  readonly transform?: { readonly vm?: VmTransform };
}

let declared = false;

/** A fleet of TPU slices and the roles that run on them. A stack has one. */
export class Fleet extends pulumi.ComponentResource {
  /** Its size, and which role runs where. */
  readonly summary: pulumi.Output<FleetSummary>;
  readonly #publish: <Name extends keyof FleetOutputs>(name: Name) => pulumi.Output<FleetOutputs[Name]>;

  constructor(name: string, args: FleetArgs, opts?: pulumi.ComponentResourceOptions) {
    super(types.fleet, name, {}, opts);
    if (declared) throw new pulumi.RunError("A stack has one Fleet: add a pool to the first, or use another stack.");
    declared = true;
    const run = readRun();
    const applied = declareWholly(() => declareFleet(this, args, run));
    this.summary = pulumi.output(applied.then(({ plan }) => summarize(plan)));
    this.#publish = publisher(this, applied, run);
  }

  /** Every slice that exists or is being asked for, in fleet order. */
  get slices(): pulumi.Output<readonly FleetSlice[]> {
    return this.#publish("slices");
  }

  /**
   * Their hosts, with their addresses. A repair changes no resource of yours, so once it has given a host another
   * address, `tpu-fleet status` and the watchdog report what was made from this as stale, until the next `up`.
   */
  get hosts(): pulumi.Output<readonly FleetHost[]> {
    return this.#publish("hosts");
  }
}

/** Gives the program its real ports, and runs it. */
async function declareFleet(fleet: Fleet, { transform, ...inputs }: FleetArgs, run: Run): Promise<AppliedPlan> {
  const stack = [pulumi.getOrganization(), pulumi.getProject(), pulumi.getStack()] as const;
  // Without the note, the lock of a run that is killed needs a person.
  if (run.kind === "plain" && !pulumi.runtime.isDryRun())
    Backend.open(stack[1], stack[2])
      .then((backend) => backend.notePlainRun())
      .catch(() => {});
  const isEdit = run.kind === "plain" || run.kind === "up";
  const [state, given] = await Promise.all([readState(stack.join("/")), unwrap(run.kind === "repair" ? {} : inputs)]);
  const stored = state.ledger?.desired;
  // Pulumi masks only the secrets that are in the stack's config now.
  const rethrowMasked = (error: unknown): never => {
    if (error instanceof Error)
      error.message = mask(error.message, [...given.secrets, ...(stored ? secretsOf(stored) : [])]);
    throw error;
  };
  const shipment: Shipment | undefined = isEdit
    ? await readDesired(given, state.ledger).catch(rethrowMasked)
    : stored && { desired: stored };
  if (!shipment) throw new UserError("The fleet has been destroyed meanwhile.");

  const { desired } = shipment;
  const name = state.ledger?.stack ?? basename(state.sweep?.stack ?? (await nextLaunchName(stack[1], stack[2])));
  const owner = ownerOf(await backendIdentity(), stack[0], stack[1], name);
  const found = state.ledger ?? newLedger(randomUUID(), name, owner, desired);
  if (isEdit && !pulumi.runtime.isDryRun()) await noteName(stack[1], name, stack[2]);
  const slices = new Router(found, desired);
  const store = await storeOf(stack[1], { ...found, desired }, slices.google);
  if (found.isRebuilt && !store.isShared)
    throw new UserError(
      `The fleet's plan is not in ${store.location}, but on the machine that last ran up. To share it, set tpu-fleet:bucket.`,
    );
  // On some backends a new `bucket` moves the Store, and the plan with it.
  const isMoving = state.ledger && (await storeOf(stack[1], found, slices.google)).location !== store.location;
  // A watchdog follows the higher serial, and goes on writing to the old Store until it has read the state.
  // Those writes may raise the serial to the time, so the new Store's begins ten minutes ahead.
  const serial = Math.max(found.serial, Date.now()) + 600_000;
  const ledger = isMoving ? await readPlan(store, { ...found, serial }) : found;
  const hosts = new SshHosts(slices, store, ledger.desired, state);
  if (run.kind === "repair" && run.lease && store.isShared) await bindRunToLease(store, run.lease);
  const means = { fleet, run, state, ledger, shipment, api: slices, hosts, store, sources: given.sources };
  const resources = new FleetResources({ ...means, transform: transform?.vm });
  const ports = { clock: systemClock, slices, hosts, store };
  const running = withShortTraces(() =>
    runProgram({ ...ports, run, resources, state, ledger, desired, wishes: shipment.wishes }),
  );
  const { failures, isSettled, ...applied } = await running.catch(rethrowMasked).finally(() => hosts.close());
  const plan = run.kind === "repair" ? undefined : outlineOf(applied.plan);
  writeResult({ outcome: "applied", failures, isSettled, plan, edit: desiredDigest(desired) });
  return applied;
}
