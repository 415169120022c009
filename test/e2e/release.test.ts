import { existsSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { ownerLabel } from "../../fleet/cloud.ts";
import { tpuApi } from "../sandbox/support.ts";
import { idleJob, Project, until, zone } from "../support/project.ts";
import { useSandbox } from "../support/sandbox.ts";

const world = useSandbox();

test("another stack's node is spared when it takes a released slice's name in the middle of the run", async () => {
  const pool = { acceleratorType: "v3-8", zone, capacity: "spot" };
  const project = await Project.create(world, { quota: { a: { ...pool, count: 2 } } });
  await project.up();
  const [paused, resume] = ["paused", "resume"].map((name) => join(world.scratch, name));
  const setup = `touch ${paused}; until [ -e ${resume} ]; do sleep 0.1; done`;
  project.configure({
    quota: { a: { ...pool, count: 1 } },
    deployments: { d: { roles: { r: { setup, command: idleJob } } } },
  });
  const running = project.tryUp();

  await until(async () => expect(existsSync(paused)).toBe(true), 120_000);
  await world.sandbox.fault("vanish", "a-2");
  await tpuApi(world.sandbox, "my-project").create("a-2", { labels: { [ownerLabel]: "theirs" } });
  const ids = await project.nodeIds();
  writeFileSync(resume, "");
  expect((await running).output).toContain("no longer this stack's, so nothing was released");
  expect(await project.nodeIds()).toEqual(ids);
});
