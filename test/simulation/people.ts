// What people do to a stack, as faults.

import type { FleetState } from "../../control/ports.ts";
import { Reconciler } from "../../control/reconcile.ts";
import { targetsOf } from "../../control/session.ts";
import { markGoing, planFile, updatePlan } from "../../control/stored-plan.ts";
import { survey } from "../../control/survey.ts";
import type { ConfigInput } from "../../fleet/config/schema.ts";
import { UserError } from "../../fleet/errors.ts";
import { assessGangs } from "../../fleet/gang-state.ts";
import { locate, poolNameOf } from "../../fleet/layout.ts";
import { desiredDigest, type Ledger } from "../../fleet/ledger.ts";
import { findSlices, upNodes } from "../../fleet/plan/findings.ts";
import { isSettled } from "../../watchdog/settled.ts";
import { type Fault, faults, longestFaultMs, up } from "./faults.ts";
import { type FleetText, zones } from "./fleets.ts";
import { minute, second } from "./model/clock.ts";
import type { Node } from "./model/cloud.ts";
import { ModelHosts } from "./model/hosts.ts";
import { ModelSlices, ModelStore } from "./model/ports.ts";
import { workOf } from "./model/referee.ts";
import type { World } from "./model/world.ts";

/** Whether every host can be asked what it runs, and no one is running Pulumi. */
const isQuiet = ({ stack, cloud, cutOff }: World): boolean =>
  Boolean(stack.ledger) &&
  !stack.run &&
  !stack.staleLock &&
  !cutOff &&
  !cloud.error &&
  cloud.unreachable.size === 0 &&
  [...cloud.nodes.values()].every(
    ({ seen, machines }) => seen.phase === "up" && machines.every(({ reachable }) => reachable),
  );

/** With the config that the stack last had, and not an edit that has since failed. */
const upAgain = (world: World, { desired }: Ledger): ReturnType<World["up"]> =>
  world.up(desired.written as ConfigInput);

/** A person whose up cannot reach the store, or is refused, tries again. Their up must leave every job where it runs. */
async function recover(world: World, ledger: Ledger): Promise<void> {
  const { clock, referee } = world;
  while (world.planError) await clock.advance(minute);
  const before = [...referee.live.values()].flatMap((jobs) => [...jobs]);
  for (let left = 12; left > 0; left--) {
    const up = upAgain(world, ledger);
    await clock.advance(5 * minute);
    if (!up.value?.error) break;
  }
  for (const { spec, machine, record } of before) {
    const [now] = referee.live.get(spec.replica) ?? [];
    const isSound = machine.isAlive && world.machines().includes(machine);
    if (record.stopped && isSound && now && workOf(now.spec) === workOf(spec) && !now.spec.hosts.includes(machine.host))
      referee.foul(`${spec.replica} was moved for nothing, from ${machine.host} to ${now.machine.host}`);
  }
}

type Ports = ConstructorParameters<typeof Reconciler>[0];

/** A command that runs no Pulumi. */
export function asPerson(
  world: World,
  work: (ports: Ports, state: FleetState, ledger: Ledger) => Promise<unknown>,
): void {
  const life = { over: false };
  const [slices, hosts] = [new ModelSlices(world, "person", life), new ModelHosts(world, "person", life)];
  const ports = { clock: world.clock.portFor(life), slices, hosts, store: new ModelStore(world, "person", life) };
  const run = async (): Promise<unknown> => {
    const state = await world.stack.read(ports.store);
    return state.ledger && work(ports, state, state.ledger);
  };
  world.clock.launch(() => run().catch((error) => error instanceof UserError || Promise.reject(error)), life);
}

/** Its terminal closes once the fleet is marked as going. */
export function beginDown(world: World): void {
  asPerson(world, async (ports, _, ledger) => {
    await markGoing(ports, ledger);
    world.referee.downAt ??= world.clock.now;
    world.note("the fleet is marked as going");
  });
}

export async function restart(ports: Ports, applied: FleetState, ledger: Ledger, replica: string): Promise<void> {
  const cloud = await survey(ports.slices, ledger.desired.config, ledger);
  const findings = findSlices({ desired: ledger.desired, cloud, ledger, applied, shortages: {}, now: 0 });
  const hosts = ledger.placements[replica]?.hosts ?? [];
  const statuses = await ports.hosts.ask(
    targetsOf(ledger, cloud).filter(({ host }) => hosts.includes(host)),
    0,
  );
  const { attempt = 0 } = assessGangs(ledger, upNodes(findings, ledger.owner), statuses).get(replica) ?? {};
  await new Reconciler(ports, {
    ledger,
    findings,
    statuses,
    restarts: new Map([[replica, attempt]]),
    waitMs: minute,
  }).settle(replica);
}

const isUndoing = new WeakSet<World>();

export const deeds: Record<string, Fault> = {
  up,
  "up during a repair": async (stage) => {
    const lost = faults.preempt?.(stage);
    await stage.world.clock.advance(stage.world.dice.span(second, 3 * minute));
    return `${up(stage)}, after losing ${lost}`;
  },
  "up during a slow watchdog's repair": async (stage) => {
    const { world } = stage;
    world.lag = { by: "watchdog", ms: minute };
    world.clock.after(5 * minute, () => Object.assign(world, { lag: undefined }));
    const lost = faults.preempt?.(stage);
    await world.clock.advance(world.dice.span(second, minute));
    return `${up(stage)}, after losing ${lost}`;
  },
  "up rebuilds every slice, as a watchdog starts": async (stage) => {
    const { world } = stage;
    world.killWatchdog();
    for (const node of world.nodes()) world.cloud.vanish(node);
    const edit = up(stage);
    await world.clock.advance(world.dice.span(10 * second, minute));
    world.startWatchdog();
    return edit;
  },
  "up, killed": (stage) => {
    const { clock, dice, stack } = stage.world;
    clock.after(dice.span(2 * second, 60 * second), () => stack.run?.kill());
    return up(stage);
  },
  "up, with no watchdog, after a wipe": async (stage) => {
    const { world } = stage;
    world.killWatchdog();
    const wiped = faults.wipe?.(stage);
    await world.clock.advance(world.dice.span(second, 3 * minute));
    world.clock.after(2 * minute, () => world.startWatchdog());
    return `${up(stage)}, after wiping ${wiped}`;
  },
  "up, from a laptop that keeps stalling": async (stage) => {
    const { world } = stage;
    world.lag = { by: "person", ms: world.dice.span(10 * second, 3 * minute) };
    world.clock.after(20 * minute, () => Object.assign(world, { lag: undefined }));
    const edit = up(stage);
    await world.clock.advance(world.dice.span(second, 2 * minute));
    return `${edit}, and ${faults[world.dice.chance(0.5) ? "preempt" : "crash"]?.(stage)} is struck`;
  },
  "up, with no watchdog, seen through by itself": async (stage) => {
    const { world } = stage;
    const { clock, stack } = world;
    if (world.watchdogs.has("second watchdog") || !stack.ledger) return undefined;
    world.killWatchdog();
    const edit = up(stage);
    const seeThrough = function* () {
      for (yield second; stack.run || stack.staleLock; ) yield second;
      const [began, at] = [stack.ledger, clock.now];
      world.startWatchdog("second watchdog", { action: { kind: "repair", scope: [], nodes: [], at } });
      const leader = world.watchdogs.get("second watchdog");
      while (!(leader?.round && began && isSettled(leader.round, began)) && clock.now < at + longestFaultMs)
        yield second;
      world.killWatchdog("second watchdog");
      world.startWatchdog();
    };
    clock.spawn(seeThrough());
    return edit;
  },
  "the state is as an earlier release left it": (stage) => {
    const { stack } = stage.world;
    if (!isQuiet(stage.world) || stage.world.decision?.expecting) return undefined;
    stage.world.killWatchdog();
    stack.needsMigrating = true;
    stage.world.killWatchdog("second watchdog");
    stage.world.startWatchdog();
    return `and ${faults.preempt?.(stage)} is lost`;
  },
  "a lock is left on another machine": (stage) => {
    const { stack, clock, dice } = stage.world;
    if (stack.run || stack.staleLock) return undefined;
    stack.staleLock = "someone@elsewhere";
    stack.written();
    clock.after(dice.span(minute, longestFaultMs), () => {
      stack.staleLock = undefined;
      stack.written();
    });
    return `and ${faults.preempt?.(stage)} is lost`;
  },
  restart: (stage) => {
    const { world } = stage;
    const replica = world.dice.pick([...world.referee.live.keys()]);
    if (replica) asPerson(world, (ports, state, ledger) => restart(ports, state, ledger, replica));
    return replica && `${replica}, as ${faults.crash?.(stage)} crashes`;
  },
  replace: ({ world }) => {
    const { id, name } = world.dice.pick(world.nodes())?.seen ?? {};
    if (!id || !name) return undefined;
    world.referee.toReplace.add(id);
    const mark = (plan: Ledger): Ledger =>
      plan.slices[name]
        ? { ...plan, slices: { ...plan.slices, [name]: { ...plan.slices[name], toReplace: id } } }
        : plan;
    asPerson(world, (ports, _, ledger) => updatePlan(ports, ledger, mark));
    return name;
  },
  "up takes the slice of a job that is slow to stop, as a stalling laptop restarts it": async ({ world, fleet }) => {
    const { dice, clock, referee } = world;
    const [job, ...others] = dice.pick([...referee.live.values()]) ?? [];
    const { slice = "" } = job ? locate(job.machine.host) : {};
    if (!job || poolNameOf(slice) !== "vm") return undefined;
    for (const { machine } of [job, ...others]) machine.stopMs = dice.span(5 * second, 30 * second);
    world.lag = { by: "person", ms: dice.span(5 * second, minute) };
    clock.after(5 * minute, () => Object.assign(world, { lag: undefined }));
    asPerson(world, (ports, state, ledger) => restart(ports, state, ledger, job.spec.replica));
    Object.assign(fleet.quota.vm, { count: 4, exclude: [Number(slice.split("-").at(-1))] });
    world.up(structuredClone(fleet));
    return slice;
  },
  "a laptop sleeps in the middle of a restart, while the job moves to another pool": async ({ world, fleet }) => {
    const [{ vm }, play] = [fleet.quota, fleet.deployments.main?.roles.play];
    if (!vm || !play || fleet.limits || !world.referee.live.get("main/play/0")?.size) return undefined;
    asPerson(world, async (ports, state, ledger) => {
      await ports.clock.sleep(world.dice.span(minute, 15 * minute));
      await restart(ports, state, ledger, "main/play/0");
    });
    await world.clock.advance(10 * second);
    fleet.quota.other ??= { ...vm, zone: [zones[1]], count: 2, exclude: [] };
    play.pool = play.pool?.includes("vm") ? ["other"] : ["vm"];
    world.up(structuredClone(fleet));
    return `to ${play.pool}`;
  },
  "the watchdog dies with a move unwritten, and a spare goes silent": async ({ world, mute }) => {
    const isBusy = ({ machines }: Node): boolean => machines.some(({ running }) => running.length > 0);
    const lost = world.dice.pick(world.nodes().filter(isBusy));
    const spares = world.nodes().flatMap((node) => (isBusy(node) ? [] : node.machines));
    if (world.planError || !lost) return undefined;
    world.planError = "the store answered 503";
    world.cloud.preempt(lost);
    await world.clock.advance(world.dice.span(20 * second, 2 * minute));
    world.killWatchdog();
    // The worst one to lose sight of is one that has been given the job.
    const spare = spares.find(({ jobs }) => jobs.size > 0) ?? world.dice.pick(spares);
    spare?.silence(true);
    world.planError = undefined;
    world.startWatchdog();
    await world.clock.advance(10 * minute);
    spare?.silence(mute.has(spare));
    return `after losing ${lost.seen.name}`;
  },
  "a job ends while a slow watchdog cannot write the plan, and is asked for again": async ({ world, fleet }) => {
    const [job] = world.referee.live.get("main/train/0") ?? [];
    const train = fleet.deployments.main?.roles.train;
    if (!job || !train || fleet.quota.vm?.idle !== "release" || !isQuiet(world)) return undefined;
    Object.assign(world, { readOnly: "watchdog", lag: { by: "watchdog", ms: 3 * minute } });
    job.machine.exit(job, 0);
    await world.clock.advance(world.dice.span(10 * second, 2 * minute));
    train.runId = String(Number(train.runId ?? 1) + 1);
    world.up(structuredClone(fleet));
    await world.clock.advance(10 * minute);
    Object.assign(world, { readOnly: undefined, lag: undefined });
    return job.machine.host;
  },
  "the plan is lost, or set back": async (stage) => {
    const { world, fleet } = stage;
    const { ledger } = world.stack;
    if (!ledger || !isQuiet(world) || fleet.limits?.expires) return undefined;
    const old = world.dice.chance(0.5) ? world.files.get(planFile(ledger)) : undefined;
    faults.preempt?.(stage);
    await world.clock.advance(10 * minute);
    if (
      !isQuiet(world) ||
      !world.stack.ledger ||
      desiredDigest(world.stack.ledger.desired) !== desiredDigest(ledger.desired)
    )
      return undefined;
    if (old) world.files.set(planFile(ledger), { ...old, stamp: String(++world.writes) });
    else world.files.delete(planFile(ledger));
    world.referee.stateWasOverwritten(world.stack.ledger);
    world.changed();
    await world.clock.advance(world.dice.span(second, 5 * minute));
    await recover(world, ledger);
    return old ? "set back" : "lost";
  },
  "a bad edit, undone": async (stage) => {
    const { world } = stage;
    const { ledger } = world.stack;
    const fleet = structuredClone(ledger?.desired.written as FleetText | undefined);
    const role = world.dice.pick(Object.values(fleet?.deployments.main?.roles ?? {}));
    // One at a time, or each would be undone to the other.
    // Nor near a grant's end, after which the up that would undo it is refused.
    if (!ledger || !fleet || !role || isUndoing.has(world) || stage.fleet.limits?.expires) return undefined;
    isUndoing.add(world);
    const key = world.dice.chance(0.5) ? "setup" : "image";
    role[key] = key === "setup" && world.dice.chance(0.5) ? "wrong, after sleep 60" : "wrong";
    const bad = world.up(fleet);
    await world.clock.advance(world.dice.span(10 * second, 10 * minute));
    // Until that has taken, since it may meet a fault.
    const undo = function* () {
      yield bad;
      while (JSON.stringify(world.stack.ledger?.desired.written).includes("wrong") || world.stack.run) {
        if (world.referee.grantHasEnded()) break;
        yield upAgain(world, ledger);
        yield minute;
      }
      isUndoing.delete(world);
    };
    world.clock.spawn(undo());
    return `a wrong ${key} for ${role.command}`;
  },
  "an old state is imported": async (stage) => {
    const { world } = stage;
    const [{ ledger }, restore] = [world.stack, world.stack.checkpoint()];
    if (!ledger || !isQuiet(world)) return undefined;
    const lost = faults.preempt?.(stage);
    await world.clock.advance(10 * minute);
    if (!isQuiet(world) || !world.stack.ledger) return undefined;
    const latest = world.stack.ledger;
    world.stack.overwrite(restore);
    if (world.dice.chance(0.5)) upAgain(world, latest);
    await world.clock.advance(5 * minute);
    return `from before ${lost} was lost`;
  },
  "the state is lost": async ({ world, fleet }) => {
    const { ledger } = world.stack;
    // Once a grant has ended, up is refused.
    if (!ledger || !isQuiet(world) || fleet.limits?.expires) return undefined;
    world.stack.overwrite();
    await recover(world, ledger);
    return "and recovered with up";
  },
};
