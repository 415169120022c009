import { existsSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { expect, test } from "vitest";
import { Project, zone } from "../support/project.ts";
import { useSandbox } from "../support/sandbox.ts";

const world = useSandbox();

test("a moment that up has announced ends with the job saved and the TPU released, and down still works", async () => {
  const saved = join(world.scratch, "saved");
  const command = `trap 'sleep 1; touch ${saved}; exit 0' TERM; sleep 86400 & wait`;
  const project = await Project.create(world, {
    quota: { a: { acceleratorType: "v3-8", zone, capacity: "spot" } },
    deployments: { d: { roles: { r: { command } } } },
  });
  const began = Date.now();
  await project.up();
  // An up refuses a moment that has passed, and this one has less to do than the last.
  const end = Date.now() + (Date.now() - began) + 3000;
  project.configure({ limits: { expires: new Date(end).toISOString() } });
  expect((await project.up()).output).toContain("the watchdog stops the jobs and releases every TPU");

  await sleep(end + 1000 - Date.now());
  await project.must("tpu-fleet", "watch", "--once");
  expect([await world.sandbox.nodes(), existsSync(saved)]).toEqual([[], true]);
  await project.destroy();
});
