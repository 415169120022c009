// The hosts know better than the state. One fleet, with no watchdog; each test starts where the last one ended.
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { beforeAll, expect, test } from "vitest";
import { idleJob, Project, zone } from "../support/project.ts";
import { useSandbox } from "../support/sandbox.ts";

const world = useSandbox();
let project: Project;
const runs = () => readFileSync(join(world.scratch, "runs"), "utf8");

function configure(edit = {}) {
  const once = { pool: "vm", setup: "true", command: `echo ran >>${join(world.scratch, "runs")}`, ...edit };
  const roles = { once, train: { pool: "pod", count: 2, setup: "true", command: idleJob, ...edit } };
  project.configure({ deployments: { d: { roles } } });
}

beforeAll(async () => {
  const quota = {
    vm: { acceleratorType: "v3-8", zone },
    pod: { acceleratorType: "v4-16", zone: "us-central2-b", count: 3, capacity: "spot" },
  };
  project = await Project.create(world, { quota });
  configure();
  await project.up();
  await project.awaitJobs(4);
});

test("a setup that fails is tried on one replica, which gets its job back; undoing it reruns nothing", async () => {
  const before = project.jobs();
  configure({ setup: "pipp install jax" });
  const { code, output } = await project.tryUp();
  expect([code, output]).toEqual([
    expect.toSatisfy(Boolean),
    expect.stringMatching(/pipp: command not found.*went no further/s),
  ]);
  const after = await project.awaitJobs(4);
  expect(after.map(({ env }) => env.FLEET_ATTEMPT)).toEqual(["2", "2", "1", "1"]);
  expect(after.slice(2)).toEqual(before.slice(2));

  configure();
  await project.up();
  expect([project.jobs(), runs()]).toEqual([after, "ran\n"]);
});

test("after an old state is imported, a replica stays where it has moved to, and a wiped host's gang starts whole", async () => {
  await project.must("pulumi", "stack", "export", "--file", "old.json");
  await world.sandbox.fault("preempt", "pod-1");
  await project.up();
  const moved = (await project.awaitJobs(4)).slice(2);
  expect(moved).toMatchObject([{ host: "pod-3-w0", env: { FLEET_ATTEMPT: "3" } }, { host: "pod-3-w1" }]);

  await project.must("pulumi", "stack", "import", "--file", "old.json");
  await world.sandbox.fault("wipe", "pod-2-w1");
  await project.up();
  const after = await project.awaitJobs(4);
  expect(after.slice(2)).toEqual(moved);
  expect(after.slice(0, 2).map(({ env }) => env.FLEET_ATTEMPT)).toEqual(["2", "2"]);
});

test("after the state is lost, nothing is restarted and nothing that has finished runs again", async () => {
  const before = project.jobs();
  project.write("empty.json", '{ "version": 3, "deployment": { "manifest": { "time": "2026-01-01T00:00:00Z" } } }');
  await project.must("pulumi", "stack", "import", "--file", "empty.json");
  expect((await project.up()).output).toMatch(/d\/once +1 finished/);
  expect([project.jobs(), runs()]).toEqual([before, "ran\n"]);
});
