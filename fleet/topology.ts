// The shapes in which a slice's chips can be wired.
import type { Accelerator } from "./accelerators.ts";
import { range, sortBy, sum } from "./collections.ts";

type Sides = readonly number[];

export const isCubic = ({ family }: Accelerator): boolean => ["v4", "v5p", "tpu7x"].includes(family);

/** Each doubling of the chips doubles the last of the shortest sides. Other numbers have no one shape. */
export function grown(sides: Sides, chips: number): Sides | undefined {
  const size = sides.reduce((product, side) => product * side);
  if (size >= chips) return size === chips ? sides : undefined;
  const shortest = Math.min(...sides);
  return grown(sides.with(sides.lastIndexOf(shortest), 2 * shortest), chips);
}

/** The most compact first. There is a choice only among slices that are stacks of 4x4x4 cubes. */
export function topologiesOf(accelerator: Accelerator): string[] {
  const { family, chips } = accelerator;
  if (isCubic(accelerator) && chips >= 64) return stacksOf(chips / 64).map((sides) => sides.join("x"));
  if (family === "v2" || family === "v3") return [];
  return [grown(isCubic(accelerator) ? [2, 2, 1] : [1, 1], chips)?.join("x") ?? []].flat();
}

function stacksOf(cubes: number): Sides[] {
  const divisors = range(cubes + 1).filter((number) => cubes % number === 0);
  const stacks = divisors.flatMap((x) => divisors.map((y) => [x, y, cubes / x / y] as const));
  const ascending = stacks.filter(([x, y, z]) => Number.isInteger(z) && x <= y && y <= z);
  return sortBy(ascending, (sides) => [sum([...sides])]).map((sides) => sides.map((side) => 4 * side));
}
