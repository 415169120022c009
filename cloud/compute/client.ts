// Compute Engine, where a node is a managed instance group. It has no queued requests: a group itself waits.
import pLimit from "p-limit";
import type { FailedCreate, Operation } from "../../control/ports.ts";
import { type Located, ownerLabel, type TpuNode } from "../../fleet/cloud.ts";
import { groupBy } from "../../fleet/collections.ts";
import { ApiError } from "../../fleet/errors.ts";
import type { SliceApi } from "../api.ts";
import { type Google, undefinedOn } from "../google.ts";
import { type Attributes, GuestAttributes, hostKeyBut, vmAnswerSchema, type Wish } from "../guest-attributes.ts";
import { sliceLabel, writeMark } from "./mark.ts";
import { WorkerNumbers } from "./numbers.ts";
import { Parts } from "./parts.ts";
import { ComputeRest } from "./rest.ts";
import { hasUnknownFault, nodeOf } from "./slice.ts";
import { type Group, groupSchema, type Member, memberSchema, type Vm, vmSchema } from "./wire.ts";

const callsAtOnce = 16;

export const groupPath = ({ zone, name }: Located): string => `zones/${zone}/instanceGroupManagers/${name}`;
const vmPath = (zone: string, name: string): string => `zones/${zone}/instances/${name}`;

export class ComputeApi implements SliceApi {
  readonly deletesAtAnyTime = true;
  readonly parts: Parts;
  private readonly rest: ComputeRest;
  private readonly attributes = new GuestAttributes();
  private readonly numbers = new WorkerNumbers();
  /** By path, so that a group that goes leaves at most one entry. */
  private readonly faulty = new Map<string, { id: string; since: number }>();

  constructor(readonly google: Google) {
    this.rest = new ComputeRest(google);
    this.parts = new Parts(this.rest);
  }

  get project(): string {
    return this.google.project;
  }

  async listNodes(zone: string): Promise<TpuNode[]> {
    const groups = await this.rest.list(`zones/${zone}/instanceGroupManagers`, groupSchema);
    const vms = groups.some(({ mark }) => mark) ? await this.listVms(zone, "*") : [];
    const bySlice = groupBy(vms, ({ slice }) => slice);
    const nodes = await pLimit(callsAtOnce).map(groups, (group) => this.read(group, bySlice.get(group.name) ?? []));
    return nodes.flatMap((node) => node ?? []);
  }

  async getNode(at: Located): Promise<TpuNode | undefined> {
    const group = await this.rest.find(groupPath(at), groupSchema);
    return group && this.read(group, group.mark ? await this.listVms(at.zone, at.name) : []);
  }

  /** Google's reason goes when its group does. */
  async listFailedCreates(zone: string): Promise<FailedCreate[]> {
    return (await this.listNodes(zone)).flatMap(({ name, createdAt, phase, failure }) =>
      phase === "failed" && failure ? { zone, name, at: createdAt, reason: failure } : [],
    );
  }

  /** Google never deletes a group by itself. */
  async listDeletes(zone: string): Promise<Located[]> {
    return (await this.listNodes(zone)).filter(({ phase }) => phase === "deleting");
  }

  deleteNode(at: Located): Promise<Operation> {
    return this.rest.delete(groupPath(at));
  }

  /** Changes whose it is, and adds SSH keys. The rest is its template's, and cannot change. */
  async patchNode(at: Located, { labels, metadata }: Pick<TpuNode, "labels" | "metadata">): Promise<void> {
    const { mark } = (await this.rest.find(groupPath(at), groupSchema)) ?? {};
    if (!mark) throw new ApiError(undefined, `${at.name} is no longer a fleet's group`);
    if (mark[ownerLabel] !== labels[ownerLabel]) {
      const description = writeMark({ ...mark, [ownerLabel]: labels[ownerLabel] });
      return this.rest.change("PATCH", groupPath(at), { description });
    }
    const names = (await this.listMembers(at)).map(({ name }) => name);
    await pLimit(callsAtOnce).map(names, (name) => this.addKeys(at.zone, name, metadata["ssh-keys"] ?? ""));
  }

  async hostKeys(node: TpuNode, worker?: number, wrong?: string): Promise<(string | undefined)[]> {
    const workers = node.workers.filter((_, number) => number === (worker ?? number));
    return pLimit(callsAtOnce).map(
      workers,
      async ({ vm = "" }) => (await this.published(node, vm, hostKeyBut(wrong))).hostKey,
    );
  }

  /** With no wish, since an earlier answer would make a live host's pulse seem to stand still. */
  pulses(node: TpuNode): Promise<(string | undefined)[]> {
    return pLimit(callsAtOnce).map(node.workers, async ({ vm = "" }) => (await this.published(node, vm)).pulse);
  }

  async vmNames({ workers }: TpuNode): Promise<(string | undefined)[]> {
    return workers.map(({ vm }) => vm);
  }

  /** Undefined if the group has gone meanwhile. `listed` may lack some of its VMs, or have a namesake's. */
  private async read(group: Group, listed: readonly Vm[]): Promise<TpuNode | undefined> {
    const now = this.google.answeredAt ?? Date.now();
    if (!group.mark) return nodeOf({ group, members: [], vms: [], now });
    const members = membersIfWell(group, listed) ?? (await this.listMembers(group).catch(undefinedOn(404)));
    if (!members) return undefined;
    const found = await pLimit(callsAtOnce).map(members, async ({ name, status }) => {
      const vm =
        listed.find((each) => each.name === name) ??
        (status === undefined ? undefined : await this.rest.find(vmPath(group.zone, name), vmSchema));
      return vm ? { ...vm, worker: await this.numberOf(group, vm, now) } : [];
    });
    return nodeOf({ group, members, vms: found.flat(), now, faultySince: this.faultySince(group, members, now) });
  }

  private faultySince(group: Group, members: readonly Member[], now: number): number {
    const last = this.faulty.get(groupPath(group));
    const since = last?.id === group.id ? last.since : now;
    if (hasUnknownFault({ group, members })) this.faulty.set(groupPath(group), { id: group.id, since });
    else this.faulty.delete(groupPath(group));
    return since;
  }

  /** Google may show it only to the VM itself, whose start-up script passes it on. */
  private async numberOf(group: Group, vm: Vm, now: number): Promise<string | undefined> {
    const shown = vm.metadata["agent-worker-number"];
    if (shown !== undefined || group.size === 1 || vm.status !== "RUNNING") return shown;
    const isNumbered: Wish = ({ worker }) => worker !== undefined;
    return this.numbers.of(vm, now, async () => (await this.published(group, vm.name, isNumbered)).worker);
  }

  private listVms(zone: string, slice: string): Promise<Vm[]> {
    return this.rest.list(`zones/${zone}/instances`, vmSchema, { filter: `labels.${sliceLabel}:${slice}` });
  }

  private listMembers(at: Located): Promise<Member[]> {
    return this.rest.list(`${groupPath(at)}/listManagedInstances`, memberSchema, { method: "POST" });
  }

  private async published({ zone, id }: Pick<TpuNode, "zone" | "id">, vm: string, wish?: Wish): Promise<Attributes> {
    // An empty path asks for all of them.
    const ask = async (): Promise<Attributes[]> => [
      (await this.rest.find(`${vmPath(zone, vm)}/getGuestAttributes`, vmAnswerSchema, { queryPath: "" })) ?? {},
    ];
    return (await this.attributes.read(`${id}-${vm}`, ask, wish))[0] ?? {};
  }

  /** Metadata is written whole, and Google's own keys are among it. */
  private async addKeys(zone: string, name: string, lines: string): Promise<void> {
    const vm = await this.rest.find(vmPath(zone, name), vmSchema);
    if (!vm) return;
    const keys = new Set(`${vm.metadata["ssh-keys"] ?? ""}\n${lines}`.split("\n").filter(Boolean));
    const merged = { ...vm.metadata, "ssh-keys": [...keys].join("\n") };
    const items = Object.entries(merged).map(([key, value]) => ({ key, value }));
    await this.rest.change("POST", `${vmPath(zone, name)}/setMetadata`, { fingerprint: vm.fingerprint, items });
  }
}

/** Spares a call for each slice that is plainly well. Any other verdict needs the group's own list. */
function membersIfWell({ state = "ACTIVE", size, mark }: Group, listed: readonly Vm[]): Member[] | undefined {
  const isWell = ({ status, labels }: Vm): boolean => status === "RUNNING" && labels[ownerLabel] === mark?.[ownerLabel];
  if (state !== "ACTIVE" || size === 0 || listed.length !== size || !listed.every(isWell)) return undefined;
  return listed.map(({ name, status }) => ({ name, status, action: "NONE", faults: [] }));
}
