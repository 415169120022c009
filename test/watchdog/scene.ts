// A working fleet in the simulation's model world, for one scenario. The referee's invariants hold throughout.
import { locate } from "../../fleet/layout.ts";
import { minute, second } from "../simulation/model/clock.ts";
import { World } from "../simulation/model/world.ts";

export { day, hour, minute, second } from "../simulation/model/clock.ts";

export const [zoneA, zoneB] = ["europe-west4-a", "us-central1-a"];
export const vms = (count, more = {}) => ({ acceleratorType: "v3-8", zone: zoneA, capacity: "spot", count, ...more });
export const pods = (count, more = {}) => vms(count, { acceleratorType: "v3-32", ...more });

/** Roles are in deployment `d`, and run for ever unless they have a `command`. */
export function configOf({ roles = {}, ...rest }) {
  const filled = Object.entries(roles).map(([name, role]) => [name, { command: `serve ${name}`, ...role }]);
  return { ...rest, deployments: { d: { roles: Object.fromEntries(filled) } } };
}

/** A create takes 3 minutes, a delete one, and a Pulumi run 5 seconds. Nothing is launched yet. */
export class Scene {
  events = [];

  constructor(delays = {}) {
    this.world = new World({ delays, idleMs: minute, onEvent: (event) => this.hear(event) });
    this.cloud = this.world.cloud;
    this.referee = this.world.referee;
  }

  hear(event) {
    if (!["started", "alive"].includes(event.kind)) this.events.push(event);
  }

  get now() {
    return this.world.clock.now;
  }

  async wait(ms) {
    await this.world.clock.advance(ms);
    return this;
  }

  /** How long it took. */
  async until(holds, withinMs = 30 * minute) {
    const began = this.now;
    while (!holds()) {
      if (this.now - began > withinMs) throw new Error(`never: ${holds}\n${this.said().slice(-20).join("\n")}`);
      await this.wait(second);
    }
    return this.now - began;
  }

  /** Starts a person's run, and the watchdog once there is a ledger. */
  async up(fleet, how) {
    const run = this.world.up(configOf(fleet), how);
    (await this.wait(5 * second)).world.startWatchdog();
    return run;
  }

  node(slice) {
    return this.world.nodes().find(({ seen }) => seen.name === slice);
  }

  host(name) {
    return this.node(locate(name).slice).machines[locate(name).worker];
  }

  /** By slice, its node's numeric id. */
  ids() {
    return Object.fromEntries(this.world.nodes().map(({ seen }) => [seen.name, seen.id]));
  }

  ranks(replica) {
    return [...(this.referee.live.get(`d/${replica}`) ?? [])];
  }

  /** Its slice, if every rank is running. */
  where(replica) {
    const ranks = this.ranks(replica);
    const whole = ranks.length > 0 && ranks.length === ranks[0].spec.hosts.length;
    return whole ? locate(ranks[0].machine.host).slice : undefined;
  }

  running() {
    return [...this.referee.live.keys()].filter((replica) => this.where(replica.slice(2))).length;
  }

  /** When each attempt began, on its first host. */
  starts(replica) {
    const starts = this.referee.starts.filter((start) => start.replica === `d/${replica}`);
    return starts.filter(({ host }) => locate(host).worker === 0).map(({ at }) => at);
  }

  exit(replica, code, log = "", rank = 0) {
    const job = this.ranks(replica).find(({ machine, spec }) => machine.host === spec.hosts[rank]);
    job.machine.exit(job, code, log);
  }

  preempt(...slices) {
    for (const slice of slices) this.cloud.preempt(this.node(slice));
  }

  deleted() {
    return this.referee.deleted.map(({ slice }) => slice);
  }

  /** The watchdog's lines, or those of one kind. */
  said(kind) {
    const lines = this.events.filter((event) =>
      kind ? event.kind === kind : !["model", "phase"].includes(event.kind),
    );
    return lines.map(({ message }) => message);
  }

  /** What `notify` was told. */
  incidents() {
    return this.events.filter(({ incident }) => incident).map(({ kind }) => kind);
  }

  /** What `status` would show. */
  troubles() {
    return this.world.decision.troubles.map(({ kind, reason, next }) => `${kind}: ${reason}; ${next}`);
  }
}

/** Launched, and left alone until all is quiet. */
export async function launched(fleet, delays) {
  const scene = new Scene(delays);
  await scene.up(fleet);
  await scene.wait(5 * minute);
  scene.events.length = 0;
  return scene;
}

export const gaps = (times) => times.slice(1).map((at, i) => at - times[i]);
