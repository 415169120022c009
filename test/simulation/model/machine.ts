// One host, its runner, and the jobs on it.

import type { HostCommand } from "../../../control/launch.ts";
import { type HostReport, type HostSetup, hasFinished, type JobRecord, type JobSpec } from "../../../fleet/job.ts";
import { hostNames, locate } from "../../../fleet/layout.ts";
import type { JobAttempt } from "../../../fleet/next-step.ts";
import { type Life, minute, type Steps, second, Task } from "./clock.ts";
import type { World } from "./world.ts";

export interface Spec {
  readonly replica: string;
  readonly hash: string;
  /** `serve` runs for ever, and `exit 1 after 5` is in seconds. */
  readonly command: string;
  readonly runId: string;
  /** Its `FLEET_RUN_ID`. */
  readonly run: string;
  readonly code?: string;
  readonly point?: string;
  readonly outputs?: readonly string[];
  readonly share?: string;
  readonly setup?: string;
  readonly ready?: string;
  readonly image?: string;
  readonly build?: string;
  readonly work?: string;
  readonly port: number;
  readonly hosts: readonly string[];
  readonly usesChips: boolean;
  readonly heartbeatMs?: number;
  readonly onNotice: "signal" | "ignore";
}

export interface Job {
  readonly machine: Machine;
  readonly spec: Spec;
  record: JobRecord;
  process?: Life;
  /** When it stopped touching its heartbeat; null if it has not yet begun to. */
  hungAt?: number | null;
  log: string;
}

export type Actor = "watchdog" | "second watchdog" | "person";

/** What went wrong, if anything did. */
export type Problem = string | undefined;

interface Init {
  readonly request: string;
  readonly generation: number;
  readonly since: number;
  readonly work: Task<Problem>;
}

/** A `setup` or `ready` takes as many seconds as it says, as in `sleep 90`. */
const secondsIn = (command = ""): number => Number(/sleep (\d+)/.exec(command)?.[1] ?? 0) * second;

export const deviceError = "RuntimeError: TPU initialization failed: open(/dev/accel0): Input/output error";

export class Machine {
  readonly jobs = new Map<string, Job>();
  /** By replica, the record that it had if it had exited 0 when it was retired. */
  readonly retired = new Map<string, JobRecord>();
  /** By replica, the `setup` that has been run and in which boot. */
  private readonly setUp = new Map<string, string>();
  /** By run, the job as it last was, if it has run here since its results were last saved. */
  readonly unsaved = new Map<string, Job>();
  /** When each `init` began. */
  readonly inits: number[] = [];
  hasRunner = false;
  /** Every job that uses its chips fails, with this in its log. */
  defect?: string;
  diskPercent = 20;
  /** How long its jobs take to end once they are told to. */
  stopMs = second;
  dialMs = 200;
  /** It is up, and does not let us in. */
  refusal?: "denied" | "stranger";
  /** Since when it has been off, booting or out of reach. */
  downSince?: number;
  /** Its latest spell of that, counting as one those with too short a gap between them for a dial to find. */
  lastDown = { since: 0, until: 0 };
  /** Infinite while it cannot be reached. */
  reachableSince = Number.POSITIVE_INFINITY;
  isForeign = false;
  silenced = false;
  frozen = false;
  /** It does not boot again until Google has repaired it. */
  dead = false;
  preempted = false;
  initialized = false;
  /** Its metadata server takes no guest attribute. */
  pulseless = false;
  /** Which writer wrote last, and until when if it has stopped. */
  private writer?: { readonly id: number; readonly since: number; until?: number };
  readonly listeners = new Set<() => void>();
  private boot: Life = { over: true };
  private booting: Life = { over: true };
  private boots = 0;
  /** The `init` that is at work. A later one with another request ends it. */
  private turn?: Init;
  private generation = 0;
  private prepared: number | null = null;
  private failure?: HostReport["failure"];
  /** By replica and run, the last attempt that was retired here. */
  private readonly lastAttempts = new Map<string, number>();
  /** By replica, the run that was staged here last. */
  private readonly lastRuns = new Map<string, string>();
  private readonly sessions = new Set<Task<Problem>>();

  constructor(
    private readonly world: World,
    readonly host: string,
    readonly nodeId: string,
    readonly zone: string,
  ) {
    this.changed();
  }

  get answers(): boolean {
    return this.downSince === undefined;
  }

  get reachable(): boolean {
    return this.answers && !this.refusal;
  }

  get running(): Job[] {
    return [...this.jobs.values()].filter(({ process }) => process);
  }

  /** Whatever the watchdog can hear of it. */
  get isAlive(): boolean {
    return !this.boot.over && !this.frozen;
  }

  /** Its guest attribute, which outlasts its writer. */
  get pulse(): string | undefined {
    if (!this.writer) return undefined;
    const { id, since, until = this.world.clock.now } = this.writer;
    return `${id}-${Math.floor((until - since) / (20 * second))}`;
  }

  /** For good, or until the power is cut. Its jobs hold their place, since nothing shows that they will never go on. */
  freeze(): void {
    if (this.boot.over) return;
    this.frozen = true;
    this.boot.over = true;
    for (const { process } of this.running) if (process) process.over = true;
    this.changed();
  }

  powerOn(afterMs: number): void {
    const booting = this.powerOff();
    if (this.dead) return;
    const up = (): void => {
      this.boot = { over: false };
      this.boots++;
      for (const session of this.sessions) session.finish("the connection was reset");
      this.changed();
    };
    if (afterMs > 0) this.world.clock.after(afterMs, up, booting);
    else up();
  }

  /** Its sessions hang, as they do when a machine dies without closing them. */
  powerOff(): Life {
    this.frozen = false;
    this.boot.over = true;
    this.booting.over = true;
    Object.assign(this, { turn: undefined, prepared: null });
    for (const job of this.running) this.endProcess(job, { state: "lost" });
    this.changed();
    this.booting = { over: false };
    return this.booting;
  }

  wipe(afterMs: number): void {
    this.powerOn(afterMs);
    this.jobs.clear();
    this.retired.clear();
    this.unsaved.clear();
    this.lastAttempts.clear();
    Object.assign(this, { hasRunner: false, initialized: false, generation: 0, failure: undefined });
  }

  /** Its jobs run on. */
  silence(silenced: boolean): void {
    this.silenced = silenced;
    this.changed();
  }

  changed(): void {
    const { now } = this.world.clock;
    if (this.downSince !== undefined) this.lastDown.until = now;
    const isCut = this.silenced || this.world.cutOff || this.world.cutZone === this.zone;
    this.downSince = isCut || this.boot.over ? (this.downSince ?? now) : undefined;
    if (this.downSince === now && now - this.lastDown.until > 25 * second) this.lastDown = { since: now, until: now };
    this.reachableSince = this.reachable ? Math.min(this.reachableSince, now) : Number.POSITIVE_INFINITY;
    const writes = this.isAlive && this.initialized && !this.pulseless;
    if (this.writer && !writes) this.writer.until ??= now;
    if (writes && (!this.writer || this.writer.until !== undefined))
      this.writer = { id: (this.writer?.id ?? 0) + 1, since: now };
    for (const listener of this.listeners) listener();
  }

  report(): HostReport {
    const { now } = this.world.clock;
    const jobs = [...this.jobs.values()].map(({ record, spec, hungAt }) =>
      spec.heartbeatMs && record.attempt > 0 && hungAt !== null
        ? { ...record, heartbeatAt: hungAt ?? record.endedAt ?? now }
        : { ...record, earlier: record.attempt ? 0 : this.lastAttempts.get(`${spec.replica} ${spec.run}`) },
    );
    const [host, node] = this.initialized ? [this.host, this.nodeId] : ["", ""];
    return {
      host,
      node,
      bootId: String(this.boots),
      now,
      diskPercent: this.diskPercent,
      preempted: this.preempted,
      jobs,
      retired: [...this.retired.values()],
      unsaved: [...this.unsaved.values()].map(({ spec: { replica, run, outputs } }) => ({
        replica,
        run,
        needsCopy: false,
        outputs: outputs?.length ? "unsent" : "none",
      })),
      generation: this.generation,
      prepared: this.prepared,
      failure: this.failure,
      tasks: [
        ...(this.turn ? [{ step: "init" as const, since: this.turn.since, replica: "", line: "" }] : []),
        ...jobs.flatMap(({ unready, state, replica, startedAt }) =>
          unready && state === "running" ? { step: "ready" as const, since: startedAt ?? 0, replica, line: "" } : [],
        ),
      ],
    };
  }

  /** Once begun, it runs to its end even if the caller is killed. */
  ssh(steps: Steps<Problem>): Task<Problem> {
    const { clock } = this.world;
    const session = new Task<Problem>();
    if (!this.reachable) {
      clock.after(10 * second, () => session.finish(`${this.host} does not answer`));
      return session;
    }
    this.sessions.add(session);
    session.whenDone(() => this.sessions.delete(session));
    const work = clock.spawn(steps, this.boot);
    work.whenDone(() => session.finish(this.reachable ? work.value : "the connection was lost"));
    return session;
  }

  *installRunner(): Steps<Problem> {
    yield this.world.delays.ssh();
    this.hasRunner = true;
    this.changed();
    return undefined;
  }

  *gatherEvidence(): Steps<Problem> {
    yield 0.8 * second;
    return undefined;
  }

  *save(replica: string, withOutputs: boolean): Steps<Problem> {
    const due = [...this.unsaved.values()].filter(({ spec }) => spec.replica === replica);
    const attempts = due.map(({ record }) => record.attempt);
    const wasOver = due.map(({ process }) => !process);
    yield due.some(({ spec }) => spec.outputs?.length) ? this.world.delays.upload() : 0.5 * second;
    if (this.world.saveError) return this.world.saveError;
    for (const [i, job] of due.entries()) {
      const isEarlier = this.lastRuns.get(replica) !== job.spec.run;
      const isSame = this.unsaved.get(job.spec.run) === job && job.record.attempt === attempts[i];
      const isWhole = (withOutputs || isEarlier) && wasOver[i] === true && isSame;
      this.world.results.save(job, isWhole);
      if (isWhole) this.unsaved.delete(job.spec.run);
    }
    this.changed();
    return undefined;
  }

  *carryOut(command: HostCommand, by: Actor): Steps<Problem> {
    if (command.kind === "idle") return undefined;
    if (command.kind === "init") return yield* this.init(command.setup, command.waitMs ?? 30 * minute);
    const { job, generation, readyMs } = command;
    const problem = yield* this.start(job, generation, by);
    const record = (): JobRecord | undefined => this.jobs.get(job.replica)?.record;
    for (
      let waitedMs = 0;
      readyMs && !problem && record()?.unready && generation === this.generation;
      waitedMs += second
    ) {
      if (record()?.state !== "running")
        return record()?.exitCode === 0 ? undefined : `${job.replica} ended before it was ready`;
      if (waitedMs > readyMs) return `${job.replica} is not ready`;
      yield second;
    }
    return problem;
  }

  /** False if someone has come with a later generation. */
  private raiseFence(generation: number): boolean {
    if (generation > this.generation) {
      Object.assign(this, { generation, failure: undefined });
      this.changed();
    }
    return generation >= this.generation;
  }

  /** It goes on alone after `waitMs`. */
  *init(setup: HostSetup, waitMs: number): Steps<Problem> {
    const { clock, delays } = this.world;
    yield delays.ssh();
    if (!this.hasRunner) return "this host is not set up";
    if (setup.generation < this.generation) return undefined;
    const request = JSON.stringify(setup);
    if (this.turn?.request !== request) {
      const turn = { request, generation: setup.generation, since: clock.now, work: new Task<Problem>() };
      Object.assign(this, { turn, initialized: true });
      this.inits.push(clock.now);
      this.raiseFence(setup.generation);
      const isCurrent = (): boolean => this.turn === turn && this.generation === setup.generation;
      const work = clock.spawn(this.prepare(setup, isCurrent), this.boot);
      work.whenDone(() => {
        const failure = work.value && { count: (this.failure?.count ?? 0) + 1, at: clock.now, message: work.value };
        if (isCurrent())
          Object.assign(this, failure ? { failure } : { failure: undefined, prepared: setup.generation });
        turn.work.finish(isCurrent() ? work.value : undefined);
        if (this.turn === turn) this.turn = undefined;
        this.changed();
      });
      this.changed();
    }
    const result = clock.within(waitMs, this.turn?.work ?? new Task<Problem>(), undefined);
    yield result;
    return result.value;
  }

  private *prepare({ jobs, keep }: HostSetup, isCurrent: () => boolean): Steps<Problem> {
    const specs = jobs.map((job) => this.specOf(job));
    const isNew = specs.some(({ replica, hash }) => this.jobs.get(replica)?.spec.hash !== hash);
    yield isNew ? this.world.delays.init() : this.world.delays.ssh();
    if (specs.some(({ image }) => image === "wrong")) return "manifest unknown";
    if (this.world.registryDown && isNew) return "the registry does not answer";
    for (const [replica, { spec }] of [...this.jobs])
      if (isCurrent() && !keep.includes(replica) && !specs.some(({ hash }) => hash === spec.hash))
        yield* this.unstage(replica);
    for (const spec of specs) {
      const mark = `${spec.setup} ${this.boots}`;
      if (!isCurrent() || !secondsIn(spec.setup) || this.setUp.get(spec.replica) === mark) continue;
      this.world.referee.settingUp(spec, this);
      yield secondsIn(spec.setup);
      if (isCurrent()) this.setUp.set(spec.replica, mark);
    }
    if (!isCurrent()) return undefined;
    if (specs.some(({ setup }) => setup?.startsWith("wrong"))) return "its setup failed";
    for (const { replica, run } of specs) this.lastRuns.set(replica, run);
    for (const spec of specs.filter(({ replica }) => !this.jobs.has(replica)))
      this.jobs.set(spec.replica, { machine: this, spec, record: this.newRecord(spec, 0), log: "" });
    return undefined;
  }

  *start({ replica, hash, attempt }: JobAttempt, generation: number, by: Actor): Steps<Problem> {
    yield this.world.delays.ssh();
    if (!this.raiseFence(generation)) return undefined;
    const [job, finished] = [this.jobs.get(replica), this.retired.get(replica)];
    const isSameWork = job?.spec.hash === hash ? finished?.work === job.spec.work : finished?.hash === hash;
    if (finished && finished.attempt >= attempt && isSameWork) return undefined;
    const isStaged = (): boolean => this.jobs.get(replica) === job && job?.spec.hash === hash;
    if (job && isStaged() && job.record.attempt < attempt) yield* this.endAttempt(job);
    if (!job || !isStaged()) return `${replica} is not set up on this host`;
    if (job.record.attempt < attempt) this.begin(job, attempt, by);
    return undefined;
  }

  *stop({ replica, hash, attempt }: JobAttempt): Steps<Problem> {
    yield this.world.delays.ssh();
    const job = this.jobs.get(replica);
    if (job?.spec.hash === hash && job.record.attempt <= attempt) yield* this.endAttempt(job);
    return undefined;
  }

  *retire(replica: string, generation: number): Steps<Problem> {
    yield this.world.delays.ssh();
    if (this.raiseFence(generation)) yield* this.unstage(replica);
    return undefined;
  }

  private *unstage(replica: string): Steps {
    const job = this.jobs.get(replica);
    while (job?.process) yield* this.endAttempt(job);
    if (job && hasFinished(job.record)) this.retired.set(replica, job.record);
    if (job?.record.attempt) this.lastAttempts.set(`${replica} ${job.spec.run}`, job.record.attempt);
    if (this.jobs.get(replica) === job) this.jobs.delete(replica);
    this.changed();
  }

  exit(job: Job, exitCode: number, log = ""): void {
    if (!job.process || this.frozen) return;
    job.log = log;
    this.endProcess(job, { state: "ended", exitCode, endedAt: this.world.clock.now });
    this.world.referee.exited(job);
    if (this.world.hasBucket && hasFinished(job.record))
      this.world.clock.spawn(this.save(job.spec.replica, true), this.boot);
    this.changed();
  }

  spoil(defect = deviceError): void {
    this.defect = defect;
    for (const job of this.running) if (job.spec.usesChips) this.exit(job, 1, defect);
  }

  refuse(refusal: Machine["refusal"]): void {
    this.refusal = refusal;
    this.changed();
  }

  hang(job: Job): void {
    if (!job.process || !job.spec.heartbeatMs || job.hungAt !== undefined) return;
    job.hungAt = this.world.clock.now;
    job.process.over = true;
    this.world.referee.failed(job);
    this.world.clock.after(job.spec.heartbeatMs + 5 * second, () => this.changed());
  }

  /** A job that is signalled saves its work and exits 0, which must not be taken for finishing. */
  notice({ preempted = false } = {}): void {
    this.preempted = preempted;
    for (const job of this.running) {
      job.record = { ...job.record, noticeAt: this.world.clock.now };
      if (job.spec.onNotice === "signal") this.world.clock.after(this.stopMs, () => this.exit(job, 0), job.process);
    }
    this.changed();
  }

  private begin(job: Job, attempt: number, by: Actor): void {
    const { clock, referee, broken } = this.world;
    const { spec } = job;
    job.record = {
      ...this.newRecord(spec, attempt),
      state: "running",
      startedAt: clock.now,
      unready: spec.ready ? true : undefined,
    };
    job.hungAt = undefined;
    this.retired.delete(spec.replica);
    job.process = { over: false };
    referee.started(job, by);
    this.unsaved.set(spec.run, job);
    const exit = (ms: number, code: number, log: string): void =>
      clock.after(ms, () => this.exit(job, code, log), job.process);
    const getReady = (): void => {
      job.record = { ...job.record, unready: undefined };
      this.changed();
    };
    if (spec.ready) clock.after(secondsIn(spec.ready) || 10 * second, getReady, job.process);
    const badInput = broken.get(spec.replica);
    const [, code, seconds] = /^exit (\d+) after (\d+)/.exec(spec.command) ?? [];
    if (this.defect && spec.usesChips) exit(3 * second, 1, this.defect);
    else if (broken.has(spec.command)) exit(8 * second, 1, broken.get(spec.command) ?? "");
    else if (badInput) exit(8 * second, 1, badInput);
    else if (code) exit(Number(seconds) * second, Number(code), `exiting with ${code}`);
    this.changed();
  }

  private *endAttempt(job: Job): Steps {
    const { process } = job;
    if (process) {
      job.record = { ...job.record, stopped: true };
      yield this.stopMs;
      // Half of all jobs handle SIGTERM and exit 0.
      if (job.process === process) this.exit(job, this.world.dice.chance(0.5) ? 0 : 143);
    } else if (job.record.state === "lost") {
      job.record = { ...job.record, state: "ended", endedAt: this.world.clock.now };
      this.changed();
    }
  }

  private endProcess(job: Job, change: Partial<JobRecord>): void {
    if (job.process) job.process.over = true;
    job.process = undefined;
    job.record = { ...job.record, ...change };
    this.world.referee.ended(job);
  }

  /** What a real job would do by itself, such as touching its heartbeat, is taken from its role. */
  private specOf({ env, processes, command = "", ...job }: JobSpec): Spec {
    const role =
      this.world.stack.ledger?.desired.config.deployments[`${env.FLEET_DEPLOYMENT}`]?.roles[`${env.FLEET_ROLE}`];
    const hostAt = (address: string): string[] =>
      this.world
        .nodes()
        .flatMap(
          ({ seen, machines }) => machines[seen.workers.findIndex(({ internal }) => internal === address)]?.host ?? [],
        );
    const own =
      env.FLEET_WORLD_SIZE === "1" ? [this.host] : hostNames(locate(this.host).slice, Number(env.FLEET_WORLD_SIZE));
    const hosts = processes[0]?.MEGASCALE_NUM_SLICES
      ? `${env.FLEET_PEERS}`.split(",").map((address) => hostAt(address)[0] ?? "gone")
      : own;
    const port = Number(processes[0]?.FLEET_PORT);
    return {
      ...job,
      command,
      hosts,
      port,
      runId:
        env.FLEET_RUN_ID?.split("-")
          .at(-1)
          ?.replace(/\.r\d+$/, "") ?? "",
      run: env.FLEET_RUN_ID ?? "",
      code: job.workdir?.object,
      heartbeatMs: role?.heartbeat,
    };
  }

  private newRecord({ replica, hash, work, port }: Spec, attempt: number): JobRecord {
    const blank = { pid: null, startedAt: null, endedAt: null, exitCode: null, noticeAt: null, heartbeatAt: null };
    return {
      version: 1,
      replica,
      hash,
      work,
      port,
      attempt,
      state: "staged",
      bootId: String(this.boots),
      stopped: false,
      ...blank,
    };
  }
}
