import { describe, expect, test } from "vitest";
import { csvOf } from "../../cli/jobs/rows.ts";
import { valuesIn } from "../../cli/runs/values.ts";
import { range } from "../../fleet/collections.ts";
import { parseConfig } from "../../fleet/config/parse.ts";
import { keepSpellings } from "../../fleet/config/spelling.ts";
import { layoutOf } from "../../fleet/layout.ts";
import { idleSeats, place } from "../../fleet/placement.ts";
import { rolesOf } from "../../fleet/roles.ts";

const pool = { acceleratorType: "v4-16", zone: "us-central2-b", count: 4 };
const configOf = (roles, quota = { a: pool }) => {
  const filled = Object.entries(roles).map(([name, role]) => [name, { command: "x", ...role }]);
  return parseConfig({ quota, deployments: { d: { roles: Object.fromEntries(filled) } } });
};
const pointsOf = (matrix) => rolesOf(configOf({ s: { matrix } }))[0].points;

describe("a matrix", () => {
  test("is crossed, and a point's name depends on its values alone", () => {
    const crossed = pointsOf({ LR: [0.1, "1e-3"], SEED: [1, 2] });
    expect([...crossed.values()].map(({ LR, SEED }) => `${LR} ${SEED}`)).toEqual([
      "0.1 1",
      "0.1 2",
      "1e-3 1",
      "1e-3 2",
    ]);
    const listed = pointsOf([
      { SEED: "2", LR: "1e-3" },
      { LR: 0.1, SEED: [1, 1] },
    ]);
    expect([...listed.keys()]).toEqual([[...crossed.keys()][3], [...crossed.keys()][0]]);
  });

  test("keeps its spellings when Pulumi has rewritten the file and the values were moved", () => {
    const written = (LR) => ({ deployments: { d: { roles: { s: { matrix: { LR } } } } } });
    const unquoted = new Set(range(3).map((i) => `tpu-fleet:deployments.d.roles.s.matrix.LR.${i}`));
    const kept = keepSpellings(written([0.5, 0.01, 0.001]), { written: written(["1e-3", "1e-2"]) }, unquoted);
    expect(kept.written).toEqual(written([0.5, "1e-2", "1e-3"]));
  });
});

test.each([
  [{ s: { matrix: Object.fromEntries(range(30).map((i) => [`V${i}`, range(10)])) } }, "past the limit of 10,000"],
  [{ s: { matrix: { LR: [] } } }, "at least one value"],
  [{ s: { matrix: { LR: [1] }, env: { LR: 2 } } }, "LR is also in its env"],
  [{ s: { matrix: { LR: [1] } }, e: { needs: "s" } }, "did you mean after?"],
  [{ a: { after: "b" }, b: { needs: "a" } }, "a is after b needs a, so none could start"],
  [{ a: { after: "a" } }, "a is after a"],
  [{ train: {}, e: { after: "trian" } }, "did you mean train?"],
  [{ a: { count: 3 }, b: { count: 2 } }, "would fit"],
  [{ data: { count: 4 }, s: { matrix: { N: 1 }, needs: "data" } }, "would fit"],
  [{ a: { slices: 5 } }, "only 0 of 1 replica of 5 slices"],
  [{ a: { slices: 2, framework: "ray" } }, "JAX and PyTorch only"],
  [{ a: { slices: 2 } }, "v4 or later", { a: { ...pool, acceleratorType: "v3-32" } }],
  [{ a: { slices: 2 } }, "in one zone", { a: { ...pool, zone: ["us-central2-b", "us-central1-a"] } }],
])("refusal %#: %j", (roles, message, quota = undefined) => {
  expect(() => configOf(roles, quota)).toThrow(message);
});

test("stages, priorities and sweeps may together want more than the pool has", () => {
  const roles = {
    a: { count: 4 },
    b: { count: 4, after: "a" },
    c: { count: 4, priority: -1 },
    s: { matrix: { N: 1 } },
  };
  expect(rolesOf(configOf(roles))).toHaveLength(4);
});

test("a role does not push aside the one that it needs", () => {
  const roles = rolesOf(configOf({ data: {}, train: { needs: "data", priority: 3 } }));
  expect(roles.map(({ priority }) => priority)).toEqual([3, 3]);
});

test("two gangs that have each lost a slice become one whole gang, whose own slice keeps its place", () => {
  const config = configOf({ g: { slices: 2, count: 2 } });
  const layout = layoutOf(config);
  const hostsOf = (...slices) => slices.flatMap((slice) => layout.get(slice).hosts);
  const offers = idleSeats(layout);
  for (const name of ["a-2", "a-3"]) offers.set(name, { holds: true, delay: [0, 0] });
  for (const name of ["a-1", "a-4"]) offers.set(name, { holds: false, delay: [2, 1] });
  const before = { "d/g/0": { hosts: hostsOf("a-1", "a-2") }, "d/g/1": { hosts: hostsOf("a-3", "a-4") } };
  const seats = place({ layout, roles: rolesOf(config), offers, before, needsSeat: () => true });
  expect([...seats.values()]).toEqual([hostsOf("a-3", "a-2"), hostsOf("a-1", "a-4")]);
});

describe("jobs", () => {
  test("reads the top-level values, Python's NaN too", () => {
    const files = new Map([
      ["./a.json", '{"loss": NaN, "note": "NaN at 3", "curve": [1], "steps": 0}'],
      ["./b.json", '{"loss": -Infinity}'],
      ["./c.json", "{ cut sho"],
    ]);
    expect(valuesIn(files)).toEqual({ loss: "NaN", note: "NaN at 3", steps: 0, "b.json:loss": "-Infinity" });
  });

  test("keeps every digit of a 64-bit seed", () => {
    const files = new Map([
      ["./a.json", '{"seed": 12345678901234567891, "loss": 0.12345678901234566, "flops": 1.5e+21}'],
    ]);
    expect(valuesIn(files)).toEqual({ seed: "12345678901234567891", loss: 0.12345678901234566, flops: 1.5e21 });
  });

  test("a job's text stays text in a spreadsheet, and its numbers stay numbers", () => {
    const row = { replica: "d/s/0", point: { LR: "-0.1" }, state: "finished", attempts: 1, seconds: 5 };
    const csv = csvOf([{ ...row, values: { "@a": '=cmd("x")', b: false }, lastError: "one,\ntwo" }]);
    expect(csv).toBe(
      `replica,LR,state,attempts,seconds,'@a,b,"last error",runId,commit,snapshot,changedCode,by,acceleratorType,zone,startedAt,chipHours,dollars\nd/s/0,-0.1,finished,1,5,"'=cmd(""x"")",false,"one,\ntwo",,,,,,,,,,`,
    );
  });
});
