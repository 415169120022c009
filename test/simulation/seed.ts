// What every seed has: a cloud with delays of its own, storms of faults, and a verdict.
import type { Fault, Stage } from "./faults.ts";
import { minute, second } from "./model/clock.ts";
import { Dice } from "./model/dice.ts";
import { Violation } from "./model/referee.ts";
import { World, type WorldOptions } from "./model/world.ts";

export interface Verdict {
  readonly seed: number;
  /** The invariant that was broken, if one was. */
  readonly violation?: string;
  /** The kinds of the faults that struck. */
  readonly struck: readonly string[];
  readonly rounds: number;
}

export type SeedOptions = Pick<WorldOptions, "onEvent">;

export async function simulate(
  seed: number,
  options: SeedOptions,
  play: (world: World, struck: string[]) => Promise<void>,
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
  const struck: string[] = [];
  try {
    await play(world, struck);
    return { seed, struck, rounds: world.rounds };
  } catch (error) {
    const violation = error instanceof Violation ? error.message : `${error instanceof Error ? error.stack : error}`;
    return { seed, struck, rounds: world.rounds, violation };
  }
}

/** Faults come close enough together to hit the repairs of those before them. */
export async function rage(
  stage: Stage,
  blows: Record<string, Fault>,
  kinds: readonly string[],
  struck: string[],
): Promise<void> {
  const { dice, clock } = stage.world;
  for (let left = dice.between(2, 8); left > 0; left--) {
    const kind = dice.pick(kinds) ?? "";
    const detail = await blows[kind]?.(stage);
    if (detail) stage.world.note(`FAULT ${kind}: ${detail}`);
    if (detail) struck.push(kind);
    await clock.advance(dice.span(second, 6 * minute));
  }
}
