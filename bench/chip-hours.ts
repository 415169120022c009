// npm run bench:chip-hours: what the watchdog makes of preemptible slices, in the simulation's model world.
import { Command, InvalidArgumentError } from "commander";
import { findAccelerator } from "../fleet/accelerators.ts";
import { sum } from "../fleet/collections.ts";
import type { ConfigInput } from "../fleet/config/schema.ts";
import { locate } from "../fleet/layout.ts";
import { day, hour, minute, second } from "../test/simulation/model/clock.ts";
import type { Node } from "../test/simulation/model/cloud.ts";
import { World } from "../test/simulation/model/world.ts";

interface Trial {
  /** By accelerator type, how many slices. Each runs one replica, so there is no spare to hide a delay. */
  readonly slices: Readonly<Record<string, number>>;
  /** What a Pulumi run takes beyond its creates and Commands. */
  readonly runSeconds: number;
}

const trials: Record<string, Trial> = {
  "58": { slices: { "v3-8": 50, "v3-32": 2 }, runSeconds: 8 },
  "1000": { slices: { "v3-64": 125 }, runSeconds: 45 },
  "1000-single": { slices: { "v3-8": 1000 }, runSeconds: 45 },
};
const deleteMs = 60 * second;
const createMs = 180 * second;

interface Settings {
  readonly days: number;
  readonly run?: number;
  readonly setUp: number;
}

function configOf({ slices }: Trial, setUp: number): ConfigInput {
  const pools = Object.entries(slices);
  const pool = { zone: "europe-west4-a", capacity: "preemptible" } as const;
  const setup = setUp > 0 ? `sleep ${setUp}` : undefined;
  const roles = pools.map(([type, count]) => [type, { command: "serve", setup, pool: type, count }]);
  return {
    quota: Object.fromEntries(pools.map(([type, count]) => [type, { ...pool, acceleratorType: type, count }])),
    deployments: { main: { roles: Object.fromEntries(roles) } },
  };
}

/** Every figure is in host-milliseconds, and every host has four chips. */
async function measure(trial: Trial, { days, run = trial.runSeconds, setUp }: Settings): Promise<string> {
  const delays = {
    delete: () => deleteMs,
    create: () => createMs,
    run: () => run * second,
    init: () => second,
  };
  const world = new World({ delays });
  const { clock, cloud, referee, stack, dice } = world;
  const hosts = sum(Object.entries(trial.slices).map(([type, n]) => n * (findAccelerator(type)?.hosts ?? 0)));
  const running = (): number => sum([...referee.live.values()].map(({ size }) => size));
  world.up(configOf(trial, setUp));
  await clock.advance(minute);
  world.startWatchdog();
  await clock.advance(2 * hour);
  if (running() !== hosts) throw new Error(`only ${running()} of ${hosts} hosts were launched`);

  const end = clock.now + days * day;
  const heldBefore = stack.heldMs;
  let [useful, allowed, locked, preemptions] = [hosts * days * day, hosts * days * day, 0, 0];
  const doom = (node: Node, lifeMs = dice.between(minute, day)): void =>
    clock.after(lifeMs, () => {
      preemptions++;
      allowed -= node.machines.length * Math.min(deleteMs + createMs, end - clock.now);
      cloud.preempt(node);
    });

  // A slice needs the lock when its old node is gone, and again when its new one is READY.
  const heldWhenNeeded = new Map<string, number>();
  const needsLock = ({ seen }: Node): void =>
    void heldWhenNeeded.set(seen.name, stack.heldMs + (stack.run ? clock.now - stack.lastRunAt : 0));
  const hasLock = (slice: string, size: number): void => {
    locked += size * Math.max(0, stack.heldMs - (heldWhenNeeded.get(slice) ?? stack.heldMs));
    heldWhenNeeded.delete(slice);
  };
  referee.onLoss = needsLock;
  referee.onCreate = ({ seen, machines }) => hasLock(seen.name, machines.length);
  cloud.onReady = (node) => {
    needsLock(node);
    doom(node);
  };
  referee.onStart = ({ machine, spec }) => {
    useful += end - clock.now;
    hasLock(locate(machine.host).slice, spec.hosts.length);
  };
  referee.onEnd = () => {
    useful -= end - clock.now;
  };
  // What is left of a life that is met at a random moment, so that even a short span has the usual rate of losses.
  for (const node of world.nodes()) doom(node, Math.min(dice.between(minute, day), dice.between(minute, day)));
  await clock.advance(end - clock.now);

  const chipHours = (hostMs: number): string => Math.round((4 * hostMs) / hour).toLocaleString("en-US");
  const percent = (share: number): string => `${(100 * share).toFixed(3)}%`;
  return [
    `${hosts} hosts in ${sum(Object.values(trial.slices))} slices, ${days} days, ${preemptions} preemptions, ${run}s a run, ${setUp}s a set-up`,
    `  useful: ${chipHours(useful)} of the ${chipHours(allowed)} chip-hours that the cloud allows (${percent(useful / allowed)})`,
    `  lost waiting for the lock: ${chipHours(locked)} (${percent(locked / allowed)})`,
    `  lost to polls, runs and set-up: ${chipHours(allowed - useful - locked)} (${percent((allowed - useful - locked) / allowed)})`,
    `  the lock was held ${percent((stack.heldMs - heldBefore) / (days * day))} of the time`,
  ].join("\n");
}

function positive(typed: string): number {
  if (!(Number(typed) > 0)) throw new InvalidArgumentError("Give a number above 0.");
  return Number(typed);
}

const command = new Command("npm run bench:chip-hours --")
  .description("Each node lives from a minute to 24 hours, evenly. A delete takes 60s, and a create 180s.")
  .argument("[fleet...]", Object.keys(trials).join(", "), ["58", "1000"])
  .option("--days <N>", "how long", positive, 30)
  .option("--run <SECONDS>", "what a repair's Pulumi run takes (default: 8 at 58 hosts, 45 at 1,000)", positive)
  .option("--set-up <SECONDS>", "what the roles' setup takes, if they have one", positive, 0)
  .parse();

for (const name of command.processedArgs[0] as string[])
  console.log(await measure(trials[name] ?? command.error(`There is no fleet ${name}.`), command.opts<Settings>()));
