import fc from "fast-check";
import { expect, test } from "vitest";
import { parseConfig } from "../../fleet/config/parse.ts";
import { pointsOf } from "../../fleet/matrix.ts";
import { namePoints, narrowTo, splitSelectors, upSelectors, valuesLabel } from "../../fleet/points.ts";

const sweepOf = (...matrix) => Object.fromEntries([...pointsOf(matrix)].map(([n, point]) => [`lab/sweep/${n}`, point]));
const grid = sweepOf({ MODEL: ["small"], LR: ["5.0", "1e-3"], SEED: ["1", "2"] });

function chosen(points, ...words) {
  const replicas = narrowTo(Object.keys(points), splitSelectors(words).conditions, points);
  return replicas.map((replica) => valuesLabel(replica, points));
}

test("a point is shown by the values in which it differs", () => {
  const [first] = Object.keys(grid);
  expect(namePoints(`${first} crashed`, grid)).toBe("lab/sweep LR=5.0 SEED=1 crashed");
});

test("one whose values are secret or too long keeps its number", () => {
  const points = sweepOf({ A: ["[secret]", "x".repeat(500), "a\nb"] });
  for (const replica of Object.keys(points)) expect(namePoints(replica, points)).toBe(replica);
});

test.each([
  [["lab", "LR=5.0", "SEED=1"], ["LR=5.0 SEED=1"]],
  [["lab/sweep LR=5 SEED=1"], ["LR=5.0 SEED=1"]],
  [["lab,LR=0.001,SEED=2"], ["LR=1e-3 SEED=2"]],
  [
    ["SEED=2", "LR=5.0", "LR=1e-3"],
    ["LR=5.0 SEED=2", "LR=1e-3 SEED=2"],
  ],
  [
    ["SEED=1,2", "LR=5.0"],
    ["LR=5.0 SEED=1", "LR=5.0 SEED=2"],
  ],
])("%j selects %j", (words, labels) => {
  expect(chosen(grid, ...words)).toEqual(labels);
  // As the program gets them.
  expect(chosen(grid, ...upSelectors([upSelectors(words).join()]))).toEqual(labels);
});

test.each([
  ["lr=5.0", /did you mean LR/],
  ["LR=7", /one of 5.0, 1e-3/],
  ["LR=", /matches no point/],
  ["LR=5.0,", /matches no point/],
  ["LR=5.0 SEDE=1", /matches no point/],
])("%s is a mistake, and selects nothing wider", (word, message) => {
  expect(() => chosen(grid, word)).toThrow(message);
});

test("a point's own values select that point and no other", () => {
  const value = fc.constantFrom("1", "1.0", "a,b", "a b", "x=1,y=2", "it's", "", "a");
  const grids = fc.array(
    fc.dictionary(fc.constantFrom("A", "B", "C"), fc.array(value, { minLength: 1, maxLength: 3 }), { minKeys: 1 }),
    { minLength: 1, maxLength: 2 },
  );
  const isAlike = (one, other) => ["A", "B", "C"].every((name) => (one[name] ?? "") === (other[name] ?? ""));
  const selectsItself = (matrix) => {
    const points = sweepOf(...matrix);
    const names = [...new Set(Object.values(points).flatMap(Object.keys))];
    for (const point of Object.values(points)) {
      const words = names.map((name) => `${name}=${point[name] ?? ""}`);
      const alike = Object.keys(points).filter((replica) => isAlike(points[replica], point));
      expect(narrowTo(Object.keys(points), splitSelectors(words).conditions, points)).toEqual(alike);
    }
  };
  fc.assert(fc.property(grids, selectsItself), { seed: 1 });
});

const digits = (count) => Array.from({ length: count }, (_, i) => `${i}`);
const huge = Object.fromEntries([..."ABCDEFGHIJKL"].map((name) => [name, digits(10)]));
const drawn = (matrix, sample) => [...pointsOf([matrix].flat(), sample).keys()];

test("a larger sample begins with the smaller, up to the whole matrix", () => {
  const small = [{ A: digits(5), B: digits(4) }, { C: digits(3) }];
  for (let sample = 1; sample <= 23; sample++) {
    expect(drawn(small, sample)).toHaveLength(sample);
    expect(drawn(small, sample + 1)).toEqual(expect.arrayContaining(drawn(small, sample)));
  }
  expect(drawn(huge, 200).slice(0, 50)).toEqual(drawn(huge, 50));
});

test("a sample keeps its points when the matrix is reordered, and most of them when it gains a value", () => {
  const reordered = Object.fromEntries(
    Object.keys(huge)
      .toReversed()
      .map((name) => [name, digits(10).reverse()]),
  );
  expect(drawn(reordered, 100)).toEqual(drawn(huge, 100));
  const before = new Set(drawn(huge, 100));
  expect(drawn({ ...huge, A: digits(11) }, 100).filter((point) => before.has(point)).length).toBeGreaterThan(80);
});

test("a sample has each pair of values about equally often", () => {
  const counts = new Map();
  for (const { A, B } of pointsOf([huge], 10_000).values()) counts.set(A + B, (counts.get(A + B) ?? 0) + 1);
  expect(counts.size).toBe(100);
  expect([Math.min(...counts.values()) > 65, Math.max(...counts.values()) < 135]).toEqual([true, true]);
});

test("a sample is the same in every release, since other points would be run otherwise", () => {
  expect([...pointsOf([{ A: digits(10), B: digits(10) }], 3).values()]).toMatchInlineSnapshot(`
    [
      {
        "A": "7",
        "B": "9",
      },
      {
        "A": "6",
        "B": "3",
      },
      {
        "A": "3",
        "B": "8",
      },
    ]
  `);
});

test("a matrix past the limit needs a sample, and a sample needs a matrix", () => {
  const quota = { a: { acceleratorType: "v3-8", zone: "europe-west4-a" } };
  const parse = (role) => () => parseConfig({ quota, deployments: { d: { roles: { r: { command: "x", ...role } } } } });
  expect(parse({ matrix: huge })).toThrow(/1,000,000,000,000 points are past the limit.*set sample/);
  expect(parse({ sample: 3 })).toThrow(/give the role a matrix/);
  expect(parse({ matrix: huge, sample: 3 })).not.toThrow();
});
