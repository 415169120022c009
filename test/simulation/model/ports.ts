// The Slices and Store ports, on the model.
import type { FailedCreate, Operation, Slices, Store } from "../../../control/ports.ts";
import type { Located, QueuedRequest, TpuNode } from "../../../fleet/cloud.ts";
import { ApiError } from "../../../fleet/errors.ts";
import type { Life } from "./clock.ts";
import { keyOf, type ModelCloud } from "./cloud.ts";
import type { Actor } from "./machine.ts";
import { project } from "./stack.ts";
import type { World } from "./world.ts";

export class ModelSlices implements Slices {
  /** `onCall` is told of each list, and of each read of pulses. */
  constructor(
    private readonly world: World,
    private readonly by: Actor,
    private readonly life: Life,
    private readonly onCall?: (what: "list" | "pulses") => void,
  ) {}

  get project(): string {
    return project;
  }

  get answeredAt(): number | undefined {
    return this.world.cloud.timeOf(this.world.clock.now);
  }

  async listNodes(zone: string): Promise<TpuNode[]> {
    this.onCall?.("list");
    return this.reach(zone)
      .list()
      .nodes.filter((node) => node.zone === zone);
  }

  async listRequests(zone: string): Promise<QueuedRequest[]> {
    this.onCall?.("list");
    return [...this.reach(zone).requests.values()].filter((request) => request.zone === zone);
  }

  async listFailedCreates(zone: string): Promise<FailedCreate[]> {
    const cloud = this.reach(zone);
    const groups = cloud
      .list()
      .nodes.flatMap(({ failure, ...node }) => (failure ? { ...node, at: node.createdAt, reason: failure } : []));
    return [...cloud.failedCreates, ...groups].filter((each) => each.zone === zone);
  }

  async listDeletes(zone: string): Promise<Located[]> {
    const nodes = [...this.reach(zone).nodes.values()];
    return nodes.flatMap(({ seen, hasDeleteOperation }) => (hasDeleteOperation && seen.zone === zone ? seen : []));
  }

  async getNode(at: Located): Promise<TpuNode | undefined> {
    return this.reach(at.zone).get(at)?.seen;
  }

  async getRequest(at: Located): Promise<QueuedRequest | undefined> {
    return this.reach(at.zone).requests.get(keyOf(at));
  }

  deleteNode(at: Located): Promise<Operation> {
    return this.deleteRequest(at, true);
  }

  async deleteRequest(at: Located, force: boolean): Promise<Operation> {
    const { clock } = this.world;
    const operation = this.reach(at.zone).remove(at, this.by, force);
    if (typeof operation === "string") throw new ApiError(400, operation);
    return { end: async (ms) => (await clock.promise(clock.within(ms, operation, "late"), this.life)) !== "late" };
  }

  async patchNode(at: Located, fields: Partial<TpuNode>): Promise<void> {
    const node = this.reach(at.zone).get(at);
    if (node) this.world.cloud.update(node, fields);
  }

  async pulses(node: TpuNode): Promise<(string | undefined)[]> {
    this.onCall?.("pulses");
    const { cloud } = this.world;
    const now = this.reach(node.zone).get(node);
    if (now?.seen.phase === "up" && !cloud.attributeError) return now.machines.map(({ pulse }) => pulse);
    throw new ApiError(400, cloud.attributeError ?? "guest attributes are not available");
  }

  private reach(zone: string): ModelCloud {
    const { cloud, cutOff } = this.world;
    const error = cloud.errorIn(zone) ?? (cutOff === "everything" && this.by !== "person" && "the network is down");
    if (error) throw new ApiError(undefined, error);
    return cloud;
  }
}

/** The stack's store, as one actor reaches it. It takes one write a second, as a bucket does. */
export class ModelStore implements Store {
  readonly location = "the model";
  readonly isShared = true;
  readonly writeGapMs = 1100;

  constructor(
    private readonly world: World,
    private readonly by: Actor,
    private readonly life: Life,
  ) {}

  async get(name: string) {
    const file = this.reach().get(name);
    await this.takeTime(name);
    return file && { ...file, ageMs: this.world.leaseClock.now() - file.writtenAt };
  }

  async put(name: string, text: string) {
    this.reach().set(name, { text, stamp: String(++this.world.writes), writtenAt: this.world.leaseClock.now() });
  }

  async putIfUnchanged(name: string, text: string, stamp: string | undefined) {
    await this.takeTime(name);
    if (name.startsWith("plans/")) {
      if (this.world.lag) await this.world.lagOf(this.by, this.life);
      if (this.world.planError) throw new ApiError(503, this.world.planError);
      if (this.world.readOnly === this.by) throw new ApiError(403, "the write was refused");
    }
    if (this.reach().get(name)?.stamp !== stamp) return undefined;
    void this.put(name, text);
    const written = this.reach().get(name)?.stamp;
    if (name.startsWith("plans/")) this.world.planWasWritten(this.by, name);
    await this.takeTime(name);
    return written;
  }

  async list(prefix: string) {
    const files = [...this.reach()].filter(([name]) => name.startsWith(prefix));
    return files.map(([name, file]) => ({ ...file, name, size: file.text.length }));
  }

  remove = async (name: string) => void this.reach().delete(name);

  /** So that others can come between a read of the plan and the write that follows. */
  private async takeTime(name: string): Promise<void> {
    if (name.startsWith("plans/")) await this.world.clock.portFor(this.life).sleep(30);
  }

  private reach(): World["files"] {
    const { cutOff, cutFromStore, files } = this.world;
    if (cutFromStore === this.by || (cutOff === "everything" && this.by !== "person"))
      throw new ApiError(undefined, "the network is down");
    return files;
  }
}
