// The Engine port: Pulumi's state and lock, and what the engine and its providers do for the shipped program.

import { reasonOf } from "../../../cloud/tpu-api/reasons.ts";
import type { HostCommand } from "../../../control/launch.ts";
import { outliveLease } from "../../../control/lease.ts";
import type { Clock, Engine, FleetState, Store } from "../../../control/ports.ts";
import { type Resources, runProgram } from "../../../control/program.ts";
import { deleteAndWait, isAsSeen } from "../../../control/removal.ts";
import { patienceOf, type RepairRun, type Run, type RunFailure, type RunResult } from "../../../control/run.ts";
import { readPlan } from "../../../control/stored-plan.ts";
import { commandName } from "../../../fleet/applied.ts";
import { type Located, nodePath, ownerLabel, type TpuNode } from "../../../fleet/cloud.ts";
import { UserError } from "../../../fleet/errors.ts";
import type { Guard } from "../../../fleet/guards.ts";
import type { Target } from "../../../fleet/host-status.ts";
import { locate } from "../../../fleet/layout.ts";
import { type Desired, type Ledger, newLedger } from "../../../fleet/ledger.ts";
import type { Plan, SlicePlan } from "../../../fleet/plan/types.ts";
import type { Wishes } from "../../../fleet/wishes.ts";
import { hour, type Life, type Steps, second, Task } from "./clock.ts";
import { ModelHosts } from "./hosts.ts";
import type { Actor, Problem } from "./machine.ts";
import { ModelSlices, ModelStore } from "./ports.ts";
import type { World } from "./world.ts";

export const owner = "simulated";
export const project = "project";

export type How = "pulumi up" | "tpu-fleet up";
/** Makes a person's edit from the plan that their run finds, as components/desired.ts does. */
export type Editor = (ledger: Ledger | undefined, store: Store) => Promise<{ desired: Desired; wishes?: Wishes }>;
type Result = RunResult & { readonly error?: string };

export class Stack {
  /** The state's copy of the plan. */
  copy?: Ledger;
  /** By slice, where its V2Vm is. */
  vms = new Map<string, Located>();
  /** By slice, the option that its V2Vm has in the state. It goes with the entry. */
  guards = new Map<string, Guard>();
  components = new Set<string>();
  /** By name, the node that each Command last ran on. */
  commands = new Map<string, string>();
  /** The `limits.expires` that a person's run last stored, and so announced. */
  announced?: string;
  /** The run that holds the lock, or who has left one behind. */
  run?: ModelRun;
  staleLock?: string;
  /** An earlier release wrote the state last. */
  needsMigrating = false;
  /** Goes up with every write. */
  stamp = 0;
  lastRunAt = 0;
  /** For how long runs that have ended held the lock. */
  heldMs = 0;

  constructor(private readonly world: World) {}

  /** The plan that counts: the Store's, or else the state's copy. */
  get ledger(): Ledger | undefined {
    return this.copy && (this.world.storedPlan(this.copy) ?? this.copy);
  }

  async read(store: Store): Promise<FleetState> {
    const state = this.export();
    return { ...state, ledger: state.ledger && (await readPlan(store, state.ledger)) };
  }

  private export(): FleetState {
    const pathOf = (slice: string): string => nodePath(project, this.vms.get(slice) ?? { zone: "", name: "" });
    return {
      ledger: this.copy,
      needsMigrating: this.needsMigrating,
      nodes: new Set([...this.vms.keys()].map(pathOf)),
      guards: new Map([...this.guards].map(([slice, guard]) => [pathOf(slice), guard])),
      slices: new Set(this.components),
      commands: new Map(this.commands),
      hostKeys: new Map(),
      published: [],
    };
  }

  /** Returns what puts the resources back as they are now. */
  checkpoint(): () => void {
    const { copy, needsMigrating, vms, components, commands } = this;
    const saved = {
      copy,
      needsMigrating,
      vms: new Map(vms),
      components: new Set(components),
      commands: new Map(commands),
    };
    return () => void Object.assign(this, saved);
  }

  /** As `pulumi stack import` does, or with nothing to restore, the loss of the state. */
  overwrite(restore?: () => void): void {
    Object.assign(this, { copy: undefined, vms: new Map(), components: new Set(), commands: new Map() });
    restore?.();
    this.world.referee.stateWasOverwritten(this.ledger);
    this.written();
  }

  written(): void {
    this.stamp++;
    this.world.changed();
  }

  /** A person's runs, each made once the lock is free, as stack/apply.ts makes them. */
  *up(desired: Desired | Editor, how: How): Steps<Result> {
    for (let resumes = false; ; resumes = true) {
      while (this.run || this.staleLock) yield this.run?.result ?? 10 * second;
      const founds = how === "tpu-fleet up" && !this.copy;
      const run: Run = how === "pulumi up" ? { kind: "plain" } : resumes ? { kind: "resume" } : { kind: "up", founds };
      const { result } = new ModelRun(this.world, desired, "person", run);
      yield result;
      if (!founds || result.value?.outcome !== "done") return result.value as Result;
    }
  }

  portFor(by: Actor, life: Life, onEnd: () => void): Engine {
    const { clock } = this.world;
    const repair = async (run: RepairRun, signal: AbortSignal): Promise<RunResult> => {
      const begun =
        !this.run && !this.staleLock && this.ledger && new ModelRun(this.world, this.ledger.desired, by, run);
      if (begun) signal.addEventListener("abort", () => begun.kill());
      const busy: Result = { outcome: "busy", failures: [] };
      return clock.promise(begun ? begun.result : clock.within(second, new Task<Result>(), busy), life).finally(onEnd);
    };
    return {
      stamp: async () => String(this.stamp),
      readState: () => this.read(new ModelStore(this.world, by, life)),
      lockHolder: async () => this.run?.by ?? this.staleLock,
      pruneHistory: async () => {},
      repair,
    };
  }
}

class ModelRun implements Resources {
  readonly isPreview = false;
  readonly result = new Task<Result>();
  private readonly life: Life = { over: false };
  private readonly clock: Clock;
  private readonly slices: ModelSlices;
  private readonly failures: RunFailure[] = [];
  /** The names of the slices and Commands that the program has declared. */
  private readonly declared = new Set<string>();
  /** Our own runs write the state only at their end, so a kill loses that. */
  private readonly undo?: () => void;
  private overheadMs = 0;
  private hasKeptCopy = false;

  constructor(
    private readonly world: World,
    private readonly edit: Desired | Editor,
    readonly by: Actor,
    private readonly run: Run,
  ) {
    this.clock = world.clock.portFor(this.life);
    this.slices = new ModelSlices(world, by, this.life);
    if (run.kind !== "plain") this.undo = world.stack.checkpoint();
    world.referee.forgetWhatWasTold("person");
    Object.assign(world.stack, { run: this, lastRunAt: world.clock.now });
    world.changed();
    world.clock.launch(async () => this.end(await this.update()), this.life);
    world.clock.after(hour, () => this.kill(), this.life);
    if (run.kind === "repair") world.clock.launch(() => this.endWithLease(run.lease), this.life);
  }

  /** What it has asked of the cloud and the hosts goes on without it. */
  kill(): void {
    if (!this.life.over) this.undo?.();
    this.end(this.failed("pulumi was killed"));
  }

  objections = async () => [];
  describe = async () => {};
  showProgress = async () => {};
  warn = async () => {};
  addSshKey = async () => {};
  prepare = () => this.clock.sleep(0.2 * this.overheadMs);

  async keepCopy(ledger: Ledger): Promise<void> {
    if (!this.hasKeptCopy) this.world.stack.copy = { ...ledger, stamp: undefined };
    this.hasKeptCopy = true;
    this.world.stack.needsMigrating = false;
    if (this.by === "person") this.world.stack.announced = ledger.desired.config.limits.expires;
    this.world.referee.recorded(ledger);
    this.world.stack.written();
  }

  /** As components/tpu-slice.ts declares it. */
  async slice(plan: SlicePlan): Promise<TpuNode | undefined> {
    const { cloud, stack } = this.world;
    const { name, action, node, zone } = plan;
    const at = { zone, name: plan.nodeName };
    this.declared.add(name);
    if (!this.isTarget(name, "nodes")) return action === "keep" ? node : undefined;
    stack.components.add(name);
    if (plan.clear && !(await deleteAndWait(this.slices, plan))) return undefined;
    const isGroup = plan.slice?.pool.api === "compute";
    if (isGroup && action === "replace" && !plan.clear && node && !(await isAsSeen(this.slices, node)))
      return undefined;
    // The engine deletes by name, whatever the node has become since the plan.
    const undeleted = action === "replace" && node && (await this.settle(cloud.remove(node, this.by, true)));
    if (!undeleted && (action === "replace" || action === "create" || (!plan.inState && action !== "import")))
      stack.vms.delete(name);
    if (action === "wait" || action === "keep") return action === "keep" ? node : undefined;

    const message = undeleted || (action === "import" ? cloud.errorIn(zone) : await this.create(plan));
    if (message)
      this.failures.push({ kind: "resource", slice: name, message, reason: reasonOf(message), isSlow: false });
    const made = cloud.get(at);
    if (message || !made || action === "request") return undefined;
    if (action === "import" && node?.labels[ownerLabel] !== owner)
      cloud.update(made, { labels: { [ownerLabel]: owner } });
    stack.vms.set(name, at);
    stack.guards.delete(name);
    stack.written();
    return action === "import" ? node : made.seen.phase === "up" ? made.seen : undefined;
  }

  /** One that fails stays as it was. */
  async command(target: Target, step: string, command: HostCommand): Promise<boolean> {
    const { stack, clock } = this.world;
    const [name, { slice }] = [commandName(target.host, step), locate(target.host)];
    this.declared.add(name);
    await this.world.lagOf(this.by, this.life);
    const machine = this.world.machineAt(target);
    const message = machine
      ? await clock.promise(machine.ssh(machine.carryOut(command, this.by)), this.life)
      : "no answer";
    if (message) return !this.failures.push({ kind: "host", slice, message });
    stack.commands.set(name, target.node.id);
    stack.written();
    return true;
  }

  holdCommand(_host: string, name: string): void {
    this.declared.add(name);
  }

  private async endWithLease(id: string | undefined): Promise<void> {
    await outliveLease(
      { store: new ModelStore(this.world, this.by, this.life), clock: this.world.leaseClock.portFor(this.life) },
      id ?? "",
    );
    this.kill();
  }

  /** Refreshes, runs the program, and deletes what that has not declared. */
  private async update(): Promise<Result> {
    const { world, run, clock, slices } = this;
    const { stack, cloud } = world;
    this.overheadMs = world.delays.run();
    await clock.sleep(0.6 * this.overheadMs);
    if (cloud.error) return this.failed(cloud.error);
    for (const [slice, at] of stack.vms)
      if (!cloud.errorIn(at.zone) && !cloud.get(at) && this.isTarget(slice, "nodes")) stack.vms.delete(slice);

    const store = new ModelStore(world, this.by, this.life);
    const ports = { clock, slices, store, hosts: new ModelHosts(world, this.by, this.life) };
    const running = stack.read(store).then(async (state) => {
      const stored = run.kind === "repair" || run.kind === "resume" ? state.ledger?.desired : undefined;
      const edit = stored ?? this.edit;
      const { desired, wishes } =
        typeof edit === "function" ? await edit(state.ledger, store) : { desired: edit, wishes: undefined };
      const ledger = state.ledger ?? newLedger(`fleet of ${clock.now()}`, "stack", owner, desired);
      return runProgram({ ...ports, resources: this, run, state, ledger, desired, wishes });
    });
    const ran = await running.catch((error: unknown) => {
      if (error instanceof UserError) return error.message;
      throw error;
    });
    if (typeof ran === "string") return this.failed(ran);

    const isDropped = (name: string): boolean => !this.declared.has(name);
    for (const name of [...stack.commands.keys()].filter(isDropped))
      if (this.isTarget(locate(name.split(".")[0] ?? "").slice, "scope")) stack.commands.delete(name);
    const dropped = [...stack.components].filter((slice) => isDropped(slice) && this.isTarget(slice, "nodes"));
    await Promise.all(dropped.map((slice) => this.release(slice, ran.plan)));
    await clock.sleep(0.2 * this.overheadMs);
    return { outcome: this.failures.length > 0 ? "failed" : "done", failures: [...this.failures, ...ran.failures] };
  }

  private async release(slice: string, plan: Plan | undefined): Promise<void> {
    const { cloud, stack } = this.world;
    const [vm, request] = [stack.vms.get(slice), plan?.slices.find(({ name }) => name === slice)?.request];
    const at = vm ?? request;
    if (at && (await this.settle(cloud.remove(at, this.by, Boolean(vm))))) return;
    stack.vms.delete(slice);
    stack.components.delete(slice);
  }

  /** The provider retries a 429 until its timeout. A create that outlasts that goes on, and is not in the state. */
  private async create({ slice, zone, nodeName, action }: SlicePlan): Promise<Problem> {
    const { cloud, clock } = this.world;
    const { createMs } = patienceOf[this.run.kind];
    const { acceleratorType, capacity = "on-demand", externalIps = true } = slice?.pool ?? {};
    const labels = { [ownerLabel]: owner };
    const wanted = { name: nodeName, zone, acceleratorType: acceleratorType?.type, capacity, externalIps, labels };
    if (action === "request") return cloud.request({ ...wanted, runMs: slice?.pool.maxRun });
    const group = slice?.pool.api === "compute" ? { waits: slice.pool.waits } : undefined;
    const operation = cloud.create({ ...wanted, group, runMs: slice?.pool.maxRun });
    if (typeof operation !== "string")
      return this.settle(clock.within(createMs, operation, group ? undefined : "timeout while waiting for it"));
    if (operation.startsWith("Quota")) await this.clock.sleep(createMs);
    return operation;
  }

  private async settle(operation: string | Task<Problem>): Promise<Problem> {
    return typeof operation === "string" ? operation : this.world.clock.promise(operation, this.life);
  }

  private isTarget(slice: string, of: "scope" | "nodes"): boolean {
    return this.run.kind !== "repair" || this.run[of].includes(slice);
  }

  private failed(message: string): Result {
    return { outcome: "failed", failures: [...this.failures, { kind: "run", message }], error: message };
  }

  private end(result: Result): void {
    const { stack, clock } = this.world;
    if (this.life.over) return;
    this.life.over = true;
    stack.run = undefined;
    stack.heldMs += clock.now - stack.lastRunAt;
    stack.written();
    this.result.finish(result);
  }
}
