// Takes the next steps for some gangs until none is left, for a run of the program or a command. The watchdog takes the
// same steps from its own loop.
import { isDead, type TpuNode } from "../fleet/cloud.ts";
import { UserError } from "../fleet/errors.ts";
import { assessor, type GangView } from "../fleet/gang-state.ts";
import { type Gang, gangsByHost, gangsOf, slicesOf } from "../fleet/gangs.ts";
import { generationOf, type HostStatus, reportOf, type Statuses, type Target } from "../fleet/host-status.ts";
import type { HostSetup } from "../fleet/job.ts";
import { locate, sliceOf } from "../fleet/layout.ts";
import { hasJustFinished } from "../fleet/learn.ts";
import type { Ledger, PendingStop } from "../fleet/ledger.ts";
import { once } from "../fleet/memo.ts";
import type { GangAttempt, Outlook, Step, Unpinned } from "../fleet/next-step.ts";
import { mayBeUsed, needsPreparing, nextStep, setupOf } from "../fleet/next-step.ts";
import { whyUnready } from "../fleet/plan/rollout.ts";
import { unconfirmedStop } from "../fleet/plan/stops.ts";
import type { Finding } from "../fleet/plan/types.ts";
import { isOwnHead, type Role } from "../fleet/roles.ts";
import { pinBuild } from "./builds.ts";
import { onEveryHost } from "./gang-calls.ts";
import type { Ports } from "./ports.ts";
import { tries } from "./retry.ts";
import type { HostFailure } from "./run.ts";
import { readPlan, updatePlan } from "./stored-plan.ts";

export interface ReconcileOptions {
  readonly ledger: Ledger;
  readonly findings: readonly Finding[];
  /** What the hosts have said so far. Any other is asked when it matters. */
  readonly statuses: Statuses;
  /** By replica, an attempt that is to be followed by another. */
  readonly restarts?: ReadonlyMap<string, number>;
  /** How long to wait for a host's set-up, and for a role that another needs to be ready. */
  readonly waitMs: number;
  /** After it, no more gangs are stopped or started. */
  readonly signal?: AbortSignal;
}

/** For a host that has been set up before, and so is not booting. */
const marginMs = 15_000;
/** Retiring, stopping and starting, with turns to spare for a gang that has left several slices. */
const mostSteps = 100;

/** It calls the hosts itself. A run of the program has Commands do that. */
export class Reconciler implements Outlook {
  readonly failures: HostFailure[] = [];
  readonly nodes = new Map<string, TpuNode>();
  readonly statuses: Map<string, HostStatus>;
  ledger: Ledger;
  private readonly findings: ReadonlyMap<string, Finding>;
  private readonly pinning = new Map<Role, Promise<void>>();
  private readonly started = new Map<string, number>();
  private readonly gone = new Set<PendingStop>();

  constructor(
    protected readonly ports: Pick<Ports, "clock" | "slices" | "hosts" | "store">,
    private readonly options: ReconcileOptions,
  ) {
    this.ledger = options.ledger;
    this.statuses = new Map(options.statuses);
    this.findings = new Map(options.findings.map((finding) => [finding.name, finding]));
  }

  readonly viewOf = (replica: string): GangView | undefined => {
    const gang = gangsOf(this.ledger).get(replica);
    return gang && assessor(this.ledger, this.nodes, this.statuses)(gang);
  };

  get stored(): Ledger {
    return this.options.ledger;
  }

  readonly isStored = (host: string): boolean =>
    this.ledger.generations[host] === this.options.ledger.generations[host];

  readonly nodeLeft: Outlook["nodeLeft"] = (stop) =>
    this.gone.has(stop) ? "gone" : (this.findings.get(sliceOf(stop.hosts))?.node ?? "out of sight");

  /** Starts it if that is due, after all that it needs. Resolves to why it is not running, if it should be. */
  readonly settle: (replica: string) => Promise<string | undefined> = once(async (replica) => {
    const [gang, step] = [gangsOf(this.ledger).get(replica), await this.begin(replica)];
    if (step.kind === "wait") return step.why;
    return gang && step.kind === "start" ? this.attempt(gang.slice.name, this.finishStart(gang, step)) : undefined;
  });

  /** Resolves to why the host could not be given the plan's jobs. */
  readonly prepare: (host: string) => Promise<string | undefined> = once(async (host) => {
    const { slice } = locate(host);
    const node = await this.nodeOf(slice);
    if (!node) return undefined;
    const target = { host, node };
    const gangs = (gangsByHost(this.ledger).get(host) ?? []).map(({ gang }) => gang);
    await Promise.all(gangs.map((gang) => this.findNodes(gang)));
    const init = async (): Promise<void> => {
      if (!(await this.wantsInit(target))) return;
      for (const unpinned of setupOf(target, this).unpinned) await this.pin(target, unpinned);
      await this.init(target, setupOf(target, this).setup);
      if (gangs.length > 0 || this.ledger.pendingStops.length > 0) await this.ask([target]);
    };
    return this.attempt(slice, init());
  });

  /** With no watchdog, the numbers of restarts would be lost with their hosts, and used again. */
  async noteRestarts(): Promise<void> {
    const news = [...gangsOf(this.ledger).values()].flatMap(({ replica, attempt }) => {
      const last = this.started.get(replica) ?? this.viewOf(replica)?.attempt ?? 0;
      return last > Math.max(attempt, this.ledger.restarted[replica] ?? 0) ? [[replica, last] as const] : [];
    });
    const noted = (plan: Ledger): Ledger => ({
      ...plan,
      restarted: { ...plan.restarted, ...Object.fromEntries(news) },
    });
    // The jobs run all the same, so this fails nothing.
    if (news.length > 0) await updatePlan(this.ports, this.ledger, noted).catch(() => undefined);
  }

  /** Its node once that is up, and named in the plan. */
  protected async awaitNode(slice: string): Promise<TpuNode | undefined> {
    const { condition, node } = this.findings.get(slice) ?? {};
    return condition === "ready" ? node : undefined;
  }

  protected async wantsInit(target: Target): Promise<boolean> {
    await this.hear([target]);
    const isOutdated = (replica: string): boolean => this.stepOf(replica).kind === "prepare";
    const replicas = (gangsByHost(this.ledger).get(target.host) ?? []).map(({ gang }) => gang.replica);
    return mayBeUsed(target, this) && (needsPreparing(target, this) || replicas.some(isOutdated));
  }

  protected async init(target: Target, setup: HostSetup): Promise<void> {
    if (await this.isStillItsWork(target)) await this.ports.hosts.init(target, setup, this.options.waitMs);
  }

  /** A host that has lost its disk has lost its generation too, and would obey a plan of any age. */
  protected async isStillItsWork(target: Target): Promise<boolean> {
    if (reportOf(target, this.statuses) !== "bare") return true;
    const { generations } = await readPlan(this.ports.store, this.stored);
    return generations[target.host] === this.stored.generations[target.host];
  }

  protected beginStart(_gang: Gang, start: GangAttempt): Promise<void> {
    const { generations } = this.options.ledger;
    return onEveryHost(start.targets, (target) => this.ports.hosts.start(target, start, generations[target.host] ?? 0));
  }

  /** A host that has seen a later plan does nothing, and does not fail. */
  protected async finishStart({ replica }: Gang, { targets, attempt }: GangAttempt): Promise<void> {
    await this.ask(targets);
    const isOvertaken = ({ host }: Target): boolean =>
      (generationOf(this.statuses.get(host)) ?? 0) > (this.options.ledger.generations[host] ?? 0);
    if ((this.viewOf(replica)?.attempt ?? 0) < attempt && targets.some(isOvertaken))
      throw new UserError("the plan has changed meanwhile; see tpu-fleet status");
  }

  protected readonly nodeOf = once(async (slice: string): Promise<TpuNode | undefined> => {
    const node = await this.awaitNode(slice);
    if (node) this.nodes.set(slice, node);
    return node;
  });

  /** Its own, and those whose addresses it is given. */
  protected readonly findNodes = once(async (gang: Gang): Promise<void> => {
    const needed = gang.needs.flatMap((other) => gangsOf(this.ledger).get(other) ?? []);
    await Promise.all([gang, ...needed].flatMap(slicesOf).map(this.nodeOf));
  });

  protected async hear(targets: readonly Target[]): Promise<void> {
    await this.ask(targets.filter(({ host, node }) => this.statuses.get(host)?.node !== node.id));
  }

  private async ask(targets: readonly Target[]): Promise<void> {
    if (targets.length === 0) return;
    for (const [host, status] of await this.ports.hosts.ask(targets, marginMs)) this.statuses.set(host, status);
  }

  /** One host of a role is asked for its build. If that one cannot be, the next is. */
  private pin(target: Target, unpinned: Unpinned): Promise<void> {
    const { role } = unpinned;
    const learn = async (): Promise<void> => {
      const { builds } = await pinBuild(this.ports, this.ledger, target, unpinned);
      this.ledger = { ...this.ledger, builds: { ...this.ledger.builds, ...builds } };
    };
    const pinned = this.pinning.get(role)?.catch(learn) ?? learn();
    this.pinning.set(role, pinned);
    return pinned;
  }

  private stepOf(replica: string): Step {
    const view = this.viewOf(replica);
    return view ? nextStep(view, this, this.options.restarts?.get(replica)) : { kind: "none" };
  }

  /** Resolves to the last step that was taken, which is a start if all went well. */
  private readonly begin: (replica: string) => Promise<Step> = once(async (replica): Promise<Step> => {
    const gang = gangsOf(this.ledger).get(replica);
    if (!gang) return { kind: "none" };
    const stops = this.ledger.pendingStops.filter((stop) => stop.replica === replica || stop.replica === "*");
    const canaries = this.ledger.trial?.roles.includes(gang.role.id) ? this.ledger.trial.canaries : [];
    const others = [
      ...stops.flatMap((stop) => (stop.replica === "*" ? stop.hosts : [])),
      ...canaries.flatMap((canary) => this.ledger.placements[canary]?.hosts ?? []),
    ];
    const [[failure]] = await Promise.all([
      Promise.all(gang.hosts.map(this.prepare)).then((whys) => whys.filter(Boolean)),
      Promise.all(others.map(this.prepare)),
    ]);
    if (failure) return { kind: "wait", why: failure };
    await this.hear(this.viewOf(replica)?.targets ?? []);
    if (this.stepOf(replica).kind === "none") return { kind: "none" };
    await Promise.all(
      gang.needs.map((other) => (isOwnHead(replica, other) ? this.awaitStart : this.awaitReady)(other)),
    );
    return this.takeSteps(gang, stops);
  });

  private async takeSteps(gang: Gang, stops: readonly PendingStop[]): Promise<Step> {
    const { replica, slice } = gang;
    const { hosts } = this.ports;
    for (let steps = 0; steps < mostSteps && !this.options.signal?.aborted; steps++) {
      const step = this.stepOf(replica);
      if (step.kind === "wait" && step.stop) this.noteUnconfirmed(replica, slice.name, step.stop, "it cannot be asked");
      if (step.kind === "prepare") return { kind: "wait", why: "its hosts have yet to be set up for it" };
      if (step.kind === "wait" || step.kind === "none") return step;
      if (step.kind === "retire") {
        const why = await this.retire(step.stop, step.targets);
        if (why) return { kind: "wait", why: this.noteUnconfirmed(replica, slice.name, step.stop, why) };
        continue;
      }
      if (this.hasFinished(replica, step.targets, stops)) return { kind: "none" };
      const stop = (): Promise<void> =>
        onEveryHost(step.targets, (target) => hosts.stop(target, step)).then(() => this.ask(step.targets));
      const why = await this.attempt(slice.name, step.kind === "stop" ? stop() : this.beginStart(gang, step));
      if (why) return { kind: "wait", why };
      if (step.kind !== "start") continue;
      this.started.set(replica, step.attempt);
      return step;
    }
    return { kind: "wait", why: "it was interrupted" };
  }

  /** It may have done so since the plan was made, here or on hosts that it has left. */
  private hasFinished(replica: string, targets: readonly Target[], stops: readonly PendingStop[]): boolean {
    const left = stops.flatMap(({ hosts }) => this.findings.get(sliceOf(hosts)) ?? []);
    const nodes = new Map([
      ...left.flatMap(({ name, node }) => (node ? [[name, node] as const] : [])),
      ...targets.map(({ host, node }) => [locate(host).slice, node] as const),
    ]);
    const { ledger, statuses } = this;
    return hasJustFinished(replica, { ledger, desired: ledger.desired, nodes, statuses });
  }

  /** Resolves to why those hosts have not acknowledged that the replica has left them, unless their node is gone. */
  private async retire(stop: PendingStop, targets: readonly Target[]): Promise<string | undefined> {
    const { hosts, slices } = this.ports;
    const isGone = async ({ node }: Target): Promise<boolean> => {
      const now = await slices.getNode(node);
      return (now?.id !== node.id || isDead(now)) && Boolean(this.gone.add(stop));
    };
    const [first] = targets;
    try {
      // A replacement node may have this address by now, and hold this very replica.
      if (!first || (await isGone(first))) return undefined;
      await onEveryHost(targets, (at) => hosts.retire(at, stop.replica, this.options.ledger.generations[at.host] ?? 0));
      await this.ask(targets);
      if (!targets.every((target) => reportOf(target, this.statuses))) throw new UserError("it does not answer");
      return undefined;
    } catch (error) {
      if (!(error instanceof UserError)) throw error;
      return first && (await isGone(first).catch(() => false)) ? undefined : error.message;
    }
  }

  private noteUnconfirmed(replica: string, slice: string, { hosts }: PendingStop, why: string): string {
    const message = `${replica} was not started, ${unconfirmedStop(sliceOf(hosts))}: ${why}`;
    this.failures.push({ kind: "unconfirmed-stop", slice, message });
    return message;
  }

  private readonly awaitStart = once(async (replica: string): Promise<void> => {
    if ((await this.begin(replica)).kind === "start") await this.ask(this.viewOf(replica)?.targets ?? []);
  });

  private readonly awaitReady = once(async (replica: string): Promise<void> => {
    if (await this.settle(replica)) return;
    await this.awaitStart(replica);
    const { waitMs: withinMs, signal } = this.options;
    for await (const count of tries(this.ports.clock, { firstMs: 100, mostMs: 2000, withinMs, signal })) {
      if (count > 0) await this.ask(this.viewOf(replica)?.targets ?? []);
      const view = this.viewOf(replica);
      if (view?.state !== "running" || !view.unready || whyUnready(view)) return;
    }
  });

  /** Resolves to why it failed. */
  protected async attempt(slice: string, work: Promise<void>): Promise<string | undefined> {
    try {
      return void (await work);
    } catch (error) {
      if (!(error instanceof UserError)) throw error;
      if (error.message) this.failures.push({ kind: "host", slice, message: error.message });
      return error.message || `a Command has failed on ${slice}`;
    }
  }
}
