// Everything that goes wrong in a simulated week. Each fault says what it did, or nothing if it found no target.
import { isSpot } from "../../fleet/cloud.ts";
import { edit, type FleetText, zones } from "./fleets.ts";
import { minute, second } from "./model/clock.ts";
import type { Node } from "./model/cloud.ts";
import type { Job, Machine } from "./model/machine.ts";
import type { World } from "./model/world.ts";

/** No fault lasts longer, except a zone that never comes back and hosts that never do. */
export const longestFaultMs = 40 * minute;

export interface Stage {
  readonly world: World;
  readonly fleet: FleetText;
  /** Hosts that stay silent until the storm's end. */
  readonly mute: Set<Machine>;
  /** Changes one thing in a fleet that is not from `randomFleet`, and says what. */
  readonly edit?: () => string;
  deadZone?: string;
}

export type Fault = (stage: Stage) => string | undefined | Promise<string | undefined>;

function on<T>(targets: (world: World) => T[], nameOf: (target: T) => string) {
  return (harm: (target: T, stage: Stage) => unknown): Fault =>
    (stage) => {
      const target = stage.world.dice.pick(targets(stage.world));
      if (target === undefined) return undefined;
      harm(target, stage);
      return nameOf(target);
    };
}

const readyNodes = (world: World): Node[] => world.nodes().filter(({ seen }) => seen.state === "READY");
const onNode = on(readyNodes, ({ seen }) => seen.name);
const onMachine = on(
  (world) => readyNodes(world).flatMap(({ machines }) => machines),
  ({ host }) => host,
);
const onJob = on(
  (world): Job[] => world.machines().flatMap(({ running }) => running),
  ({ spec, machine }) => `${spec.replica} on ${machine.host}`,
);

function lasting({ clock, dice }: World, end: () => void, leastMs = 5 * second): string {
  const ms = dice.span(leastMs, longestFaultMs);
  clock.after(ms, end);
  return `for ${Math.round(ms / second)}s`;
}

function notice(node: Node, { clock }: World, then: () => void): void {
  for (const machine of node.machines) machine.notice();
  clock.after(30 * second, then);
}

export function up(stage: Stage): string {
  const { world, fleet } = stage;
  const change = stage.edit?.() ?? edit(fleet, world.dice);
  const how = world.dice.chance(0.5) ? "pulumi up" : "tpu-fleet up";
  world.up(structuredClone(fleet), how);
  return `${how}, changing ${change}`;
}

export const faults: Record<string, Fault> = {
  preempt: onNode((node, { world }) => world.cloud.preempt(node)),
  terminate: onNode((node, { world }) => world.cloud.preempt(node, "TERMINATED")),
  vanish: onNode((node, { world }) => world.cloud.vanish(node)),
  "a group loses a VM": on(
    (world) => readyNodes(world).filter(({ isGroup, machines }) => isGroup && machines.length > 1),
    ({ seen }) => seen.name,
  )((node, { world }) => world.cloud.groups.fail(node)),
  "preempt everything": ({ world }) => {
    for (const node of readyNodes(world)) if (world.dice.chance(0.7)) world.cloud.preempt(node);
    return "or nearly";
  },
  "notice, then preempt": onNode((node, { world }) => notice(node, world, () => world.cloud.preempt(node))),
  "notice alone": onNode((node, { world }) => notice(node, world, () => {})),
  maintenance: onNode((node, { world }) =>
    notice(node, world, () => world.cloud.maintain(node, world.dice.span(minute, longestFaultMs))),
  ),
  "stopped by hand": onNode((node, { world }) =>
    world.cloud.maintain(node, world.dice.span(minute, longestFaultMs), "STOPPED"),
  ),
  blip: onMachine((machine, { world, mute }) => {
    machine.silence(true);
    world.clock.after(world.dice.span(5 * second, 150 * second), () => machine.silence(mute.has(machine)));
  }),
  silence: onMachine((machine, { mute }) => {
    mute.add(machine);
    machine.silence(true);
  }),
  freeze: onMachine((machine) => machine.freeze()),
  "answers at the last moment": onMachine((machine, { world }) => {
    const isDoomed = () => world.decision?.actions.some(({ kind }) => kind === "delete");
    // With no pulse, only SSH can show that it is alive.
    machine.pulseless = true;
    machine.silence(true);
    world.clock.spawn(
      (function* () {
        for (let waitedMs = 0; waitedMs < 5 * minute && !isDoomed(); waitedMs += 100) yield 100;
        machine.pulseless = false;
        machine.silence(false);
      })(),
    );
  }),
  "deleted by hand": onNode((node, { world }) => void (node.seen.request || world.cloud.deleteByHand(node))),
  "many freeze": ({ world }) => {
    const machines = world.machines().filter(() => world.dice.chance(0.5));
    for (const machine of machines) machine.freeze();
    return lasting(world, () => {
      for (const machine of machines) if (machine.frozen) machine.powerOn(30 * second);
    });
  },
  "SSH to a zone is cut": onNode(({ seen }, { world }) => {
    world.cutSsh(seen.zone);
    lasting(world, () => world.cutSsh(undefined), minute);
  }),
  "guest attributes cannot be read": (stage) => {
    const { world } = stage;
    world.cloud.attributeError = "the API answered 429";
    const struck = faults[world.dice.chance(0.5) ? "freeze" : "silence"]?.(stage);
    return `${lasting(world, () => Object.assign(world.cloud, { attributeError: undefined }))}, with ${struck} silent`;
  },
  "READY and unhealthy": onNode((node, { world: { cloud, clock, dice } }) => {
    cloud.sicken(node);
    if (!isSpot(node.seen)) clock.after(dice.span(minute, 20 * minute), () => cloud.maintain(node, minute));
  }),
  "straight to DELETING": onNode((node, { world: { cloud, dice } }) => {
    cloud.stuck.delete.set(node.seen.name, dice.span(second, longestFaultMs));
    cloud.reclaim(node);
  }),
  reboot: onMachine((machine, { world }) => machine.powerOn(world.dice.span(10 * second, 90 * second))),
  wipe: onMachine((machine, { world }) => machine.wipe(world.dice.span(10 * second, 90 * second))),
  "many go silent": ({ world, mute }) => {
    const machines = world.machines().filter(() => world.dice.chance(0.6));
    for (const machine of machines) machine.silence(true);
    return lasting(world, () => {
      for (const machine of machines) machine.silence(mute.has(machine));
    });
  },
  "key refused, or a stranger answers": onMachine((machine, { world }) => {
    machine.refuse(world.dice.pick(["denied", "stranger"] as const));
    lasting(world, () => machine.refuse(undefined));
  }),
  "bad device": onMachine((machine) => machine.spoil()),
  "one replica's input is missing": onJob((job, { world }) => {
    const { replica } = job.spec;
    world.broken.set(replica, "FileNotFoundError: shard-7");
    job.machine.exit(job, 1, world.broken.get(replica));
    lasting(world, () => world.broken.delete(replica), minute);
  }),
  "slow to stop": onJob((job, { world }) => {
    job.machine.stopMs = world.dice.span(5 * second, 30 * second);
    const rank = world.dice.pick([...(world.referee.live.get(job.spec.replica) ?? [])]);
    rank?.machine.exit(rank, 1, "ValueError");
  }),
  crash: onJob((job) => job.machine.exit(job, 1, "ValueError")),
  "exit 42": onJob((job) => job.machine.exit(job, 42)),
  hang: onJob((job) => job.machine.hang(job)),
  "fail everywhere": onJob(({ spec: { command } }, { world }) => {
    const log = "ValueError";
    world.broken.set(command, log);
    for (const job of world.machines().flatMap(({ running }) => running))
      if (job.spec.command === command)
        world.clock.after(world.dice.span(100, 20 * second), () => job.machine.exit(job, 1, log), job.process);
    lasting(world, () => world.broken.delete(command), minute);
  }),
  "stuck creating": onNode((node, { world: { cloud, dice } }) => {
    cloud.stuck.create.set(node.seen.name, dice.span(5 * minute, longestFaultMs));
    cloud.preempt(node);
  }),
  "stuck deleting": onNode((node, { world: { cloud, dice } }) => {
    cloud.stuck.delete.set(node.seen.name, dice.span(5 * minute, longestFaultMs));
    cloud.preempt(node);
  }),
  "lost again during its repair": onNode((node, { world }) => {
    const { cloud, clock, dice } = world;
    cloud.preempt(node);
    cloud.onReady = (fresh): void => {
      cloud.onReady = undefined;
      const machine = dice.pick(fresh.machines);
      const blows = [() => cloud.preempt(fresh), () => cloud.vanish(fresh), () => machine?.wipe(30 * second)];
      clock.after(dice.span(second, 15 * second), () => dice.pick(blows)?.());
    };
    lasting(world, () => Object.assign(cloud, { onReady: undefined }), 5 * minute);
  }),
  "a create fails": on(
    (world) => world.nodes().filter(({ seen }) => seen.state === "CREATING"),
    ({ seen }) => seen.name,
  )((node, { world }) => world.cloud.vanish(node)),
  "the registry is down": onNode((node, { world }) => {
    world.registryDown = true;
    world.cloud.preempt(node);
    lasting(world, () => Object.assign(world, { registryDown: false }), minute);
  }),
  "results cannot be saved": ({ world }) => {
    world.saveError = "the store answered 503";
    return lasting(world, () => Object.assign(world, { saveError: undefined }), minute);
  },
  "the plan cannot be written": (stage) => {
    const { world } = stage;
    world.planError = "the store answered 503";
    const length = lasting(world, () => Object.assign(world, { planError: undefined }), minute);
    return `${length}, with ${faults[world.dice.chance(0.5) ? "preempt" : "crash"]?.(stage)} struck`;
  },
  "another stack takes a name": onNode((node, { world }) => {
    const { cloud } = world;
    if (node.seen.request) return;
    cloud.vanish(node);
    cloud.buildForeign(node.seen, "another-stack");
    const foreign = cloud.get(node.seen);
    lasting(world, () => foreign && cloud.vanish(foreign), minute);
  }),
  stockout: onNode((node, stage) => {
    const { cloud } = stage.world;
    const { zone } = node.seen;
    cloud.setCapacity(zone, 0);
    cloud.preempt(node);
    lasting(stage.world, () => zone !== stage.deadZone && cloud.setCapacity(zone, undefined), minute);
  }),
  "a stockout that is refused late": onNode((node, stage) => {
    const { cloud, dice } = stage.world;
    const { zone } = node.seen;
    const [teardownMs, lagMs] = [dice.span(second, 2 * minute), dice.span(second, 5 * minute)];
    cloud.lateRefusals.set(zone, { ms: dice.span(90 * second, 14 * minute), teardownMs, lagMs });
    cloud.setCapacity(zone, 0);
    cloud.preempt(node);
    const end = (): void => {
      cloud.lateRefusals.delete(zone);
      if (zone !== stage.deadZone) cloud.setCapacity(zone, undefined);
    };
    lasting(stage.world, end, minute);
  }),
  "a zone never comes back": (stage) => {
    if (stage.deadZone) return undefined;
    const { cloud } = stage.world;
    stage.deadZone = zones[0];
    cloud.setCapacity(stage.deadZone, 0);
    for (const node of readyNodes(stage.world)) if (node.seen.zone === stage.deadZone) cloud.preempt(node);
    return stage.deadZone;
  },
  "quota used up": onNode((node, { world }) => {
    const { zone } = node.seen;
    world.cloud.quota.set(zone, 1);
    world.cloud.preempt(node);
    lasting(world, () => world.cloud.quota.delete(zone), minute);
  }),
  "rate limit": ({ world }) => {
    world.cloud.createsPerMinute = 1;
    return lasting(world, () => Object.assign(world.cloud, { createsPerMinute: 91 }), minute);
  },
  "API errors": ({ world }) => {
    world.failApi(`the API answered ${world.dice.pick([401, 429, 503])}`);
    return lasting(world, () => world.failApi(undefined));
  },
  "a zone cannot be read": (stage) => {
    const { cloud, dice } = stage.world;
    const zone = dice.pick(zones) ?? "";
    cloud.setReachable(zone, false);
    const meanwhile = dice.pick(["preempt", "crash", "preempt everything", "up"]) ?? "";
    const length = lasting(stage.world, () => cloud.setReachable(zone, true), minute);
    return `${zone} ${length}, with ${meanwhile} ${(faults[meanwhile] ?? up)(stage)}`;
  },
  "cut off": ({ world }) => {
    if (world.cutOff) return undefined;
    world.cut(world.dice.chance(0.6) ? "hosts" : "everything");
    return `from ${world.cutOff} ${lasting(world, () => world.cut(undefined))}`;
  },
  "kill the watchdog": ({ world }) => {
    world.killWatchdog();
    return lasting(world, () => world.startWatchdog(), second);
  },
  "a second watchdog, on another machine": ({ world }) => {
    world.startWatchdog("second watchdog");
    return lasting(world, () => world.killWatchdog("second watchdog"), 5 * minute);
  },
  "a watchdog is cut from the store, beside a standby": (stage) => {
    const { world } = stage;
    world.cutFromStore = "watchdog";
    world.leaseClock.run();
    world.startWatchdog("second watchdog");
    const length = lasting(world, () => {
      world.cutFromStore = undefined;
      world.killWatchdog("second watchdog");
    });
    return `${length}, with ${faults[world.dice.chance(0.5) ? "preempt" : "crash"]?.(stage)} struck`;
  },
  "kill a run": onNode((node, { world }) => {
    world.cloud.preempt(node);
    const killNextRun = function* () {
      for (let tries = 0; tries < 150 && !world.stack.run; tries++) yield 2 * second;
      yield world.dice.span(second, 20 * second);
      world.stack.run?.kill();
    };
    world.clock.spawn(killNextRun());
  }),
  "the grant ends": (stage) => {
    const { world, fleet } = stage;
    const { clock, dice } = world;
    const expires = new Date(clock.now + dice.span(minute, 20 * minute)).toISOString();
    const pool = dice.pick(Object.values(fleet.quota));
    if (pool && dice.chance(0.4)) pool.protect = true;
    fleet.limits = { ...fleet.limits, expires };
    world.up(structuredClone(fleet));
    return `at ${expires}`;
  },
};
