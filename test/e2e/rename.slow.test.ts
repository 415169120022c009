// `pulumi stack rename`. Each test starts where the last one ended.
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { beforeAll, expect, test } from "vitest";
import { ownerLabel } from "../../fleet/cloud.ts";
import { idleJob, Project, until, zone } from "../support/project.ts";
import { useSandbox } from "../support/sandbox.ts";

const world = useSandbox();
const configOf = (name: string) => ({
  quota: { [name]: { acceleratorType: "v3-8", zone, capacity: "spot" } },
  deployments: { d: { roles: { r: { command: `echo I am ${name}; ${idleJob}` } } } },
  watchdog: { poll: "500ms" },
});
let [first, second]: Project[] = [];

async function rename(project: Project, stack: string) {
  await project.must("pulumi", "stack", "rename", stack, "--stack", project.stack);
  Object.assign(project, { stack });
  await project.must("pulumi", "stack", "select", stack);
}

async function fetched(project: Project) {
  const folder = join(project.dir, `results-${Date.now()}`);
  await project.must("tpu-fleet", "fetch", "*", folder);
  return [...new Set((await project.must("grep", "-rho", "I am [a-z]*$", folder)).stdout.trim().split("\n"))];
}

beforeAll(async () => {
  first = await Project.create(world, configOf("first"), "old");
  await first.up();
  await first.must("tpu-fleet", "watch", "--once");
  await rename(first, "new");
});

test("a stack that takes the old name at once has no nodes to take down, and no history", async () => {
  const before = [await first.nodeIds(), await first.awaitJobs(1)];
  second = await Project.create(world, configOf("second"), "old");
  expect((await second.must("tpu-fleet", "down", "--confirm")).stdout).toContain("Deleting 0 slices");
  expect((await second.run("tpu-fleet", "report")).stderr).toContain("There is no event log");
  expect([await first.nodeIds(), first.jobs(), second.plans().length]).toEqual([...before, 1]);
});

test("under its new name, up changes nothing and every command finds the fleet", async () => {
  const before = [await first.nodeIds(), first.jobs()];
  await first.must("pulumi", "preview", "--expect-no-changes");
  await first.must("tpu-fleet", "up", "--confirm");
  expect([await first.nodeIds(), first.jobs()]).toEqual(before);
  expect(await first.status()).toMatchObject({ stack: "new", troubles: [], replicas: [{ state: "running" }] });
  expect((await first.must("tpu-fleet", "logs", "d/r")).stdout).toContain("I am first");
  await first.must("tpu-fleet", "report");
  expect(readFileSync(join(first.dir, "report.html"), "utf8")).toContain("first-1");
});

test("the two share no label, run id or lease, and the renamed one heals under its old run id", async () => {
  await second.up();
  const watchdogs = [first, second].map((project) => project.start("tpu-fleet", "watch"));
  for (const [i, name] of ["new", "old"].entries())
    await until(() => expect(watchdogs[i].ran.stdout).toContain(`watching stack ${name}`));
  await world.sandbox.fault("preempt", "first-1");
  await until(() =>
    expect(first.jobs().map(({ env }) => [env.FLEET_RUN_ID, env.FLEET_ATTEMPT])).toEqual([
      [expect.stringMatching(/^old-d-r-0/), "2"],
      [expect.stringMatching(/^old-2-d-r-0/), "1"],
    ]),
  );
  expect(new Set((await world.sandbox.nodes()).map(({ labels }) => labels[ownerLabel])).size).toBe(2);
  expect((await second.status()).slices).toMatchObject([{ name: "second-1" }]);
  await Promise.all(watchdogs.map(({ stop }) => stop()));
});

test("down releases its own, and the results stay with the new name", async () => {
  await first.must("tpu-fleet", "down", "--confirm");
  expect(Object.keys(await first.nodeIds())).toEqual(["second-1"]);
  expect(await fetched(first)).toEqual(["I am first"]);
});

test("a rename ends the watchdog, a plain destroy works straight after it, and the stack after that starts afresh", async () => {
  const watchdog = second.start("tpu-fleet", "watch");
  await until(() => expect(watchdog.ran.stdout).toContain("watching stack old"));
  await rename(second, "newer");
  expect(await watchdog.ended).toMatchObject({ code: 1, stderr: expect.stringContaining("no stack named") });
  await second.destroy();
  expect(await second.nodeIds()).toEqual({});
  await second.must("tpu-fleet", "report");
  const third = await Project.create(world, configOf("third"), "old");
  expect((await third.run("tpu-fleet", "fetch", "*", "results")).stderr).toContain("Nothing has been saved yet");
  expect((await third.run("tpu-fleet", "report")).stderr).toContain("There is no event log");
});
