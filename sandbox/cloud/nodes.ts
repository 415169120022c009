import { randomBytes } from "node:crypto";
import { EventEmitter } from "node:events";
import { setTimeout as sleep } from "node:timers/promises";
import { Host, type Site } from "../hosts/host.ts";
import { stopLogins } from "../hosts/processes.ts";
import { alreadyExists, busy, notFound, notUpdatable } from "./errors.ts";
import { addressShortage, chosenRefusal, stockout } from "./limits.ts";
import { type NodeSpec, pathOf } from "./spec.ts";

export type NodeState = "CREATING" | "READY" | "REPAIRING" | "PREEMPTED" | "TERMINATED" | "DELETING";

export interface TpuNode {
  readonly path: string;
  readonly id: string;
  readonly createTime: string;
  readonly spec: NodeSpec;
  readonly queuedResource?: string;
  state: NodeState;
  /** Empty unless the node holds chips. */
  hosts: Host[];
  terminationTimestamp?: string;
  healthDescription?: string;
  /** Its hosts are dead, whatever its state says. */
  unhealthy?: boolean;
  /** Connections to its hosts that have yet to log in. */
  handshakes: number;
  /** Counts what has befallen the node, so that a slow change notices that a later one has overtaken it. */
  turn: number;
}

const SHUTDOWN_MS = 30_000;

const nodePathOf = (spec: NodeSpec): string => pathOf(spec, spec.vmNames ? "groups" : "nodes", spec.name);

/** The life of nodes. Emits `lost` with a node that has died or is being deleted, and `freed` once its chips are. */
export class Nodes extends EventEmitter {
  readonly byPath = new Map<string, TpuNode>();

  constructor(private readonly site: Site) {
    super();
  }

  get(path: string): TpuNode {
    const node = this.byPath.get(path);
    if (!node) throw notFound(path);
    return node;
  }

  checkFree(spec: NodeSpec): void {
    const path = nodePathOf(spec);
    if (this.byPath.has(path)) throw alreadyExists(path);
  }

  hasRoom(zone: string, slices: number): boolean {
    const { conditions } = this.site;
    if (conditions.has("stockout", zone)) return false;
    const capacity = conditions.settings.capacity[zone];
    return capacity === undefined || this.running().filter((spec) => spec.zone === zone).length + slices <= capacity;
  }

  /** The node is listed as CREATING from the moment of the call, even if it is bound to fail. */
  async create(spec: NodeSpec, queuedResource?: string): Promise<TpuNode> {
    const { conditions } = this.site;
    this.checkFree(spec);
    const refusal = this.hasRoom(spec.zone, 1)
      ? (chosenRefusal(conditions.settings, spec) ?? addressShortage(conditions.settings, spec, this.running()))
      : stockout(spec.zone);
    const node: TpuNode = {
      path: nodePathOf(spec),
      // Past 2^53, as real ids are, so that a client which reads it as a number gets it wrong.
      id: String((randomBytes(8).readBigUInt64BE() >> 2n) | (1n << 62n)),
      createTime: new Date().toISOString(),
      spec,
      queuedResource,
      state: "CREATING",
      hosts: [],
      handshakes: 0,
      turn: 0,
    };
    if (!refusal)
      node.hosts = Array.from({ length: spec.shape.workers }, (_, worker) => new Host(this.site, node, worker));
    this.byPath.set(node.path, node);

    await pause(conditions.settings.createMs);
    await conditions.over("stuck-creating", spec.name);
    if (refusal) {
      await this.refuse(node);
      throw refusal;
    }
    try {
      if (node.turn === 0) await Promise.all(node.hosts.map((host) => host.start()));
    } catch (error) {
      await this.vanish(node);
      throw error;
    }
    if (node.turn > 0) throw notUpdatable(node.state === "CREATING" ? "DELETING" : node.state);
    node.state = "READY";
    if (spec.runMs) this.endAfter(node, spec.runMs);
    return node;
  }

  private endAfter(node: TpuNode, ms: number): void {
    node.terminationTimestamp = new Date(Date.now() + ms).toISOString();
    const end = (): unknown =>
      this.byPath.get(node.path) === node && this.kill(node, "TERMINATED").catch(console.error);
    setTimeout(end, ms).unref();
  }

  checkDeletable(node: TpuNode): void {
    if (node.state === "CREATING" || node.state === "DELETING") throw busy();
  }

  /** Ends its hosts for good. Callers change its state only afterwards, so that a node seen dead runs no job. */
  async halt(node: TpuNode): Promise<void> {
    node.turn++;
    await Promise.all(node.hosts.map((host) => host.destroy()));
  }

  /** Takes a node that has been halted. */
  async delete(node: TpuNode): Promise<void> {
    const { conditions } = this.site;
    node.state = "DELETING";
    this.emit("lost", node, "USER");
    await pause(conditions.settings.deleteMs);
    await conditions.over("stuck-deleting", node.spec.name);
    this.forget(node);
  }

  async kill(node: TpuNode, state: "PREEMPTED" | "TERMINATED"): Promise<void> {
    await this.halt(node);
    if (node.state === "DELETING") return;
    node.state = state;
    node.hosts = [];
    this.emit("lost", node, "SERVICE");
    this.emit("freed");
  }

  /** A preemption as its guests see it. The power is cut later, unless something else has befallen the node by then. */
  shutDown(node: TpuNode): void {
    const { turn, hosts } = node;
    for (const host of hosts) host.metadata.announce("preemption");
    stopLogins(new Set(hosts.map(({ marker }) => marker)));
    setTimeout(() => node.turn === turn && this.kill(node, "PREEMPTED").catch(console.error), SHUTDOWN_MS).unref();
  }

  async vanish(node: TpuNode): Promise<void> {
    await this.halt(node);
    this.forget(node);
    this.emit("lost", node, "SERVICE");
  }

  /** How spot nodes often die: nothing shows it but their health. */
  async sicken(node: TpuNode): Promise<void> {
    await Promise.all(node.hosts.map((host) => host.die()));
    node.unhealthy = true;
    node.healthDescription = `The TPU had a maintenance event at ${new Date().toISOString()}`;
  }

  /** Resolves once the node is REPAIRING. It comes back later by itself, on other machines. */
  async maintain(node: TpuNode): Promise<void> {
    const turn = ++node.turn;
    await Promise.all(node.hosts.map((host) => host.stop({ wipe: true })));
    if (node.turn !== turn) return;
    node.state = "REPAIRING";
    node.unhealthy = false;
    node.healthDescription = `The TPU had a maintenance event at ${new Date().toISOString()}`;
    const recover = async (): Promise<void> => {
      await pause(this.site.conditions.settings.maintenanceMs);
      if (node.turn === turn) await Promise.all(node.hosts.map((host) => host.move()));
      if (node.turn === turn) node.state = "READY";
    };
    recover().catch(console.error);
  }

  private async refuse(node: TpuNode): Promise<void> {
    const { refusalMs, teardownMs, operationLagMs } = this.site.conditions.settings;
    await pause(refusalMs);
    node.state = "DELETING";
    await pause(teardownMs);
    await this.vanish(node);
    await pause(operationLagMs);
  }

  private running(): NodeSpec[] {
    return [...this.byPath.values()].filter((node) => node.hosts.length > 0).map((node) => node.spec);
  }

  private forget(node: TpuNode): void {
    // Its name may already belong to a successor.
    if (this.byPath.get(node.path) === node) this.byPath.delete(node.path);
    this.emit("freed");
  }
}

async function pause(ms: number): Promise<void> {
  if (ms > 0) await sleep(ms);
}
