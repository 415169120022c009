import { expect, test } from "vitest";
import { savedReplicas } from "../../cli/runs/saved-runs.ts";
import { rolesOf } from "../../fleet/roles.ts";
import { workOf } from "../../fleet/runs.ts";
import { desiredOf } from "../simulation/model/world.ts";
import { configOf, vms } from "../watchdog/scene.ts";

function workWith(more: object, secrets: string[] = []) {
  const { config } = desiredOf(configOf({ quota: { a: vms(1) }, roles: { r: more } }));
  return workOf(rolesOf(config)[0], { secrets });
}

test.each([{ env: { A: "1" } }, { command: "other" }, { setup: "true" }, { image: "python:3" }, { runId: "2" }])(
  "%j is other work, though for a sweep only its runId is",
  (edit) => {
    const matrix = { N: [1, 2] };
    expect(workWith(edit)).not.toBe(workWith({}));
    expect(workWith({ ...edit, matrix }) === workWith({ matrix })).toBe(!("runId" in edit));
  },
);

test("a secret's value, and the order of env, are no part of the work", () => {
  expect(workWith({ env: { A: "1", KEY: "old" } }, ["old"])).toBe(workWith({ env: { KEY: "new", A: "1" } }, ["new"]));
});

test("each attempt whose outputs 0.2.0 saved under one id is a run, and the last keeps that id", () => {
  const archives = ["100_1_0", "200_2_0", "200_2_1"].map((name) => ({
    name: `outputs/d.r.0/${name}_s-d-r-0-1.tar.gz`,
  }));
  const { runs, current } = savedReplicas({ records: [], logs: [], archives }, undefined).get("d/r/0");
  expect(runs.map(({ id, archives }) => [id, archives.length])).toEqual([
    ["s-d-r-0-1.old1", 1],
    ["s-d-r-0-1", 2],
  ]);
  expect(current).toBe(runs[1]);
});
