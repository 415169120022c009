// One seed: a random fleet, and a week of storms with a calm after each, in which it must converge.
import { shortfalls } from "./convergence.ts";
import { faults, longestFaultMs, type Stage } from "./faults.ts";
import { randomFleet } from "./fleets.ts";
import { day, epoch, hour, minute, second } from "./model/clock.ts";
import { isOurs, Violation } from "./model/referee.ts";
import { beginDown, deeds } from "./people.ts";
import { rage, type SeedOptions, simulate, type Verdict } from "./seed.ts";

export { simulateCampaign } from "./campaign.ts";
export { simulateLab } from "./lab.ts";

/** A run that hangs holds the lock for an hour, and an hour without any run must follow. */
const calmMs = 3 * hour;
const storms = 3;

export const blows = { ...faults, ...deeds };

interface WeekOptions extends SeedOptions {
  /** The faults to choose from. By default, all. */
  readonly kinds?: readonly string[];
}

export function simulateWeek(
  seed: number,
  { kinds = Object.keys(blows), ...options }: WeekOptions = {},
): Promise<Verdict> {
  return simulate(seed, options, async (world, struck) => {
    const { dice } = world;
    const stage: Stage = { world, fleet: randomFleet(dice), mute: new Set() };
    world.note(JSON.stringify(stage.fleet));
    world.up(structuredClone(stage.fleet));
    await world.clock.advance(10 * second);
    world.startWatchdog();
    for (let storm = 1; storm <= storms; storm++) {
      const end = epoch + (storm * 7 * day) / storms;
      await world.clock.advance(storm === 1 ? dice.span(second, day) : dice.span(hour, day));
      await rage(stage, blows, kinds, struck);
      await calm(stage);
      if (stage.fleet.limits?.expires) await renewGrant(stage);
      await world.clock.advance(end - world.clock.now);
    }
    const isGuarded = world.stack.guards.size > 0 || Object.values(stage.fleet.quota).some(({ protect }) => protect);
    if (!isGuarded && dice.chance(0.5)) await takeDown(stage, kinds, struck);
  });
}

/** A `down` that is cut short in a storm leaves the rest to the watchdog. */
async function takeDown(stage: Stage, kinds: readonly string[], struck: string[]): Promise<void> {
  const { world } = stage;
  const beside = kinds.filter((kind) => kind in faults || /^(up|up, killed|up, from|restart|a lock)\b/.test(kind));
  if (beside.length === 0) return;
  world.clock.after(world.dice.span(second, 10 * minute), () => beginDown(world));
  await rage(stage, blows, beside, struck);
  await world.clock.advance(longestFaultMs + calmMs);
  if (world.referee.downAt === undefined) return;
  const { nodes, requests } = world.cloud.list();
  const left = [...nodes, ...requests].filter(isOurs).map(({ name }) => name);
  if (left.length > 0) throw new Violation(`${left} went on billing after down`);
}

async function calm({ world, fleet, mute }: Stage): Promise<void> {
  await world.clock.advance(longestFaultMs + minute);
  for (const machine of mute) machine.silence(false);
  mute.clear();
  // More may have frozen than maxSick allows, which is an incident that a person has to see to.
  if (world.decision?.troubles.some(({ kind }) => kind === "hold"))
    for (const machine of world.machines()) if (machine.frozen) machine.powerOn(30 * second);
  world.note("faults have stopped");
  // If the very first up failed, there is no fleet to repair, and a person tries again.
  if (!world.stack.ledger) world.up(structuredClone(fleet));
  await world.clock.advance(calmMs);
  // Either of two jobs may finish just then, which takes a run to record and perhaps a release.
  for (let jobs = 2; jobs > 0 && [...shortfalls(world)].length > 0; jobs--) await world.clock.advance(1.5 * hour);
  const left = [...shortfalls(world)];
  if (left.length > 0) throw new Violation(`it did not converge: ${left.join("; ")}`);
}

/** All that was released must come back. */
async function renewGrant(stage: Stage): Promise<void> {
  const { world, fleet } = stage;
  fleet.limits = { chips: fleet.limits?.chips };
  for (const pool of Object.values(fleet.quota)) pool.protect = false;
  world.up(structuredClone(fleet));
  await calm(stage);
}
