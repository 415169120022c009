// Compute Engine's own ways: a group is never refused, waits for as long as it exists, and can fail with VMs still running.
import { nodeOf } from "../../../cloud/compute/slice.ts";
import { type Steps, second, Task } from "./clock.ts";
import type { Node, Wanted } from "./cloud.ts";
import type { Machine, Problem } from "./machine.ts";
import type { World } from "./world.ts";

const retryMs = 20 * second;
const stockout = { code: "ZONE_RESOURCE_POOL_EXHAUSTED", message: "Waiting for resources." };

export class ModelGroups {
  constructor(private readonly world: World) {}

  /** Ends when it is no longer being created, however that is. */
  create(wanted: Wanted): Task<Problem> {
    const node = Object.assign(this.world.cloud.add(wanted), { isUnbuilt: true });
    const settled = new Task<Problem>();
    this.world.clock.spawn(this.keepTrying(node, wanted, settled));
    return settled;
  }

  /** One VM is lost, and the others run on. */
  fail(node: Node): void {
    const { referee, dice } = this.world;
    if (node.seen.state !== "READY" || node.machines.length === 1) return;
    const lost = node.machines[dice.between(0, node.machines.length - 1)] as Machine;
    lost.powerOff();
    lost.dead = true;
    node.hasFailed = true;
    referee.lost(node);
    node.seen = { ...node.seen, state: "FAILED", phase: "broken" };
    this.world.changed();
  }

  private *keepTrying(node: Node, wanted: Wanted, settled: Task<Problem>): Steps<void> {
    const { cloud } = this.world;
    for (; cloud.get(wanted) === node && node.seen.phase !== "deleting"; yield retryMs) {
      const limit = cloud.quota.get(wanted.zone) ?? Number.POSITIVE_INFINITY;
      const held = [...cloud.nodes.values()].filter(({ seen, isUnbuilt }) => seen.zone === wanted.zone && !isUnbuilt);
      const quota = { code: "QUOTA_EXCEEDED", message: `Quota 'TPUS_PER_TPU_FAMILY' exceeded. Limit: ${limit}.0` };
      const fault = held.length >= limit ? quota : cloud.hasRoom(wanted.zone) ? undefined : stockout;
      if (!fault) {
        node.isUnbuilt = false;
        cloud.update(node, { state: "CREATING", failure: undefined });
        cloud.construct(node, wanted, settled);
        return;
      }
      this.show(node, wanted, fault);
      if (node.seen.phase !== "creating") settled.finish(undefined);
    }
  }

  /** As the shipped adapter reads it, with its deadlines. */
  private show(node: Node, { group, acceleratorType = "", capacity }: Wanted, fault: typeof stockout): void {
    const mark = { acceleratorType, capacity, externalIps: true, waits: group?.waits };
    const read = {
      ...node.seen,
      mark,
      template: "",
      size: node.machines.length,
      state: "ACTIVATING",
      faults: [fault],
      cause: undefined,
    };
    const { phase, state, failure } = nodeOf({ group: read, members: [], vms: [], now: this.world.clock.now });
    if (state === node.seen.state) return;
    node.seen = { ...node.seen, phase, state, failure };
    this.world.changed();
  }
}
