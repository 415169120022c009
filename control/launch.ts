// A run's work on the hosts. The reconciler's steps are taken by each host's Commands, `init` and `work`.
// A Command that has no step to take stays as the state has it, so what the watchdog has done is no change to Pulumi.

import { commandName, lastReached } from "../fleet/applied.ts";
import type { TpuNode } from "../fleet/cloud.ts";
import { groupBy } from "../fleet/collections.ts";
import { SshError, UserError } from "../fleet/errors.ts";
import { type Gang, gangsByHost, gangsOf, slicesOf, slicesWithOutputs } from "../fleet/gangs.ts";
import { reportOf, type Target } from "../fleet/host-status.ts";
import { type HostSetup, usualReadyMs } from "../fleet/job.ts";
import { locate } from "../fleet/layout.ts";
import type { Ledger } from "../fleet/ledger.ts";
import { once } from "../fleet/memo.ts";
import { type GangAttempt, type JobAttempt, mayBeUsed, setupOf } from "../fleet/next-step.ts";
import type { SlicePlan } from "../fleet/plan/types.ts";
import { span } from "../fleet/text.ts";
import { Paced } from "./paced.ts";
import type { Program } from "./program.ts";
import { type ReconcileOptions, Reconciler } from "./reconcile.ts";
import { tries } from "./retry.ts";
import { patienceOf } from "./run.ts";
import { updatePlan } from "./stored-plan.ts";

export type HostCommand =
  /** Fetches what its jobs need, ends every other job, and starts nothing. After `waitMs` the host goes on alone. */
  | { readonly kind: "init"; readonly setup: HostSetup; readonly waitMs?: number }
  /** Starts a job, unless it has been started already. With `readyMs`, it waits until the job is ready. */
  | { readonly kind: "start"; readonly job: JobAttempt; readonly generation: number; readonly readyMs?: number }
  /** Of a host that has nothing to do. */
  | { readonly kind: "idle" };

interface LaunchOptions extends ReconcileOptions {
  readonly findings: readonly SlicePlan[];
  /** The slices in the run's scope. Each resolves once Pulumi is done with it: to its node, if that is up. */
  readonly declared: ReadonlyMap<string, Promise<TpuNode | undefined>>;
}

/** A helper has a Command of its own, so that roles on one host can wait for each other. */
const stepOf = ({ role }: Gang): string => (role.serves ? `work.${role.name}` : "work");

/** For a host that has been set up before, and so is not booting. */
const usualPatienceMs = 15_000;

export class Launch extends Reconciler {
  private readonly commands = new Set<string>();
  private readonly plans: ReadonlyMap<string, SlicePlan>;
  private readonly arrived = new Map<string, TpuNode>();
  private readonly naming: Paced;
  private latest: Ledger;

  constructor(
    private readonly program: Program,
    private readonly launch: LaunchOptions,
  ) {
    super(program, launch);
    this.latest = launch.ledger;
    this.plans = new Map(launch.findings.map((slice) => [slice.name, slice]));
    this.naming = new Paced(program.clock, program.store.writeGapMs, () => this.nameArrivals());
  }

  async run(): Promise<void> {
    const { declared } = this.launch;
    const { resources, state } = this.program;
    const hosts = [...declared.keys()].flatMap((name) => this.plans.get(name)?.slice?.hosts ?? []);
    const gangs = [...gangsOf(this.ledger).values()].filter((gang) =>
      slicesOf(gang).some((name) => declared.has(name)),
    );
    if (resources.isPreview) await Promise.all(hosts.map((host) => this.preview(host)));
    else await Promise.all([...hosts.map(this.prepare), ...gangs.map(({ replica }) => this.settle(replica))]);

    const inState = groupBy(state.commands, ([name]) => name.slice(0, name.indexOf(".")));
    const complete = async (host: string): Promise<void> => {
      const { slice } = locate(host);
      const [node, plan] = [this.nodes.get(slice), this.plans.get(slice)];
      const standing = (inState.get(host) ?? []).filter(([, id]) => plan?.hiddenIn || id === (node ?? plan?.node)?.id);
      const held = standing.map(([name]) => name).filter((name) => !this.commands.has(name));
      for (const name of held) resources.holdCommand(host, name);
      const has = (name: string): boolean => held.includes(name) || this.commands.has(name);
      if (node && has(commandName(host, "init")) && !has(commandName(host, "work")))
        await this.attempt(slice, this.declare({ host, node }, "work", { kind: "idle" }));
    };
    await Promise.all(hosts.map(complete));
  }

  private async preview(host: string): Promise<void> {
    const node = await this.nodeOf(locate(host).slice);
    const gangs = (gangsByHost(this.ledger).get(host) ?? []).map(({ gang }) => gang);
    await Promise.all(gangs.map(this.findNodes));
    if (!node || !(await this.wantsInit({ host, node }))) return;
    await this.init({ host, node }, setupOf({ host, node }, this).setup);
    for (const gang of gangs) {
      const { state, hash = "" } = this.viewOf(gang.replica) ?? {};
      const start = { kind: "start", job: { ...gang, hash }, generation: 0 } as const;
      if (state === "pending" || state === "unknown") await this.declare({ host, node }, stepOf(gang), start);
    }
  }

  protected override async awaitNode(slice: string): Promise<TpuNode | undefined> {
    const [declared, plan] = [this.launch.declared.get(slice), this.plans.get(slice)];
    if (!declared) return super.awaitNode(slice);
    const node = await declared;
    if (this.program.resources.isPreview) return node ?? (plan && nodeToBe(plan));
    if (!node || this.ledger.slices[slice]?.node === node.id) return node;
    this.arrived.set(slice, node);
    await this.naming.request();
    return node;
  }

  /** A watchdog that saw the node still on its way may have moved its replicas. Only one of the two writes can stand. */
  private async nameArrivals(): Promise<void> {
    const named = ({ slices, ...rest }: Ledger): Ledger => {
      const withOutputs = slicesWithOutputs(rest);
      const entries = Object.entries(slices).map(([name, entry]) => {
        const node = this.arrived.get(name);
        if (!node) return [name, entry];
        const mayHoldOutputs = withOutputs.has(name) ? node.id : entry.mayHoldOutputs;
        return [name, { ...entry, zone: node.zone, node: node.id, mayHoldOutputs }];
      });
      return { ...rest, slices: Object.fromEntries(entries) };
    };
    const name = async (): Promise<void> => {
      this.latest = await updatePlan(this.program, this.latest, named);
      this.ledger = { ...this.ledger, slices: this.latest.slices, generations: this.latest.generations };
    };
    await this.attempt([...this.arrived.keys()].at(-1) ?? "", name());
  }

  protected override async wantsInit(target: Target): Promise<boolean> {
    const { state, resources, ledger: before } = this.program;
    const { host, node } = target;
    if (!this.launch.declared.has(locate(host).slice)) return false;
    const isChanged = (before.generations[host] ?? 0) !== this.launch.ledger.generations[host];
    if (lastReached(state, host) !== node.id || isChanged) {
      if (!resources.isPreview) await this.reach(host);
      return true;
    }
    // It has been asked once, and a preview or an unchanged up must not wait for it again.
    const isSilent = this.statuses.get(host)?.node === node.id && !reportOf(target, this.statuses);
    if (isSilent && !resources.isPreview)
      await resources.warn(`${host} does not answer, so its jobs were not checked.`);
    return !isSilent && super.wantsInit(target);
  }

  protected override async init(target: Target, setup: HostSetup): Promise<void> {
    const { run, resources } = this.program;
    const waitMs = run.kind === "plain" ? undefined : this.launch.waitMs;
    const isOurs = resources.isPreview || (mayBeUsed(target, this) && (await this.isStillItsWork(target)));
    return this.declare(target, "init", isOurs ? { kind: "init", setup, waitMs } : { kind: "idle" });
  }

  /** Pulumi may write the state between any two Commands, and ranks that start far apart give up on each other. */
  protected override async beginStart(gang: Gang, start: GangAttempt): Promise<void> {
    const isOurs = slicesOf(gang).every((slice) => this.launch.declared.has(slice));
    if (gang.hosts.length > 1 || gang.role.framework === "ray" || !isOurs) await super.beginStart(gang, start);
  }

  protected override async finishStart(gang: Gang, { targets, ...job }: GangAttempt): Promise<void> {
    const readyMs = this.program.run.kind === "plain" ? (gang.role.readyTimeout ?? usualReadyMs) : undefined;
    const ours = targets.filter(({ host }) => this.launch.declared.has(locate(host).slice));
    const starts = ours.map((target) => {
      const generation = this.launch.ledger.generations[target.host] ?? 0;
      return this.declare(target, stepOf(gang), { kind: "start", job, generation, readyMs });
    });
    for (const start of await Promise.allSettled(starts)) if (start.status === "rejected") throw start.reason;
  }

  /** Throws an error with no message if the Command fails, since Pulumi reports that. */
  private async declare(target: Target, step: string, command: HostCommand): Promise<void> {
    const { resources } = this.program;
    if (!resources.isPreview) await this.reach(target.host);
    this.commands.add(commandName(target.host, step));
    if (!(await resources.command(target, step, command))) throw new UserError("");
  }

  /**
   * Logs in once before any Command does, and leaves the runner there. The provider would wait for ever on a host that
   * accepts and then says nothing, and would store the runner in the state twice for every host.
   */
  private readonly reach = once(async (host: string): Promise<void> => {
    const { clock, hosts, state, run, resources } = this.program;
    const node = await this.nodeOf(locate(host).slice);
    if (!node) return;
    const withinMs = lastReached(state, host) === node.id ? usualPatienceMs : patienceOf[run.kind].bootMs;
    let why = "";
    for await (const _ of tries(clock, { firstMs: 250, mostMs: 5000, withinMs })) {
      try {
        return await hosts.installRunner({ host, node });
      } catch (error) {
        if (!(error instanceof UserError)) throw error;
        why = error.message;
        if (!(error instanceof SshError)) break;
        if (error.fault === "denied") why += "; check that no policy enforces OS Login, which turns metadata keys off";
        await resources.showProgress(`waiting for ${host}: ${error.message}`);
      }
    }
    throw new UserError(`${host} was not reached within ${span(withinMs)}: ${why}`);
  });
}

/** Stands in, in a preview, for a node that the run would create. */
function nodeToBe({ slice, action, zone, nodeName }: SlicePlan): TpuNode | undefined {
  if (!slice || (action !== "create" && action !== "replace")) return undefined;
  const { capacity, externalIps } = slice.pool;
  const workers = slice.hosts.map((host) => ({ internal: `address-of-${host}` }));
  const blank = { labels: {}, metadata: {}, createdAt: 0, inMaintenance: false, state: "" };
  return { ...blank, name: nodeName, zone, id: "known-after-up", phase: "up", capacity, externalIps, workers };
}
