// A sweep's points. Each is known by its values alone, so an edit to the rest of the matrix leaves it be.
import { createHash } from "node:crypto";
import { sum } from "./collections.ts";
import type { Env } from "./job.ts";

export const mostPoints = 10_000;

type Grid = Readonly<Record<string, readonly string[]>>;
/** A map of variable to values, which is crossed, or a list of such maps. */
export type Matrix = readonly Grid[];

export const sizeOf = (matrix: Matrix): number =>
  sum(matrix.map((grid) => Object.values(grid).reduce((size, values) => size * new Set(values).size, 1)));

/** By number, in the order written or drawn. One that is written twice is one point. */
export function pointsOf(matrix: Matrix, sample = mostPoints): Map<number, Env> {
  const points = sizeOf(matrix) > sample ? draw(matrix, sample) : matrix.flatMap(cross);
  return new Map(points.map((point) => [numberOf(point), point]));
}

const cross = (grid: Grid): Env[] =>
  Object.entries(grid).reduce<Env[]>(
    (some, [name, values]) =>
      some.flatMap((point) => [...new Set(values)].map((value) => ({ ...point, [name]: value }))),
    [{}],
  );

const hashOf = (value: unknown): Buffer => createHash("sha256").update(JSON.stringify(value)).digest();
const inOrder = (point: Env): [string, string][] => Object.entries(point).sort(([a], [b]) => (a < b ? -1 : 1));

/** Fifteen digits, the most that a spreadsheet or a float keeps exactly. */
const numberOf = (point: Env): number =>
  Number(10n ** 14n + (hashOf(inOrder(point)).readBigUInt64BE() % (9n * 10n ** 14n)));

/** Enough to find the last points of a sample that is nearly the whole matrix. */
const drawsPerPoint = 40;

/**
 * In each draw every value has a lot, which depends on nothing but that value and the draw's number, and the highest
 * wins. So a larger sample begins with the smaller, the order of values does not matter, a new value changes only the
 * draws that it wins, and a matrix of any size is never written out.
 */
function draw(matrix: Matrix, sample: number): Env[] {
  const seedOf = (key: unknown): number => hashOf(key).readInt32BE();
  const grids = matrix.map((grid) => ({
    seed: seedOf(
      Object.entries(grid)
        .flatMap(([name, values]) => values.map((value) => `${name}=${value}`))
        .sort(),
    ),
    size: sizeOf([grid]),
    variables: Object.entries(grid).map(([name, values]) => ({
      name,
      values: values.map((value) => ({ value, seed: seedOf([name, value]) })),
    })),
  }));
  const drawn = new Map<string, Env>();
  for (let turn = 0; drawn.size < sample && turn < drawsPerPoint * sample + 1000; turn++) {
    // The logarithm gives each grid its share of the draws by its size.
    const { variables } = highest(grids, ({ seed, size }) => Math.log(lotOf(seed, turn)) / size);
    const point = Object.fromEntries(
      variables.map(({ name, values }) => [name, highest(values, ({ seed }) => lotOf(seed, turn)).value]),
    );
    drawn.set(JSON.stringify(inOrder(point)), point);
  }
  return [...drawn.values()];
}

function highest<T>(items: readonly T[], scoreOf: (item: T) => number): T {
  return items.reduce((best, item) => (scoreOf(item) > scoreOf(best) ? item : best));
}

/** Between 0 and 1, by MurmurHash3's last step. A change here would give every sample other points. */
function lotOf(seed: number, turn: number): number {
  let bits = seed ^ Math.imul(turn, 0x9e3779b9);
  bits = Math.imul(bits ^ (bits >>> 16), 0x85ebca6b);
  bits = Math.imul(bits ^ (bits >>> 13), 0xc2b2ae35);
  return ((bits ^ (bits >>> 16)) >>> 0) / 2 ** 32;
}

export const isPoint = (replica: string): boolean => /\/\d{15}$/.test(replica);
