// The Pulumi stack, and one run of the program on it, step for step as components/fleet.ts and tpu-slice.ts take them.
import { nodePath, ownerLabel, type TpuNode } from "../../../fleet/cloud.ts";
import type { Guard } from "../../../fleet/guards.ts";
import { type Ledger, newLedger, type Order, zonesOf } from "../../../fleet/ledger.ts";
import type { Plan, SlicePlan } from "../../../fleet/plan/types.ts";
import type { Receipt } from "../../../fleet/receipt.ts";
import { revisionOf } from "../../../fleet/repair.ts";
import { withRefusals } from "../../../fleet/shortage.ts";
import type { Action, Observation, Outcome } from "../../../watchdog/types.ts";
import { hour, type Life, minute, type Steps, second, Task, wait, waitAll } from "./clock.ts";
import type { Wanted } from "./cloud.ts";
import { launch } from "./launch.ts";
import type { Actor, Problem } from "./machine.ts";
import type { World } from "./world.ts";

export const owner = "simulated";
export const project = "project";

type RepairAction = Extract<Action, { kind: "repair" }>;
export type RunResult = Omit<Outcome, "action">;

/** How long each kind of run waits for a create, and for a new host to answer. */
const patiences = {
  "pulumi up": { createMs: 10 * minute, bootMs: 5 * minute },
  "tpu-fleet up": { createMs: minute, bootMs: minute },
  repair: { createMs: 15 * second, bootMs: 10 * second },
};
export type How = keyof typeof patiences;

export class Stack {
  ledger?: Ledger;
  /** By slice, where its V2Vm is. */
  vms = new Map<string, { zone: string; name: string }>();
  /** By slice, the option that its V2Vm has in the state. It goes with the entry. */
  guards = new Map<string, Guard>();
  components = new Set<string>();
  /** By host, then by step. */
  receipts = new Map<string, Map<string, Receipt>>();
  /** The `limits.expires` that a person's run last stored, and so announced. */
  announced?: string;
  /** The run that holds the lock. */
  run?: Run;
  /** Goes up with every write. */
  stamp = 0;
  lastRunAt = 0;
  /** For how long runs that have ended held the lock. */
  heldMs = 0;

  constructor(private readonly world: World) {}

  applied(): Observation["applied"] {
    const inits = new Map<string, Receipt>();
    const attempts = new Map<string, number>();
    for (const [host, steps] of this.receipts)
      for (const [step, receipt] of steps) {
        if (step === "init") inits.set(host, receipt);
        const { replica, attempt = 0 } = receipt;
        if (replica) attempts.set(replica, Math.max(attempt, attempts.get(replica) ?? 0));
      }
    const nodes = new Set(Array.from(this.vms.values(), (at) => nodePath(project, at)));
    const guards = new Map<string, Guard>();
    for (const [slice, guard] of this.guards) {
      const at = this.vms.get(slice);
      if (at) guards.set(nodePath(project, at), guard);
    }
    return { nodes, guards, inits, attempts, slices: new Set(this.components) };
  }

  written(): void {
    this.stamp++;
    this.world.changed();
  }

  /** A person's run, made once the lock is free. */
  *up(order: Order, how: How): Steps<RunResult> {
    while (this.run) yield this.run.result;
    return yield* wait(new Run(this.world, order, "person", how).result);
  }

  *repair(action: RepairAction, by: Actor): Steps<RunResult> {
    if (this.run || !this.ledger) {
      yield second;
      return { gaveWay: true };
    }
    return yield* wait(new Run(this.world, this.ledger.order, by, "repair", action).result);
  }
}

export class Run {
  readonly result = new Task<RunResult>();
  readonly life: Life = { over: false };
  readonly failures: { slice: string; create: boolean; message: string }[] = [];
  readonly patience: { createMs: number; bootMs: number };
  private readonly scope?: ReadonlySet<string>;
  /** `tpu-fleet up` writes all but the ledger once, at its end, so a kill leaves this. */
  private readonly checkpoint?: Pick<Stack, "vms" | "components" | "receipts">;

  constructor(
    readonly world: World,
    private readonly order: Order,
    readonly by: Actor,
    how: How,
    private readonly brief?: RepairAction,
  ) {
    this.scope = brief && new Set(brief.repair.scope);
    this.patience = patiences[how];
    const { vms, components, receipts } = world.stack;
    if (how === "tpu-fleet up") this.checkpoint = structuredClone({ vms, components, receipts });
    world.stack.run = this;
    world.stack.lastRunAt = world.clock.now;
    world.changed();
    const program = world.clock.spawn(this.program(), this.life);
    program.whenDone(() => this.end({ failures: this.failures, ...program.value }));
    world.clock.after(hour, () => this.kill(), this.life);
  }

  inScope(slice: string): boolean {
    return this.scope?.has(slice) ?? true;
  }

  /** What it has asked of the cloud and the hosts goes on without it. */
  kill(): void {
    if (!this.life.over) Object.assign(this.world.stack, this.checkpoint);
    this.end({ error: "pulumi was killed" });
  }

  spawn<T>(steps: Steps<T>): Task<T> {
    return this.world.clock.spawn(steps, this.life);
  }

  private end(result: RunResult): void {
    if (this.life.over) return;
    this.life.over = true;
    this.world.stack.run = undefined;
    this.world.stack.heldMs += this.world.clock.now - this.world.stack.lastRunAt;
    this.world.stack.written();
    this.result.finish(result);
  }

  private mayTouchNode(slice: string): boolean {
    return this.brief?.nodes.includes(slice) ?? true;
  }

  private *program(): Steps<RunResult> {
    const { world, order, brief } = this;
    const { stack, cloud, clock } = world;
    const overheadMs = world.delays.run();
    yield 0.6 * overheadMs;
    if (cloud.error) return { error: cloud.error };
    for (const [slice, at] of stack.vms)
      if (!cloud.errorIn(at.zone) && !cloud.get(at) && this.mayTouchNode(slice)) stack.vms.delete(slice);
    const ledger = stack.ledger ?? newLedger("fleet", "stack", owner, order);
    if (brief && revisionOf(ledger) !== brief.repair.revision) return { gaveWay: true };

    const shortages = brief?.shortages ?? withRefusals({}, world.recentRefusals());
    const seen = cloud.list(zonesOf(order.config, ledger));
    const input = { order, ledger, shortages, cloud: seen, applied: stack.applied(), now: clock.now };
    const plan = world.rules.planFleet({ ...input, repair: brief?.repair });
    if (!brief && plan.refusals.length > 0) return { error: plan.refusals.join("\n") };
    yield 0.2 * overheadMs;
    stack.ledger = plan.ledger;
    if (!brief) stack.announced = order.config.limits.expires;
    stack.written();

    const nodes = new Map<string, Task<TpuNode | undefined>>();
    for (const slice of plan.slices) {
      if (slice.action !== "release") nodes.set(slice.name, this.spawn(this.declare(slice)));
      else if (slice.clear && this.inScope(slice.name)) cloud.remove(slice, this.by);
    }
    yield* launch(this, plan, nodes);
    yield* waitAll([...nodes.values()]);
    const dropped = [...stack.vms].filter(([slice]) => !nodes.has(slice) && this.inScope(slice));
    const isTaken = dropped.some(([, at]) => cloud.get(at) && cloud.get(at)?.seen.labels[ownerLabel] !== owner);
    if (isTaken) return { error: "no longer this stack's, so nothing was released" };
    yield* this.deleteUndeclared(plan, nodes);
    yield 0.2 * overheadMs;
    return {};
  }

  private *declare(plan: SlicePlan): Steps<TpuNode | undefined> {
    const { cloud, stack } = this.world;
    const { name, action, node, zone } = plan;
    const at = { zone, name: plan.nodeName };
    const failed = (message: string): undefined => void this.failures.push({ slice: name, create: true, message });
    if (!this.mayTouchNode(name)) return action === "keep" ? node : undefined;
    stack.components.add(name);

    // The engine deletes by name, and our own removal only what is still as it was seen.
    const doomed = action === "replace" ? { node: node && cloud.get(node)?.seen } : plan.clear && plan;
    const uncleared = doomed ? yield* settle(cloud.remove(doomed, this.by)) : undefined;
    if (uncleared) return failed(uncleared);
    if (plan.clear && node && cloud.get(node)?.seen.id === node.id) return undefined;
    if (plan.clear && plan.request && cloud.list([plan.request.zone]).requests.some((r) => r.name === plan.nodeName))
      return undefined;
    if (action === "replace" || action === "create" || (!plan.inState && action !== "import")) stack.vms.delete(name);
    if (action === "wait") return undefined;
    if (action === "keep") return node;
    if (action === "request") {
      const refusal = cloud.request(this.wanted(plan));
      return refusal ? failed(refusal) : undefined;
    }
    const problem = action === "import" ? cloud.errorIn(zone) : yield* this.create(plan);
    const made = cloud.get(at);
    if (problem || !made) return failed(problem ?? "not found");
    if (action === "import" && node?.labels[ownerLabel] !== owner)
      cloud.update(made, { labels: { [ownerLabel]: owner } });
    stack.vms.set(name, at);
    stack.guards.delete(name);
    stack.written();
    return action === "import" ? node : made.seen.state === "READY" ? made.seen : undefined;
  }

  /** The provider retries a 429 until its timeout. A create that outlasts that goes on, and is not in the state. */
  private *create(plan: SlicePlan): Steps<Problem> {
    const { cloud, clock } = this.world;
    const operation = cloud.create(this.wanted(plan));
    if (typeof operation !== "string")
      return yield* wait(clock.within(this.patience.createMs, operation, "timeout while waiting for state to be done"));
    if (operation.startsWith("Quota")) yield this.patience.createMs;
    return operation;
  }

  private wanted({ slice, zone, nodeName }: SlicePlan): Wanted {
    const { acceleratorType, capacity = "on-demand", externalIps = true } = slice?.pool ?? {};
    const labels = { [ownerLabel]: owner };
    return { name: nodeName, zone, acceleratorType: acceleratorType?.type, capacity, externalIps, labels };
  }

  /** The engine deletes by name, whatever the node has become since the plan. */
  private *deleteUndeclared(plan: Plan, declared: ReadonlyMap<string, unknown>): Steps {
    const { cloud, stack } = this.world;
    const { by } = this;
    const drop = function* (slice: string): Steps {
      const at = stack.vms.get(slice);
      const node = at && cloud.get(at)?.seen;
      const request = plan.slices.find(({ name }) => name === slice)?.request;
      if ((node || request) && (yield* settle(cloud.remove({ node, request }, by)))) return;
      stack.vms.delete(slice);
      stack.components.delete(slice);
      for (const host of stack.receipts.keys())
        if (host === slice || host.startsWith(`${slice}-w`)) stack.receipts.delete(host);
    };
    const doomed = [...stack.components].filter((slice) => !declared.has(slice) && this.mayTouchNode(slice));
    yield* waitAll(doomed.map((slice) => this.spawn(drop(slice))));
  }
}

function* settle(operation: string | Task<Problem>): Steps<Problem> {
  return typeof operation === "string" ? operation : yield* wait(operation);
}
