// The TPU API: nodes and queued requests, with quota, capacity and the create rate limit.

import { reasonOf } from "../../../cloud/tpu-api/reasons.ts";
import { phaseOf } from "../../../cloud/tpu-api/wire.ts";
import type { FailedCreate } from "../../../control/ports.ts";
import { findAccelerator } from "../../../fleet/accelerators.ts";
import {
  type Build,
  type Cloud,
  isChanging,
  isDead,
  type Located,
  ownerLabel,
  type QueuedRequest,
  type TpuNode,
} from "../../../fleet/cloud.ts";
import { hostNames } from "../../../fleet/layout.ts";
import { minute, second, Task } from "./clock.ts";
import { ModelGroups } from "./groups.ts";
import { type Actor, Machine, type Problem } from "./machine.ts";
import { owner } from "./stack.ts";
import type { World } from "./world.ts";

export type Wanted = Omit<Build, "state" | "phase" | "createdAt"> & {
  readonly runMs?: number;
  readonly group?: { readonly waits?: boolean };
};

export interface Node {
  seen: TpuNode;
  readonly machines: readonly Machine[];
  endsAt?: number;
  /** Of Compute Engine. It `isUnbuilt` while it waits for capacity, and `hasFailed` for good if it has lost a VM. */
  readonly isGroup: boolean;
  isUnbuilt?: boolean;
  hasFailed?: boolean;
  readonly gone: Task<Problem>;
  hasDeleteOperation?: boolean;
}

export const keyOf = ({ zone, name }: Located): string => `${zone}/${name}`;

export class ModelCloud {
  readonly nodes = new Map<string, Node>();
  readonly requests = new Map<string, QueuedRequest>();
  /** In slices, by zone. Without an entry there is no limit. */
  readonly quota = new Map<string, number>();
  readonly capacity = new Map<string, number>();
  /** Creates that failed inside their operation. */
  readonly failedCreates: FailedCreate[] = [];
  /** Every call that asked for a node or a place in the queue, granted or not. */
  readonly asks: { at: number; name: string; zone: string; refusal?: string }[] = [];
  /** By slice, how much longer than usual its next create or delete takes. */
  readonly stuck = { create: new Map<string, number>(), delete: new Map<string, number>() };
  /** By zone: how long a refusal takes, how long its node is then DELETING, and how long until Google says why. */
  readonly lateRefusals = new Map<string, { ms: number; teardownMs: number; lagMs: number }>();
  createsPerMinute = 91;
  /** What every call answers, while there is an outage. */
  error?: string;
  /** Zones in which every call fails, while their nodes live and die as ever. */
  readonly unreachable = new Set<string>();
  /** What reads of guest attributes alone answer. */
  attributeError?: string;
  /** The time that Google's answers give. */
  timeOf = (now: number): number | undefined => now;
  onReady?: (node: Node) => void;
  private serial = 0;
  private addresses = 0;

  readonly groups: ModelGroups;

  constructor(private readonly world: World) {
    this.groups = new ModelGroups(world);
  }

  list(): Cloud {
    return { nodes: Array.from(this.nodes.values(), ({ seen }) => seen), requests: [...this.requests.values()] };
  }

  /** What a call about that zone answers, if it fails. */
  errorIn(zone: string | undefined): Problem {
    return this.error ?? (this.unreachable.has(zone ?? "") ? `Google could not reach ${zone}` : undefined);
  }

  setReachable(zone: string, reachable: boolean): void {
    if (reachable) this.unreachable.delete(zone);
    else this.unreachable.add(zone);
    this.world.changed();
  }

  get(at: Located): Node | undefined {
    return this.nodes.get(keyOf(at));
  }

  /** A refusal, or the operation. */
  create(wanted: Wanted): string | Task<Problem> {
    return this.admit(wanted) ?? (wanted.group ? this.groups.create(wanted) : this.build(wanted));
  }

  request(wanted: Wanted): Problem {
    const refusal = this.admit(wanted);
    if (refusal) return refusal;
    this.setRequest({ ...wanted, createdAt: this.world.clock.now, state: "WAITING_FOR_RESOURCES" });
    this.world.clock.after(30 * second, () => this.serveQueue());
    return undefined;
  }

  setCapacity(zone: string, slices: number | undefined): void {
    if (slices === undefined) this.capacity.delete(zone);
    else this.capacity.set(zone, slices);
    this.serveQueue();
  }

  /** Whatever has that name: its request, and with `force` its node. */
  remove(at: Located, by: Actor, force: boolean): string | Task<Problem> {
    const [error, node, asked] = [this.errorIn(at.zone), this.get(at), this.requests.get(keyOf(at))];
    if (error) return error;
    if (node && force) {
      if (node.isGroup ? node.seen.phase === "deleting" : isChanging(node.seen)) return "unable to queue the operation";
      this.world.referee.deleting(node, by);
      if (asked) this.setRequest({ ...asked, state: "DELETING" });
      return this.deleteByHand(node);
    }
    if (asked) {
      if (!["WAITING_FOR_RESOURCES", "SUSPENDED", "FAILED"].includes(asked.state))
        return `DeleteQueuedResource is not supported when state is ${asked.state}`;
      this.world.referee.withdrawing(asked);
      this.requests.delete(keyOf(asked));
      this.world.changed();
    }
    const nothing = new Task<Problem>();
    nothing.finish(undefined);
    return nothing;
  }

  /** The queue deletes a node of its own by itself, and suspends the request. */
  preempt(node: Node, state = "PREEMPTED"): void {
    if (!this.isUp(node)) return;
    for (const machine of node.machines) machine.powerOff();
    this.world.referee.lost(node);
    const request = this.requests.get(keyOf(node.seen));
    if (request) this.setRequest({ ...request, state: "SUSPENDING" });
    if (request) this.delete(node);
    else this.update(node, { state });
  }

  /** Its hosts die, and it stays READY. */
  sicken(node: Node): void {
    if (!this.isUp(node)) return;
    for (const machine of node.machines) machine.powerOff();
    for (const machine of node.machines) machine.dead = true;
    this.world.referee.lost(node);
    this.update(node, { inMaintenance: true });
  }

  /** A preemption that shows only as DELETING. */
  reclaim(node: Node): void {
    if (!this.isUp(node)) return;
    for (const machine of node.machines) machine.powerOff();
    this.delete(node);
  }

  vanish(node: Node): void {
    if (this.get(node.seen) !== node) return;
    for (const machine of node.machines) machine.powerOff();
    this.world.referee.lost(node);
    const key = keyOf(node.seen);
    const request = this.requests.get(key);
    this.nodes.delete(key);
    if (request?.state === "DELETING") this.requests.delete(key);
    else if (request) this.setRequest({ ...request, state: request.state === "PROVISIONING" ? "FAILED" : "SUSPENDED" });
    this.world.changed();
    node.gone.finish(undefined);
    this.serveQueue();
  }

  maintain(node: Node, forMs: number, state = "REPAIRING"): void {
    if (!this.isUp(node)) return;
    this.update(node, { state });
    for (const machine of node.machines) machine.powerOff();
    this.world.clock.after(forMs, () => this.bringUp(node, state));
  }

  update(node: Node, change: Partial<TpuNode>): void {
    node.seen = { ...node.seen, ...change, phase: phaseOf(change.state ?? node.seen.state) };
    this.world.changed();
  }

  setRequest(request: Omit<QueuedRequest, "phase">): void {
    this.requests.set(keyOf(request), { ...request, phase: phaseOf(request.state) });
    this.world.changed();
  }

  /** Makes a node whatever the quota says, as someone else's tool might have. */
  build(wanted: Wanted, request?: string): Task<Problem> {
    const { clock, delays } = this.world;
    const { name, zone } = wanted;
    const stockedOut = !this.hasRoom(zone);
    const node = this.add(wanted, request);
    const operation = new Task<Problem>();
    if (stockedOut) {
      const { ms, teardownMs = 0, lagMs = 0 } = this.lateRefusals.get(zone) ?? { ms: delays.stockout() };
      const message = `There is no more capacity in the zone "${zone}"; you can try in another zone`;
      const explain = (): void => {
        this.failedCreates.push({ name, zone, reason: reasonOf(message), at: clock.now });
        operation.finish(message);
      };
      if (teardownMs > 0) clock.after(ms, () => this.update(node, { state: "DELETING" }));
      if (lagMs > 0) clock.after(ms + teardownMs + lagMs, explain);
      clock.after(ms + teardownMs, () => {
        this.vanish(node);
        if (lagMs === 0) explain();
      });
    } else this.construct(node, wanted, operation);
    return operation;
  }

  /** Lists it as CREATING. */
  add(wanted: Wanted, request?: string): Node {
    const { clock } = this.world;
    const { name, zone } = wanted;
    const id = String(++this.serial);
    const hosts = hostNames(name, findAccelerator(wanted.acceleratorType ?? "")?.hosts ?? 1);
    const blank = { inMaintenance: false, metadata: {}, workers: [] };
    const node: Node = {
      seen: { ...wanted, ...blank, id, request, state: "CREATING", phase: "creating", createdAt: clock.now },
      machines: hosts.map((host) => new Machine(this.world, host, id, zone)),
      isGroup: wanted.group !== undefined,
      gone: new Task(),
    };
    this.nodes.set(keyOf(wanted), node);
    this.world.changed();
    return node;
  }

  construct(node: Node, wanted: Wanted, operation: Task<Problem>): void {
    const { clock, delays } = this.world;
    const { name } = wanted;
    if (wanted.labels[ownerLabel] === owner) this.world.referee.created(node);
    clock.after(delays.create() + this.delayOf("create", name), () => {
      if (wanted.runMs) this.endAfter(node, wanted.runMs);
      this.bringUp(node, "CREATING");
      operation.finish(undefined);
    });
  }

  /** A node that belongs to another stack, or with no `stack`, to none. */
  buildForeign(wanted: Omit<Wanted, "labels">, stack?: string): void {
    this.build({ ...wanted, labels: stack ? { [ownerLabel]: stack } : {} });
    for (const machine of this.get(wanted)?.machines ?? []) machine.isForeign = stack !== undefined;
  }

  /** At the end of a flex-start run, its machines go in whatever state they are. */
  endAfter(node: Node, ms: number): void {
    node.endsAt = this.world.clock.now + ms;
    this.update(node, { endsAt: node.endsAt });
    this.world.clock.after(ms, () => this.vanish(node));
  }

  private isUp(node: Node): boolean {
    return this.get(node.seen) === node && node.seen.state === "READY";
  }

  private bringUp(node: Node, from: string): void {
    if (this.get(node.seen) !== node || node.seen.state !== from) return;
    const workers = node.machines.map(() => ({ internal: `address-${++this.addresses}` }));
    this.update(node, { state: "READY", workers, inMaintenance: false });
    for (const machine of node.machines) machine.dead = false;
    for (const machine of node.machines) machine.wipe(this.world.delays.boot());
    const request = this.requests.get(keyOf(node.seen));
    if (request) this.setRequest({ ...request, state: "ACTIVE" });
    this.onReady?.(node);
  }

  /** Through the API, which leaves an operation. */
  deleteByHand(node: Node): Task<Problem> {
    node.hasDeleteOperation = true;
    return this.delete(node);
  }

  /** Its jobs run on until the very end, which is the worst case. */
  delete(node: Node): Task<Problem> {
    this.update(node, { state: "DELETING" });
    const ms = this.world.delays.delete() + this.delayOf("delete", node.seen.name);
    this.world.clock.after(ms, () => this.vanish(node));
    return node.gone;
  }

  private delayOf(verb: "create" | "delete", name: string): number {
    const ms = this.stuck[verb].get(name) ?? 0;
    this.stuck[verb].delete(name);
    return ms;
  }

  private admit(wanted: Wanted): Problem {
    const { name, zone } = wanted;
    if (this.errorIn(zone)) return this.errorIn(zone);
    const refusal = this.objection(wanted);
    this.asks.push({ at: this.world.clock.now, name, zone, refusal });
    this.world.referee.asking(wanted);
    return refusal;
  }

  /** A dead node holds quota, and so does a request in any state. */
  private objection(wanted: Wanted): Problem {
    const { zone } = wanted;
    if (this.get(wanted) || this.requests.has(keyOf(wanted))) return `Resource '${wanted.name}' already exists`;
    if (wanted.group) return undefined;
    if ((this.asks.at(-this.createsPerMinute)?.at ?? 0) > this.world.clock.now - minute)
      return "Quota exceeded for limit 'Maximum number of CreateNode requests per minute'";
    const limit = this.quota.get(zone);
    if (limit === undefined) return undefined;
    const held = new Set([...this.nodes.keys(), ...this.requests.keys()].filter((key) => key.startsWith(`${zone}/`)));
    return held.size < limit
      ? undefined
      : `Quota limit 'TPUPerProjectPerZoneForTPUAPI' has been exceeded. Limit: ${limit} in zone ${zone}.`;
  }

  hasRoom(zone: string): boolean {
    const room = this.capacity.get(zone);
    return (
      room === undefined ||
      [...this.nodes.values()].filter(({ seen, isUnbuilt }) => seen.zone === zone && !isDead(seen) && !isUnbuilt)
        .length < room
    );
  }

  private serveQueue(): void {
    for (const request of this.requests.values()) {
      if (request.state !== "WAITING_FOR_RESOURCES" || !this.hasRoom(request.zone)) continue;
      this.setRequest({ ...request, state: "PROVISIONING" });
      this.build(request, request.name);
    }
  }
}
