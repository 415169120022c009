import { randomUUID } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import * as pulumi from "@pulumi/pulumi";
import { Dialer } from "../cloud/dialer.ts";
import { publicKeyOf } from "../cloud/keys.ts";
import { beginRemoval } from "../cloud/removal.ts";
import { recentRefusals, survey } from "../cloud/survey.ts";
import { TpuApi } from "../cloud/tpu.ts";
import { ownerOf } from "../fleet/cloud.ts";
import type { ConfigInput } from "../fleet/config/schema.ts";
import { UserError } from "../fleet/errors.ts";
import { releaseAnnouncement } from "../fleet/expiry.ts";
import { poolNameOf } from "../fleet/layout.ts";
import { type Ledger, newLedger, type Order, zonesOf } from "../fleet/ledger.ts";
import { describeCosts } from "../fleet/plan/costs.ts";
import { addressWarnings } from "../fleet/plan/places.ts";
import { planFleet } from "../fleet/plan/plan.ts";
import { describePlan, type FleetSummary, summarize } from "../fleet/plan/summary.ts";
import type { Plan, SlicePlan } from "../fleet/plan/types.ts";
import { revisionOf, sameIntent } from "../fleet/repair.ts";
import { withRefusals } from "../fleet/shortage.ts";
import { type Brief, largeFleet, ledgerSaved, outdatedBrief, readBrief } from "../stack/brief.ts";
import { backendIdentity } from "../stack/location.ts";
import { types } from "../stack/resources.ts";
import { readState, type StackState } from "../stack/state.ts";
import { declareWholly } from "./guard.ts";
import { holdCommands } from "./held.ts";
import { launch } from "./launch.ts";
import { takeOrder } from "./order.ts";
import { type DeepInput, unwrap, urnOf } from "./outputs.ts";
import { declareLedger, declareSweep, refuseUntargetedOrder } from "./records.ts";
import { vetReleases } from "./release.ts";
import { bucketWarning, parallelWarning, refusal, stateRefusals, warnAll } from "./safety.ts";
import { TpuSlice, type VmTransform } from "./tpu-slice.ts";
import { withShortTraces } from "./traces.ts";

/** The keys of `tpu-fleet:` config, described in docs/config.md, and two more. Any value may be an Output. */
export type FleetArgs = { readonly [K in keyof ConfigInput]: DeepInput<ConfigInput[K]> } & {
  /** It cannot change while slices exist. @default The stack's `gcp:project`. */
  readonly project?: pulumi.Input<string>;
  readonly transform?: { readonly vm?: VmTransform };
};

/** A run that tpu-fleet started is followed up, so it need not hold the stack's lock while the cloud is slow. */
const patience = {
  alone: { createTimeout: "10m", bootPatienceMs: 5 * 60_000 },
  up: { createTimeout: "60s", bootPatienceMs: 60_000 },
  repair: { createTimeout: "15s", bootPatienceMs: 10_000 },
};

const headStartMs = 10_000;

interface Means extends Pick<FleetArgs, "transform"> {
  readonly state: StackState;
  readonly api: TpuApi;
  readonly brief: Brief | undefined;
  readonly sweep: pulumi.Resource;
}

let declared = false;

/** A fleet of TPU slices and the roles that run on them. A stack has one. */
export class Fleet extends pulumi.ComponentResource {
  /** Its size, and which role runs where. */
  readonly summary: pulumi.Output<FleetSummary>;

  constructor(name: string, args: FleetArgs, opts?: pulumi.ComponentResourceOptions) {
    super(types.fleet, name, {}, opts);
    if (declared) throw new pulumi.RunError("A stack has one Fleet: add a pool to the first, or use another stack.");
    declared = true;
    this.summary = pulumi.output(declareWholly(() => this.declare(args)));
  }

  private async declare({ transform, ...inputs }: FleetArgs): Promise<FleetSummary> {
    const brief = readBrief();
    const stack = [pulumi.getOrganization(), pulumi.getProject(), pulumi.getStack()] as const;
    const [state, given] = await Promise.all([readState(stack.join("/")), unwrap(brief?.repair ? {} : inputs)]);
    const { order, warnings, store } = brief?.repair
      ? { order: orderToRepair(state, brief.repair.revision), warnings: [], store: undefined }
      : await takeOrder(given, state.ledger?.order);
    const api = new TpuApi(order.project);
    const ledger =
      state.ledger ?? newLedger(randomUUID(), pulumi.getStack(), ownerOf(await backendIdentity(), ...stack), order);
    const plan = await this.plan(order, state, api, brief, ledger);

    if (brief?.part !== "rest") await warnAll(warnings, this);
    if (!pulumi.runtime.isDryRun()) await store?.(api.google);
    // The ledger is saved before anything is done, so that a run may die at any point after.
    const zones = zonesOf(order.config, plan.ledger);
    const sweep = declareSweep(plan.ledger, zones, { parent: this, dependsOn: given.sources }, state);
    if (!brief) await refuseUntargetedOrder(plan.ledger, sweep);
    await urnOf(declareLedger(plan.ledger, this, sweep, state));
    const summary = summarize(plan);
    if (brief?.part === "all-if-small" && summary.hosts > largeFleet) throw new UserError(ledgerSaved);
    if (brief?.part === "all-if-saved" && !(state.ledger && sameIntent(plan.ledger, state.ledger)))
      throw new UserError(ledgerSaved);

    await withShortTraces(() => this.carryOut(plan, { state, api, brief, sweep, transform }));
    return summary;
  }

  private async carryOut(plan: Plan, { state, api, brief, sweep, transform }: Means): Promise<void> {
    const { order } = plan.ledger;
    const scope = brief?.repair && new Set(brief.repair.scope);
    const inScope = (slice: string): boolean => scope?.has(slice) ?? true;
    const { createTimeout, bootPatienceMs } = patience[brief?.repair ? "repair" : brief ? "up" : "alone"];
    const claim = { owner: plan.ledger.owner, keyLine: `${order.config.ssh.user}:${publicKeyOf(order.privateKey)}` };

    const slices = new Map<string, TpuSlice>();
    const declare = async (slice: SlicePlan): Promise<void> => {
      const poolName = poolNameOf(slice.name);
      const pool = order.config.quota[poolName];
      const managed = order.managed[poolName] ?? [];
      const live = !pulumi.runtime.isDryRun() && inScope(slice.name);
      if (slice.action === "release" && slice.clear && live) await beginRemoval(api, slice);
      if (slice.action === "release" || !pool) return;
      const asked = plan.ledger.slices[slice.name]?.asked;
      const args = { plan: slice, pool, managed, claim, api, asked, live, createTimeout, after: [sweep] };
      const more = { transform: transform?.vm, protect: state.protectedByHand.has(slice.name) };
      const component = new TpuSlice(slice.name, { ...args, ...more }, { parent: this });
      slices.set(slice.name, component);
      if (slice.hiddenIn) holdCommands(slice.name, component, state);
    };

    for (const slice of plan.slices) if (inScope(slice.name)) await declare(slice);
    const dialer = new Dialer(api, order, state.hostKeys);
    const launching = launch({ plan, state, slices, api, dialer, inScope, bootPatienceMs }).finally(() =>
      dialer.close(),
    );
    // Every TPU is declared in every run: a repair is narrowed by --target, never by leaving one out.
    // But declaring a thousand takes long, so the slices under repair get a head start.
    await Promise.race([launching, sleep(headStartMs, undefined, { ref: false })]);
    for (const slice of plan.slices) if (!inScope(slice.name)) await declare(slice);

    const [troubles] = await Promise.all([launching, ...[...slices.values()].map(({ node }) => node)]);
    // A slice that met trouble may not have declared its TPU, which only a failed run leaves alone.
    const refused = [...slices.values()].flatMap(({ trouble }) => trouble ?? []);
    if (refused.length > 0 || (troubles.length > 0 && !brief))
      throw new UserError(
        [
          ...[...refused, ...troubles].slice(0, 20),
          "The rest was applied, but nothing was released. Run up again.",
        ].join("\n"),
      );
    if (!pulumi.runtime.isDryRun()) await vetReleases(plan, state, api, inScope);
  }

  private async plan(
    order: Order,
    state: StackState,
    api: TpuApi,
    brief: Brief | undefined,
    ledger: Ledger,
  ): Promise<Plan> {
    const cloud = await survey(api, order.config, ledger);
    const seen = brief?.repair ? [] : await recentRefusals(api, order.config, ledger, cloud);
    const shortages = withRefusals(brief?.shortages ?? {}, seen);
    const plan = planFleet({ order, cloud, ledger, applied: state, shortages, now: Date.now(), repair: brief?.repair });

    const provider = this.getProvider(types.vm);
    const identity = { fleetUrn: await urnOf(this), providerUrn: provider && (await urnOf(provider)) };
    const refusals = [...stateRefusals(plan, state, identity), ...(brief?.repair ? [] : plan.refusals)];
    if (refusals.length > 0) throw refusal(refusals);
    if (brief?.part === "rest" && !sameIntent(plan.ledger, ledger)) throw new UserError(outdatedBrief);

    if (!brief?.repair && brief?.part !== "rest") {
      const costs = [...describeCosts(plan, ledger, state), ...releaseAnnouncement(plan.ledger)];
      await pulumi.log.info([describePlan(plan), ...costs].join("\n"), this);
      const places = [await bucketWarning(order.config, api.google), ...addressWarnings(plan, cloud)];
      await warnAll([brief ? undefined : parallelWarning(plan), ...places, ...plan.warnings], this);
    }
    return plan;
  }
}

function orderToRepair({ ledger }: StackState, revision: string): Order {
  if (!ledger || revisionOf(ledger) !== revision) throw new UserError(outdatedBrief);
  return ledger.order;
}
