// The Pulumi resources that a run of the program declares.
import * as pulumi from "@pulumi/pulumi";
import type { Router } from "../cloud/router.ts";
import type { SshHosts } from "../cloud/ssh/hosts.ts";
import type { Files } from "../cloud/storage/files.ts";
import { noteResultsFolder } from "../cloud/storage/results.ts";
import type { HostCommand } from "../control/launch.ts";
import type { Resources } from "../control/program.ts";
import { patienceOf, type Run } from "../control/run.ts";
import type { Cloud, TpuNode } from "../fleet/cloud.ts";
import { releaseAnnouncement } from "../fleet/expiry.ts";
import type { Target } from "../fleet/host-status.ts";
import { locate, poolNameOf } from "../fleet/layout.ts";
import type { Ledger } from "../fleet/ledger.ts";
import { once } from "../fleet/memo.ts";
import { describeCosts } from "../fleet/plan/costs.ts";
import { addressWarnings } from "../fleet/plan/places.ts";
import { describePlan } from "../fleet/plan/summary.ts";
import type { Plan, SlicePlan } from "../fleet/plan/types.ts";
import { namePoints, pointsIn } from "../fleet/points.ts";
import { resultsFolder } from "../fleet/results.ts";
import { types } from "../stack/resources.ts";
import type { StackState } from "../stack/state.ts";
import { Host } from "./host.ts";
import { type Claim, claimed, claimOf, isClaimed } from "./node-settings.ts";
import { urnOf } from "./outputs.ts";
import { declareLedger, declareSweep, refuseTargetedEdit } from "./records.ts";
import { bucketWarning, parallelWarning, stateRefusals, watchdogRefusals } from "./safety.ts";
import { TpuSlice, type TpuSliceArgs, type VmTransform } from "./tpu-slice.ts";
import type { Shipment } from "./workdirs.ts";

interface FleetResourcesArgs {
  readonly fleet: pulumi.ComponentResource;
  readonly run: Run;
  readonly state: StackState;
  /** From before this run. */
  readonly ledger: Ledger;
  readonly shipment: Shipment;
  /** The resources that the Fleet's arguments came from. */
  readonly sources: pulumi.Resource[];
  readonly api: Router;
  readonly hosts: SshHosts;
  readonly store: Files;
  readonly transform?: VmTransform;
}

export class FleetResources implements Resources {
  readonly isPreview = pulumi.runtime.isDryRun();
  private readonly claim: Claim;
  private readonly slices = new Map<string, TpuSlice>();
  /** What must outlast every node in a destroy. */
  private readonly sweep: pulumi.Resource[] = [];
  private copy?: pulumi.Resource;

  constructor(private readonly args: FleetResourcesArgs) {
    this.claim = claimOf(args.ledger.owner, args.shipment.desired);
  }

  async objections(plan: Plan): Promise<string[]> {
    const { fleet, run, state, store, api } = this.args;
    const isEdit = run.kind === "plain" || run.kind === "up";
    const provider = fleet.getProvider(types.vm);
    return [
      ...stateRefusals(plan, state, { fleetUrn: await urnOf(fleet), providerUrn: provider && (await urnOf(provider)) }),
      ...(isEdit ? await watchdogRefusals(plan.ledger.desired, state, store, api.google) : []),
    ];
  }

  async describe(plan: Plan, cloud: Cloud, runs: readonly string[]): Promise<void> {
    const { fleet, ledger, shipment, api, store } = this.args;
    const files = (await shipment.describeFiles?.(store)) ?? [];
    const costs = [...runs, ...files, ...describeCosts(plan, ledger), ...releaseAnnouncement(plan.ledger)];
    await pulumi.log.info(this.named([describePlan(plan), ...costs].join("\n")), fleet);
    const places = [await bucketWarning(shipment.desired.config, api.google), ...addressWarnings(plan, cloud)];
    for (const warnings of [[parallelWarning(plan), ...places, ...plan.warnings], shipment.warnings ?? []])
      for (const warning of warnings.slice(0, 50)) if (warning) await this.warn(warning);
  }

  showProgress(text: string): Promise<void> {
    return pulumi.log.info(this.named(text), this.args.fleet, undefined, true);
  }

  warn(text: string): Promise<void> {
    return pulumi.log.warn(this.named(text), this.args.fleet);
  }

  async addSshKey(node: TpuNode): Promise<void> {
    if (!isClaimed(node, this.claim)) await this.args.api.patchNode(node, claimed(node, this.claim));
  }

  async prepare({ ledger }: Plan): Promise<void> {
    const { fleet, run, state, shipment, sources, api } = this.args;
    const { store } = this.args;
    if (!this.isPreview && shipment.store)
      await Promise.all([shipment.store(api.google, store), noteResultsFolder(store, resultsFolder(ledger))]);
    const sweep = declareSweep(ledger, { parent: fleet, dependsOn: sources }, state);
    this.sweep.push(sweep);
    if (run.kind === "plain") await refuseTargetedEdit(ledger, sweep);
  }

  async keepCopy(ledger: Ledger): Promise<void> {
    const { fleet, state, shipment } = this.args;
    this.copy ??= declareLedger(ledger, shipment.desired, { parent: fleet, dependsOn: this.sweep }, state);
    await urnOf(this.copy);
  }

  async slice(plan: SlicePlan, { desired, slices }: Ledger, mayChange: boolean): Promise<TpuNode | undefined> {
    const { fleet, run, state, api, transform } = this.args;
    const { name } = plan;
    const pool = desired.config.quota[poolNameOf(name)];
    if (!pool) return undefined;
    const args: TpuSliceArgs = {
      plan,
      pool,
      api,
      transform,
      mayChange,
      managed: desired.managed[poolNameOf(name)] ?? [],
      claim: this.claim,
      isQueued: Boolean(slices[name]?.asked),
      createMs: patienceOf[run.kind].createMs,
      isFollowedUp: run.kind !== "plain",
      parts: state.parts.get(name) ?? [],
      protect: state.protectedByHand.has(name),
      retained: state.retained.has(name),
      after: this.sweep,
    };
    const slice = new TpuSlice(name, args, { parent: fleet });
    this.slices.set(name, slice);
    return slice.node;
  }

  command(target: Target, step: string, command: HostCommand): Promise<boolean> {
    return this.hostNamed(target.host).run(target, step, command);
  }

  holdCommand(host: string, name: string): void {
    this.hostNamed(host).hold(name);
  }

  private named(text: string): string {
    return namePoints(text, pointsIn(this.args.shipment.desired));
  }

  private readonly hostNamed = once(
    (name: string) =>
      new Host(name, { dialer: this.args.hosts.dialer }, { parent: this.slices.get(locate(name).slice) }),
  );
}
