// A sweep's points. Each is known by its values alone, so an edit to the rest of the matrix leaves it be.
import { createHash } from "node:crypto";
import type { Env } from "./job.ts";
import type { Desired } from "./ledger.ts";
import type { Role } from "./roles.ts";
import { withoutSecrets } from "./secrets.ts";

export const mostPoints = 10_000;

/** A map of variable to values, which is crossed, or a list of such maps. */
export type Matrix = readonly Readonly<Record<string, readonly string[]>>[];

export const sizeOf = (matrix: Matrix): number =>
  matrix.reduce((all, grid) => all + Object.values(grid).reduce((size, values) => size * values.length, 1), 0);

/** By number, in the order written. One that is written twice is one point. */
export function pointsOf(matrix: Matrix): Map<number, Env> {
  const points = matrix.flatMap((grid) =>
    Object.entries(grid).reduce<Env[]>(
      (some, [name, values]) => some.flatMap((point) => values.map((value) => ({ ...point, [name]: value }))),
      [{}],
    ),
  );
  return new Map(points.map((point) => [numberOf(point), point]));
}

/** Fifteen digits, the most that a spreadsheet or a float keeps exactly. */
function numberOf(point: Env): number {
  const values = Object.entries(point).sort(([a], [b]) => (a < b ? -1 : 1));
  const hash = createHash("sha256").update(JSON.stringify(values)).digest().readBigUInt64BE();
  return Number(10n ** 14n + (hash % (9n * 10n ** 14n)));
}

export const isPoint = (replica: string): boolean => /\/\d{15}$/.test(replica);

export const describePoint = (point: Env): string =>
  Object.entries(point)
    .map(([name, value]) => `${name}=${value}`)
    .join(" ");

/** For a log, since a point's number tells a person nothing. Undefined if the role is no sweep. */
export function pointLabel({ points }: Role, replica: string, desired: Desired): string | undefined {
  const point = points?.get(replica);
  return point && (withoutSecrets(describePoint(point), desired).replace(/\s+/g, " ").slice(0, 300) || "no values");
}
