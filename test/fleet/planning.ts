// Plans a fleet, and carries each plan out on a cloud that does just as it is told.

import { phaseOf } from "../../cloud/tpu-api/wire.ts";
import { nodePath, ownerLabel } from "../../fleet/cloud.ts";
import { noFacts } from "../../fleet/facts.ts";
import { newLedger, zonesOf } from "../../fleet/ledger.ts";
import { planFleet } from "../../fleet/plan/plan.ts";
import { roleIdOf, rolesOf } from "../../fleet/roles.ts";
import { firstRunId, workOf } from "../../fleet/runs.ts";
import { epoch } from "../simulation/model/clock.ts";
import { desiredOf } from "../simulation/model/world.ts";
import { configOf, zoneA } from "../watchdog/scene.ts";

export { pods, vms, zoneA, zoneB } from "../watchdog/scene.ts";
export const repair = noFacts;

/** What the facts say of replicas that have finished this work, in their first run. */
export function finishedRuns(replicas, desired) {
  const runOf = (replica) => {
    const role = rolesOf(desired.config).find(({ id }) => id === roleIdOf(replica));
    const id = firstRunId("stack", replica, role.runId);
    return { id, work: workOf(role, desired), serial: 1, basis: 0, finished: true };
  };
  return Object.fromEntries(replicas.map((replica) => [replica, [runOf(replica)]]));
}

export class Planner {
  nodes = new Map();
  requests = [];
  applied = { nodes: new Set(), slices: new Set(), commands: new Map() };
  statuses = new Map();
  ledger;
  serial = 0;

  /** Adds a node, or changes the one of that name. */
  set(name, change = {}) {
    const build = { name, zone: zoneA, acceleratorType: "v3-8", capacity: "spot", externalIps: true, createdAt: 0 };
    const fresh = { ...build, id: String(++this.serial), state: "READY", labels: { [ownerLabel]: "ours" } };
    const rest = { inMaintenance: false, metadata: {}, workers: [{ internal: name }] };
    this.nodes.set(name, { ...fresh, ...rest, ...this.nodes.get(name), ...change });
    return this;
  }

  plan(fleet, more = {}) {
    const desired = desiredOf(configOf(fleet));
    const ledger = this.ledger ?? newLedger("id", "stack", "ours", desired);
    const isListed = ({ zone }) => zonesOf(desired.config, ledger).includes(zone);
    const listed = (builds) => builds.filter(isListed).map((build) => ({ ...build, phase: phaseOf(build.state) }));
    const cloud = { nodes: listed([...this.nodes.values()]), requests: listed(this.requests) };
    return planFleet({
      desired,
      ledger,
      cloud,
      applied: this.applied,
      statuses: this.statuses,
      shortages: {},
      now: epoch,
      ...more,
    });
  }

  /** Has a slice of one host report that it has taken on its generation, and holds no job. */
  acknowledge(host) {
    const [{ id }, generation] = [this.nodes.get(host), this.ledger.generations[host]];
    this.statuses.set(host, { node: id, kind: "report", report: { host, node: id, generation, jobs: [] } });
    return this;
  }

  up(fleet, more) {
    const plan = this.plan(fleet, more);
    if (plan.refusals.length > 0) throw new Error(plan.refusals.join("\n"));
    this.ledger = plan.ledger;
    for (const { name, nodeName, action, slice, zone } of plan.slices) {
      if (action === "release" || action === "replace") this.nodes.delete(nodeName);
      if (action === "wait" || action === "release" || action === "request") continue;
      const { acceleratorType, capacity, externalIps } = slice.pool;
      const built = action === "keep" ? {} : { zone, acceleratorType: acceleratorType.type, capacity, externalIps };
      const node = this.set(nodeName, built).nodes.get(nodeName);
      this.applied.nodes.add(nodePath(plan.ledger.desired.project, node));
      this.ledger = {
        ...this.ledger,
        slices: { ...this.ledger.slices, [name]: { ...this.ledger.slices[name], node: node.id } },
      };
    }
    return this;
  }
}

export const actionsOf = (plan) => Object.fromEntries(plan.slices.map(({ name, action }) => [name, action]));
export const placesOf = ({ ledger }) =>
  Object.fromEntries(Object.entries(ledger.placements).map(([replica, { hosts }]) => [replica.slice(2), hosts.join()]));
