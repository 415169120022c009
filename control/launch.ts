// A run's work on the hosts: which Commands are declared, and when.

import type { TpuNode } from "../fleet/cloud.ts";
import { groupBy } from "../fleet/collections.ts";
import { SshError, UserError } from "../fleet/errors.ts";
import { type Gang, gangsOf, slicesOf } from "../fleet/gangs.ts";
import type { Target } from "../fleet/host-status.ts";
import type { HostSetup, JobSpec } from "../fleet/job.ts";
import { locate, sliceOf } from "../fleet/layout.ts";
import type { Ledger, PendingStop } from "../fleet/ledger.ts";
import { once } from "../fleet/memo.ts";
import type { Plan, SlicePlan } from "../fleet/plan/types.ts";
import { commandName } from "../fleet/receipt.ts";
import { unconfirmedStop } from "../fleet/repair.ts";
import { loginsFor, specsOf } from "../fleet/specs.ts";
import { hasGroundwork } from "../fleet/tasks.ts";
import { span } from "../fleet/text.ts";
import type { Builds } from "./builds.ts";
import { retireFrom, stopEarlierAttempt, usualPatienceMs } from "./earlier-copies.ts";
import type { JobAttempt } from "./ports.ts";
import type { Program } from "./program.ts";
import { tries } from "./retry.ts";
import { type HostFailure, patienceOf, taskPatienceMs } from "./run.ts";
import { allTrue, startOrder } from "./start-order.ts";

export type HostCommand =
  /** Fetches what its jobs need, ends every other job, and starts nothing. */
  | { readonly kind: "init"; readonly setup: HostSetup; readonly builds: Ledger["builds"] }
  /** Starts a job, unless it has been started already, and waits until it is ready. */
  | { readonly kind: "start"; readonly job: JobAttempt }
  /** The `work` of a host with no job. */
  | { readonly kind: "idle" };

/** A helper has a Command of its own, so that roles on one host can wait for each other. */
const stepOf = ({ role }: Gang): string => (role.serves ? `work.${role.name}` : "work");

/**
 * Declares each Command once what it waits for has succeeded.
 * A Command that is never declared only drops out of the state: the job is untouched, and a later run declares it.
 */
export class Launch {
  private readonly failures: HostFailure[] = [];
  private readonly plans: ReadonlyMap<string, SlicePlan>;
  private readonly gangs: ReadonlyMap<string, Gang>;
  private readonly gangsOn: ReadonlyMap<string, readonly { gang: Gang; rank: number }[]>;
  private readonly pendingStops: ReadonlyMap<string, readonly PendingStop[]>;

  /** `nodes` has the slices in the run's scope. Each resolves once Pulumi is done with it: to its node, if that is up. */
  constructor(
    private readonly program: Program,
    private readonly plan: Plan,
    private readonly nodes: ReadonlyMap<string, Promise<TpuNode | undefined>>,
    private readonly builds: Builds,
  ) {
    this.plans = new Map(plan.slices.map((slice) => [slice.name, slice]));
    this.gangs = gangsOf(plan.ledger);
    const staged = [...this.gangs.values(), ...gangsOf(plan.ledger, plan.ledger.lineUp).values()];
    const seats = staged.flatMap((gang) => gang.hosts.map((host, rank) => ({ gang, host, rank })));
    this.gangsOn = groupBy(seats, ({ host }) => host);
    this.pendingStops = groupBy(plan.ledger.pendingStops, ({ replica }) => replica);
  }

  /** Returns what went wrong on the way. */
  async run(): Promise<HostFailure[]> {
    const ours = [...this.gangs].filter(([, gang]) => slicesOf(gang).some((slice) => this.nodes.has(slice)));
    const started = startOrder(new Map(ours), {
      stage: async (gang) => Boolean(await this.specsOf(gang)) && allTrue(gang.hosts.map(this.init)),
      stopEarlier: async (gang) => {
        const stops = [gang.replica, "*"].flatMap((replica) => this.pendingStops.get(replica) ?? []);
        return (await allTrue(stops.map((stop) => this.confirmStop(stop, gang)))) && this.stopInPlace(gang);
      },
      start: (gang) => this.start(gang),
      isRunning: (replica) => this.wasStarted(replica),
    });
    const setUp = async (host: string): Promise<void> => {
      const isSpare = (this.gangsOn.get(host) ?? []).every(({ gang }) => gang.role.serves);
      if ((await this.init(host)) && isSpare) await this.declare(host, "work", { kind: "idle" });
    };
    const hosts = [...this.nodes.keys()].flatMap((name) => this.plans.get(name)?.slice?.hosts ?? []);
    await Promise.all([...hosts.map(setUp), ...ours.map(([replica]) => started(replica))]);
    return this.failures;
  }

  private readonly nodeOf = once(async (name: string): Promise<TpuNode | undefined> => {
    const slice = this.plans.get(name);
    if (!this.nodes.has(name)) return slice?.action === "keep" || slice?.action === "import" ? slice.node : undefined;
    return (await this.nodes.get(name)) ?? (slice && this.program.resources.isPreview ? nodeToBe(slice) : undefined);
  });

  private readonly specsOf = once(async (gang: Gang): Promise<JobSpec[] | undefined> => {
    const names = new Set([gang, ...gang.needs.flatMap((other) => this.gangs.get(other) ?? [])].flatMap(slicesOf));
    const nodes = new Map(await Promise.all([...names].map(async (name) => [name, await this.nodeOf(name)] as const)));
    return specsOf(gang, this.gangs, this.plan.ledger, (name) => nodes.get(name));
  });

  private async jobOf(gang: Gang): Promise<JobAttempt> {
    const { hash = "", readyMs } = (await this.specsOf(gang))?.[0] ?? {};
    return { replica: gang.replica, hash, attempt: gang.attempt, readyMs };
  }

  private readonly init = once(async (host: string): Promise<boolean> => {
    const { slice } = locate(host);
    const node = this.nodes.has(slice) ? await this.nodeOf(slice) : undefined;
    if (!node) return false;
    const here = await Promise.all(
      (this.gangsOn.get(host) ?? []).map(async ({ gang, rank }) => ({
        gang,
        spec: (await this.specsOf(gang))?.[rank],
      })),
    );
    const { resources, hosts, run } = this.program;
    const staged = here.flatMap(({ gang: { role }, spec }) => (spec ? { role, spec } : []));
    const mustAsk = !resources.isPreview && staged.some(({ role }) => this.builds.isUnknown(role));
    if (mustAsk && !(await this.reach(host))) return false;
    const pinning = staged.map(({ role, spec }) =>
      resources.isPreview && this.builds.isUnknown(role)
        ? { job: spec, builds: {} }
        : this.builds.pin(role, { host, node }, spec),
    );
    const pinned = await Promise.all(pinning).catch((error: unknown) => this.fail(host, error));
    if (!pinned) return false;
    const setup = {
      host,
      node: node.id,
      logins: loginsFor(
        here.map(({ gang }) => gang.role),
        this.plan.ledger.desired,
      ),
      jobs: pinned.map(({ job }) => job),
      keep: here.flatMap(({ gang, spec }) => (spec ? [] : gang.replica)),
    };
    const command = { kind: "init", setup, builds: Object.assign({}, ...pinned.map(({ builds }) => builds)) } as const;
    const waitMs = hasGroundwork(setup) ? taskPatienceMs(run) : undefined;
    const due = waitMs && (await this.ifDue(host, "init", command));
    if (due && !((await this.reach(host)) && (await this.task(due, hosts.init(due, setup, { waitMs }))))) return false;
    return this.declare(host, "init", command);
  });

  /** Resolves to whether the host has carried it out, now or in an earlier run. */
  private async declare(host: string, step: string, command: HostCommand): Promise<boolean> {
    const { resources } = this.program;
    const { slice } = locate(host);
    const node = this.nodes.has(slice) ? await this.nodeOf(slice) : undefined;
    if (!node) return false;
    const { isDone, declare } = resources.command({ host, node }, step, command);
    return (isDone || resources.isPreview || (await this.reach(host))) && declare();
  }

  /**
   * Logs in once before any Command does, and leaves the runner there. The provider would wait for ever on a host that
   * accepts and then says nothing, and would store the runner in the state twice for every host.
   */
  private readonly reach = once(async (host: string): Promise<boolean> => {
    const { clock, hosts, state, run, resources } = this.program;
    const { slice } = locate(host);
    const node = await this.nodeOf(slice);
    if (!node) return false;
    const withinMs = state.inits.get(host)?.node === node.id ? usualPatienceMs : patienceOf[run.kind].bootMs;
    let why = "";
    for await (const _ of tries(clock, { firstMs: 250, mostMs: 5000, withinMs })) {
      try {
        await hosts.installRunner({ host, node });
        return true;
      } catch (error) {
        if (!(error instanceof UserError)) throw error;
        why = error.message;
        if (!(error instanceof SshError)) break;
        if (error.fault === "denied") why += "; check that no policy enforces OS Login, which turns metadata keys off";
        await resources.showProgress(`waiting for ${host}: ${error.message}`);
      }
    }
    this.failures.push({ kind: "host", slice, message: `${host} was not reached within ${span(withinMs)}: ${why}` });
    return false;
  });

  /** Resolves to true only once those hosts have confirmed that the replica has stopped there, or are gone. */
  private async confirmStop({ replica, hosts: left }: PendingStop, gang: Gang): Promise<boolean> {
    const old = this.plans.get(sliceOf(left));
    if (this.program.resources.isPreview) return true;
    // Whatever they run that they should not, their `init` ends.
    if (replica === "*" && old?.node) return allTrue(left.map(this.init));
    // Those that it has come back to have it staged already, and `stopInPlace` sees to them.
    const others = left.filter((host) => !gang.hosts.includes(host));
    const why = `${gang.replica} was not started, ${unconfirmedStop(sliceOf(left))}: `;
    return retireFrom(this.program, old ?? {}, others, replica).then(
      () => true,
      (error: unknown) => this.fail(gang.slice.name, error, "unconfirmed-stop", why),
    );
  }

  private async stopInPlace(gang: Gang): Promise<boolean> {
    const { hosts, resources } = this.program;
    const job = await this.jobOf(gang);
    // A node that this run has made has no earlier attempt.
    const targets = gang.members.flatMap(({ host, slice }) => {
      const { condition, node } = this.plans.get(slice.name) ?? {};
      return condition === "ready" && node ? { host, node } : [];
    });
    const isDone = (target: Target): boolean => resources.command(target, stepOf(gang), { kind: "start", job }).isDone;
    if (gang.hosts.length === 1 || resources.isPreview || targets.every(isDone)) return true;
    return stopEarlierAttempt(hosts, targets, job).then(
      () => true,
      (error: unknown) => this.fail(gang.slice.name, error, "unconfirmed-stop"),
    );
  }

  private async start(gang: Gang): Promise<boolean> {
    const { hosts, run } = this.program;
    const command = { kind: "start", job: await this.jobOf(gang) } as const;
    const waitMs = gang.role.ready ? taskPatienceMs(run) : undefined;
    if (gang.hosts.length > 1 || waitMs) {
      const due = await Promise.all(gang.hosts.map((host) => this.ifDue(host, stepOf(gang), command)));
      const targets = due.flatMap((target) => target ?? []);
      if (!(await allTrue(targets.map(({ host }) => this.reach(host))))) return false;
      // Pulumi may write the state between any two Commands, and ranks that start far apart give up on each other.
      // A start that fails here is made again below, and reported then.
      await Promise.allSettled(targets.map((target) => hosts.start(target, command.job)));
      const asking = waitMs ? targets.map((at) => this.task(at, hosts.isReady(at, command.job, waitMs))) : [];
      if (!(await allTrue(asking))) return false;
    }
    return allTrue(gang.hosts.map((host) => this.declare(host, stepOf(gang), command)));
  }

  /** The host, if this run would have it carry out that Command. */
  private async ifDue(host: string, step: string, command: HostCommand): Promise<Target | undefined> {
    const { resources } = this.program;
    const { slice } = locate(host);
    const node = this.nodes.has(slice) && !resources.isPreview ? await this.nodeOf(slice) : undefined;
    return node && !resources.command({ host, node }, step, command).isDone ? { host, node } : undefined;
  }

  /** A Command holds the lock for as long as it takes, so its slow part is first done as a task. */
  private async task({ host }: Target, isDone: Promise<boolean>): Promise<boolean> {
    try {
      return (await isDone) || this.fail(host, new UserError(`${host} is still at work`), "at-work");
    } catch (error) {
      return this.fail(host, error);
    }
  }

  private fail(host: string, error: unknown, kind: HostFailure["kind"] = "host", prefix = ""): false {
    if (!(error instanceof UserError)) throw error;
    this.failures.push({ kind, slice: locate(host).slice, message: prefix + error.message });
    return false;
  }

  /** For a gang outside the run's scope, the state's word has to do. */
  private async wasStarted(replica: string): Promise<boolean> {
    const gang = this.gangs.get(replica);
    if (!gang || !(await this.specsOf(gang))) return false;
    return allTrue(
      gang.members.map(async ({ host, slice }) => {
        const receipt = this.program.state.receipts.get(commandName(host, stepOf(gang)));
        return receipt?.replica === replica && receipt.node === (await this.nodeOf(slice.name))?.id;
      }),
    );
  }
}

/** Stands in, in a preview, for a node that the run would create. */
function nodeToBe({ slice, action, zone, nodeName }: SlicePlan): TpuNode | undefined {
  if (!slice || (action !== "create" && action !== "replace")) return undefined;
  const { capacity, externalIps } = slice.pool;
  const workers = slice.hosts.map((host) => ({ internal: `address-of-${host}` }));
  const blank = { labels: {}, metadata: {}, createdAt: 0, inMaintenance: false, state: "" };
  return { ...blank, name: nodeName, zone, id: "known-after-up", phase: "up", capacity, externalIps, workers };
}
