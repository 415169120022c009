// The VMs of one group. Behind them is a node like the TPU API's, so that hosts and faults are the same for both.
import { randomBytes } from "node:crypto";
import { z } from "zod";
import type { Nodes, TpuNode } from "../cloud/nodes.ts";
import type { NodeSpec } from "../cloud/spec.ts";
import type { Conditions } from "../conditions.ts";
import type { Host } from "../hosts/host.ts";
import { placeAttributes } from "../hosts/metadata.ts";
import { runStartupScript } from "../hosts/startup-script.ts";
import type { Collection } from "./collection.ts";
import { attributesOf, type Instance, type InstanceBody } from "./instances.ts";
import { linkTo, pathFrom } from "./operations.ts";
import type { Template } from "./templates.ts";

export interface Fault {
  readonly code: string;
  readonly message: string;
}

export interface Surroundings {
  readonly nodes: Nodes;
  readonly conditions: Conditions;
  readonly instances: Collection<InstanceBody>;
}

const STATUSES = {
  CREATING: "STAGING",
  READY: "RUNNING",
  REPAIRING: "REPAIRING",
  PREEMPTED: "TERMINATED",
  TERMINATED: "TERMINATED",
  DELETING: "STOPPING",
} as const;

export const metadataBody = z.object({
  fingerprint: z.string(),
  items: z.array(z.object({ key: z.string(), value: z.string() })).default([]),
});

export const newMetadata = (attributes: Record<string, string>): InstanceBody["metadata"] => ({
  fingerprint: randomBytes(8).toString("base64"),
  items: Object.entries(attributes).map(([key, value]) => ({ key, value })),
});

export class GroupSlice {
  /** Absent while it waits for capacity. */
  node?: TpuNode;
  /** Why it waits. */
  fault?: Fault;
  isDeleting = false;
  /** By worker. */
  private vms: Instance[] = [];

  constructor(
    readonly spec: NodeSpec & { vmNames: string[] },
    private readonly template: Template,
    private readonly around: Surroundings,
  ) {}

  get isWaiting(): boolean {
    return !this.node && !this.isDeleting;
  }

  /** The slice's state, which fails for good when any VM is lost. */
  get state(): string {
    if (this.isDeleting) return "DEACTIVATING";
    if (!this.node || (this.node.state === "CREATING" && !this.isGone)) return "ACTIVATING";
    if (this.node.unhealthy || this.present().length < this.vms.length) return "FAILED";
    return { READY: "ACTIVE", REPAIRING: "REACTIVATING" }[this.node.state as string] ?? "FAILED";
  }

  /** A group of one shrinks when its VM is deleted. */
  get size(): number {
    return this.vms.length === 1 ? this.present().length : this.spec.shape.workers;
  }

  start(): void {
    const { nodes, instances, conditions } = this.around;
    const { project, zone, name, vmNames } = this.spec;
    const created = nodes.create(this.spec);
    const node = [...nodes.byPath.values()].find(({ spec }) => spec === this.spec);
    Object.assign(this, { node, fault: undefined });
    this.vms = (node?.hosts ?? []).map((host) => {
      const { properties } = this.template;
      const placed = conditions.has("unnumbered", name) ? {} : placeAttributes(host);
      const vm = { ...properties, name: vmNames[host.worker] ?? "" };
      const metadata = newMetadata({ ...attributesOf(vm), ...placed });
      return instances.add(`projects/${project}/zones/${zone}`, { ...vm, metadata });
    });
    // It is rejected when something befalls the node before it is up, which its state shows.
    created.then(({ hosts }) => hosts.forEach(runStartupScript)).catch(() => {});
  }

  /** Takes away its VMs, so that it can be started again or is gone. */
  async stop(): Promise<void> {
    const { node, around } = this;
    if (node && !this.isGone) {
      await around.nodes.halt(node);
      await around.nodes.delete(node);
    }
    for (const { selfLink } of this.vms.splice(0)) around.instances.byPath.delete(pathFrom(selfLink));
    this.node = undefined;
  }

  /** Brings the API's records in step with the machines, and the machines with any record that was deleted. */
  sync(): void {
    const { node, around } = this;
    if (!node) return;
    const hasEnded = this.isGone || (node.state === "TERMINATED" && this.spec.runMs !== undefined);
    for (const [worker, vm] of this.vms.entries()) {
      const [host, status] = [node.hosts[worker], STATUSES[node.state]];
      if (hasEnded) around.instances.byPath.delete(pathFrom(vm.selfLink));
      if (!this.has(vm) && host?.internalIp) host.destroy().catch(console.error);
      if (vm.status !== status && (status === "RUNNING" || status === "TERMINATED"))
        vm[status === "RUNNING" ? "lastStartTimestamp" : "lastStopTimestamp"] = new Date().toISOString();
      vm.status = status;
      vm.networkInterfaces = [
        { networkIP: host?.internalIp, accessConfigs: host?.externalIp && [{ natIP: host.externalIp }] },
      ];
      vm.resourceStatus = { scheduling: { terminationTimestamp: node.terminationTimestamp } };
    }
    // Its hosts share one set of keys here, so they admit only those that every VM has.
    const [first = [], ...others] = this.vms.map((vm) => attributesOf(vm)["ssh-keys"]?.split("\n") ?? []);
    const keys = first.filter((line) => others.every((lines) => lines.includes(line)));
    this.spec.fields.metadata = { ...this.spec.fields.metadata, "ssh-keys": keys.join("\n") };
  }

  hostOf(vm: Instance): Host | undefined {
    return this.node?.hosts[this.vms.indexOf(vm)];
  }

  /** By name, which is to say in no order. */
  managedInstances(): object[] {
    const { project, zone, vmNames } = this.spec;
    const currentAction = this.isDeleting ? "DELETING" : this.state === "ACTIVATING" ? "CREATING" : "NONE";
    const lastAttempt = this.fault && { errors: { errors: [this.fault] } };
    const members: Partial<Instance>[] = this.node ? this.present() : vmNames.map((name) => ({ name }));
    return members
      .toSorted((a, b) => String(a.name).localeCompare(String(b.name)))
      .map(({ name, id, status }) => {
        const instance = linkTo(`projects/${project}/zones/${zone}/instances/${name}`);
        return { name, instance, id, instanceStatus: status, currentAction, lastAttempt };
      });
  }

  private get isGone(): boolean {
    return this.around.nodes.byPath.get(this.node?.path ?? "") !== this.node;
  }

  private has(vm: Instance): boolean {
    return this.around.instances.byPath.get(pathFrom(vm.selfLink)) === vm;
  }

  private present(): Instance[] {
    return this.vms.filter((vm) => this.has(vm));
  }
}
