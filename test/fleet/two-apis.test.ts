// A zone in which one API answers and the other does not.
import { expect, test } from "vitest";
import { recentRefusals, survey } from "../../control/survey.ts";
import { type Cloud, lastSeenNodes, remembering } from "../../fleet/cloud.ts";
import { ApiError } from "../../fleet/errors.ts";
import { actionsOf, Planner, zoneA as zone } from "./planning.ts";

const pool = { acceleratorType: "v6e-4", zone, capacity: "spot" };
const config = { namePrefix: "lab", quota: { t: { ...pool, count: 2 }, c: { ...pool, count: 2, api: "compute" } } };
const poolOf = { tpu: "t", compute: "c" };

test.each([
  ["compute", "tpu"],
  ["tpu", "compute"],
])("with no rights in the %s API, the %s API's pool is still seen and repaired", async (forbidden, allowed) => {
  const [hidden, seen] = [poolOf[forbidden], poolOf[allowed]];
  const planner = new Planner().up(config);
  const { ledger } = planner;
  const nodes = () => [...planner.nodes.values()].map((node) => ({ ...node, phase: "up" }));
  const before: Cloud = { nodes: nodes(), requests: [] };
  planner.nodes.delete(`lab-${seen}-1`);

  const ask = async (api, answer) => (api === forbidden ? Promise.reject(new ApiError(403, "forbidden")) : answer);
  const stockout = { zone, name: `lab-${seen}-1`, at: 0, reason: { message: "no more capacity" } };
  const slices = {
    listNodes: (_, api) => ask(api, nodes()),
    listFailedCreates: (_, api) => ask(api, [stockout]),
    getNode: ({ name }) => ask(name.includes(`-${hidden}-`) ? forbidden : allowed, undefined),
  } as never;
  const cloud = remembering(await survey(slices, ledger.desired.config, ledger), before, 0);

  expect(actionsOf(planner.plan(config, { cloud }))).toEqual({
    [`${seen}-1`]: "create",
    [`${seen}-2`]: "keep",
    [`${hidden}-1`]: "wait",
    [`${hidden}-2`]: "wait",
  });
  expect(lastSeenNodes(cloud).map(({ name }) => name)).toEqual([`lab-${hidden}-1`, `lab-${hidden}-2`]);
  const ports = { slices, clock: { now: () => 0 } } as never;
  expect(await recentRefusals(ports, ledger.desired.config, ledger, cloud)).toMatchObject([
    { slice: { name: `${seen}-1` } },
  ]);
});
