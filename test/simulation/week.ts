// One seed: a random fleet, and a week of storms with a calm after each, in which it must converge.
import { shortfalls } from "./convergence.ts";
import { faults, longestFaultMs, type Stage } from "./faults.ts";
import { randomFleet } from "./fleets.ts";
import { day, epoch, hour, minute, second } from "./model/clock.ts";
import { Dice } from "./model/dice.ts";
import { Violation } from "./model/referee.ts";
import { World, type WorldOptions } from "./model/world.ts";
import { deeds } from "./people.ts";

/** A run that hangs holds the lock for an hour, and an hour without any run must follow. */
const calmMs = 3 * hour;
const storms = 3;

export const blows = { ...faults, ...deeds };

export interface Verdict {
  readonly seed: number;
  /** The invariant that was broken, if one was. */
  readonly violation?: string;
  /** The kinds of the faults that struck. */
  readonly struck: readonly string[];
  readonly rounds: number;
}

interface WeekOptions extends Pick<WorldOptions, "onEvent"> {
  /** The faults to choose from. By default, all. */
  readonly kinds?: readonly string[];
}

export async function simulateWeek(
  seed: number,
  { kinds = Object.keys(blows), ...options }: WeekOptions = {},
): Promise<Verdict> {
  const dice = new Dice(seed);
  const instant = dice.chance(0.25);
  const delays = {
    create: () => (instant ? second : dice.span(40 * second, 5 * minute)),
    delete: () => (instant ? 500 : dice.span(10 * second, 2 * minute)),
    run: () => dice.span(3 * second, 20 * second),
    init: () => dice.span(500, dice.chance(0.1) ? 2 * minute : 3 * second),
    stockout: () => dice.span(second, 40 * second),
    boot: () => (dice.chance(0.2) ? dice.span(second, 3 * minute) : 0),
    notice: () => dice.span(500, 25 * second),
  };
  const world = new World({ ...options, dice, delays });
  const stage: Stage = { world, fleet: randomFleet(dice), mute: new Set() };
  const struck: string[] = [];
  try {
    world.note(JSON.stringify(stage.fleet));
    world.up(structuredClone(stage.fleet));
    await world.clock.advance(10 * second);
    world.startWatchdog();
    for (let storm = 1; storm <= storms; storm++) {
      const end = epoch + (storm * 7 * day) / storms;
      await world.clock.advance(storm === 1 ? dice.span(second, day) : dice.span(hour, day));
      await rage(stage, kinds, struck);
      await calm(stage);
      if (stage.fleet.limits?.expires) await renewGrant(stage);
      await world.clock.advance(end - world.clock.now);
    }
    return { seed, struck, rounds: world.rounds };
  } catch (error) {
    const violation = error instanceof Violation ? error.message : `${error instanceof Error ? error.stack : error}`;
    return { seed, struck, rounds: world.rounds, violation };
  }
}

/** Faults come close enough together to hit the repairs of those before them. */
async function rage(stage: Stage, kinds: readonly string[], struck: string[]): Promise<void> {
  const { dice, clock } = stage.world;
  for (let left = dice.between(2, 8); left > 0; left--) {
    const kind = dice.pick(kinds) ?? "";
    const detail = await blows[kind]?.(stage);
    if (detail) stage.world.note(`FAULT ${kind}: ${detail}`);
    if (detail) struck.push(kind);
    await clock.advance(dice.span(second, 6 * minute));
  }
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
