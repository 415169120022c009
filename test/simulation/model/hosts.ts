// The Hosts port, on the model's machines.

import type { Hosts } from "../../../control/ports.ts";
import { ApiError, SshError, UserError } from "../../../fleet/errors.ts";
import type { HostStatus, Statuses, Target } from "../../../fleet/host-status.ts";
import type { HostSetup } from "../../../fleet/job.ts";
import type { JobAttempt } from "../../../fleet/next-step.ts";
import { folderName } from "../../../fleet/results.ts";
import { type Life, minute, type Steps, second, Task } from "./clock.ts";
import type { Actor, Machine, Problem } from "./machine.ts";
import type { World } from "./world.ts";

interface Link {
  readonly target: Target;
  readonly machine?: Machine;
  status?: HostStatus;
  /** The connection stands, so its reports are current. */
  isLive: boolean;
  isDialling: boolean;
  readonly listener: () => void;
}

function* withRunner(machine: Machine, steps: Steps<Problem>): Steps<Problem> {
  if (!machine.hasRunner) yield* machine.installRunner();
  return yield* steps;
}

export class ModelHosts implements Hosts {
  private readonly links = new Map<string, Link>();
  private onNews?: (status: HostStatus) => void;

  constructor(
    private readonly world: World,
    private readonly by: Actor,
    private readonly life: Life,
    private readonly onAnswer?: () => void,
  ) {}

  signIn(): void {}

  follow(targets: readonly Target[], onNews: (status: HostStatus) => void): void {
    this.onNews = onNews;
    const wanted = new Map(targets.map(({ host, node }) => [host, node.workers]));
    this.drop(({ target }) => wanted.get(target.host) !== target.node.workers);
    for (const target of targets.filter(({ host }) => !this.links.has(host))) {
      const listener = (): void => this.hear(link);
      const link: Link = { target, machine: this.world.machineAt(target), isLive: false, isDialling: false, listener };
      this.links.set(target.host, link);
      link.machine?.listeners.add(listener);
      listener();
    }
  }

  statuses(): Statuses {
    const statuses = new Map<string, HostStatus>();
    for (const [host, link] of this.links) {
      if (link.isLive && link.machine && link.status?.kind === "report")
        link.status = { ...link.status, report: link.machine.report() };
      if (link.status) statuses.set(host, link.status);
    }
    this.world.referee.told(this.by, statuses);
    return statuses;
  }

  async ask(targets: readonly Target[]): Promise<Statuses> {
    const clock = this.world.clock.portFor(this.life);
    const ask = async (target: Target) => {
      await clock.sleep(this.world.machineAt(target)?.answers ? 200 : 10 * second);
      return [target.host, this.statusOf(target)] as const;
    };
    const statuses = new Map(await Promise.all(targets.map(ask)));
    this.world.referee.told(this.by, statuses);
    this.onAnswer?.();
    return statuses;
  }

  installRunner = (target: Target) => this.call(target, (machine) => machine.installRunner());
  builds = (target: Target) =>
    this.call(target, (machine) => machine.installRunner()).then(() => ({ latest: `sha256:${this.world.clock.now}` }));
  init = (target: Target, setup: HostSetup, waitMs: number) =>
    this.call(target, (machine) => withRunner(machine, machine.init(setup, waitMs)), waitMs + minute);
  start = (target: Target, job: JobAttempt, generation: number) =>
    this.call(target, (machine) => withRunner(machine, machine.start(job, generation, this.by)));
  stop = (target: Target, job: JobAttempt) => this.call(target, (machine) => machine.stop(job));
  retire = (target: Target, replica: string, generation: number) =>
    this.call(target, (machine) => withRunner(machine, machine.retire(replica, generation)));
  save = (target: Target, replica: string, withOutputs: boolean) =>
    this.call(target, (machine) => machine.save(replica, withOutputs));

  setOutputs = (target: Target) => this.call(target, (machine) => machine.gatherEvidence());

  async listRecords(prefix: string): Promise<string[]> {
    if (this.world.cutOff === "everything" && this.by !== "person")
      throw new ApiError(undefined, "the network is down");
    return [...this.world.results.records].filter((name) => name.startsWith(`runs/${folderName(prefix)}`));
  }

  async evidence(target: Target, replica: string): Promise<{ onError: string; log: string }> {
    const log = this.world.machineAt(target)?.jobs.get(replica)?.log ?? "";
    await this.call(target, (machine) => machine.gatherEvidence());
    return { onError: "", log };
  }

  close(): void {
    this.drop(() => true);
  }

  private async call(target: Target, steps: (machine: Machine) => Steps<Problem>, ms = 150 * second): Promise<void> {
    const { clock, lag } = this.world;
    if (lag) await this.world.lagOf(this.by, this.life);
    const machine = this.world.machineAt(target);
    const wasReachable = machine?.reachable;
    const session = clock.within(
      machine ? ms : 10 * second,
      machine?.ssh(steps(machine)) ?? new Task<Problem>(),
      "timed out",
    );
    const problem = await clock.promise(session, this.life);
    this.onAnswer?.();
    if (problem)
      throw wasReachable && machine.reachable
        ? new UserError(problem)
        : new SshError(machine?.refusal ?? "silent", problem);
  }

  private statusOf(target: Target): HostStatus {
    const [machine, node] = [this.world.machineAt(target), target.node.id];
    if (machine?.reachable)
      return machine.hasRunner ? { node, kind: "report", report: machine.report() } : { node, kind: "bare" };
    const kind = (machine?.answers && machine.refusal) || "silent";
    return { node, kind, since: this.world.clock.now, message: `it is ${kind}` };
  }

  /** A standing connection carries news at once. Silence takes time to notice, and so does the end of it. */
  private hear(link: Link): void {
    const { clock, delays } = this.world;
    const { target, machine } = link;
    const isReachable = this.world.machineAt(target)?.reachable;
    const see = (): void => {
      const status = this.statusOf(target);
      link.isDialling = false;
      link.isLive = !("since" in status);
      if (this.links.get(target.host) !== link || (!link.isLive && link.status?.kind === status.kind)) return;
      link.status = status;
      this.onNews?.(status);
      this.onAnswer?.();
    };
    if (this.life.over || link.isDialling) return;
    if (link.isLive && isReachable) see();
    else {
      Object.assign(link, { isLive: false, isDialling: true });
      clock.after(isReachable ? (link.status ? 2 * second : (machine?.dialMs ?? 0)) : delays.notice(), see, this.life);
    }
  }

  private drop(test: (link: Link) => boolean): void {
    for (const [host, link] of this.links) {
      if (!test(link)) continue;
      link.machine?.listeners.delete(link.listener);
      this.links.delete(host);
    }
  }
}
