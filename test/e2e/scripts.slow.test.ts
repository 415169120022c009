// A fleet as a script sees it. Each test goes on from the last.
import { readFileSync, rmSync } from "node:fs";
import { join } from "node:path";
import { beforeAll, expect, test } from "vitest";
import { idleJob, Project, until, zone } from "../support/project.ts";
import { useSandbox } from "../support/sandbox.ts";

const world = useSandbox({ state: "file" });
const secret = "hunter2-hunter2";
let project: Project;
let gate: string;

async function json(...args: string[]) {
  const { code, stdout, stderr } = await project.run("tpu-fleet", ...args, "--json");
  expect(stdout).not.toContain(secret);
  return { code, stderr, ...JSON.parse(stdout) };
}

beforeAll(async () => {
  project = await Project.create(world, {
    quota: { a: { acceleratorType: "v3-8", zone, capacity: "spot" } },
    deployments: { d: { roles: { r: { command: idleJob, secrets: ["KEY"] } } } },
  });
  await project.must("pulumi", "config", "set", "--secret", "--path", "tpu-fleet:secrets.KEY", secret);
  gate = join(project.dir, "gate");
  const wait = `while ((await import("node:fs")).existsSync("${gate}")) await new Promise((go) => setTimeout(go, 100));`;
  project.write("index.ts", `${readFileSync(join(project.dir, "index.ts"), "utf8")}\n${wait}`);
});

test("up shows its plan and then carries it out, with Pulumi's steps only if asked", async () => {
  const plan = {
    version: 1,
    code: 0,
    slices: [{ name: "a-1", action: "create", zone }],
    roles: [{ name: "d/r", replicas: 1, slices: ["a-1"] }],
    resources: [],
    problems: [],
  };
  const shown = await json("up", "--verbose");
  expect(shown).toMatchObject({ ...plan, confirmed: false, stderr: expect.stringMatching(/create .*V2Vm a-1/) });
  expect(await project.nodeIds()).toEqual({});
  const done = await json("up", "--confirm");
  expect(done).toMatchObject({ ...plan, confirmed: true, stderr: expect.not.stringContaining("V2Vm") });
  await project.awaitJobs(1);
});

test("status says who holds the lock, with and without a watchdog, and that a slice was preempted", async () => {
  const lockOf = (run: string) =>
    until(async () => expect((await json("status")).lock).toMatchObject({ run, ageSeconds: expect.any(Number) }));
  const whileHeld = async (start: () => unknown, run: string) => {
    project.write("gate", "");
    const ended = start();
    await lockOf(run);
    expect((await project.must("tpu-fleet", "status")).stdout).toMatch(new RegExp(`held for \\d+s by .*@.*a ${run}`));
    rmSync(gate);
    await ended;
  };
  await whileHeld(() => project.up(), "plain pulumi command");
  const watching = project.start("tpu-fleet", "watch");
  await until(async () => expect((await json("status")).viewAgeSeconds).not.toBeNull());
  await whileHeld(() => project.must("tpu-fleet", "up", "--confirm"), "tpu-fleet up");
  await world.sandbox.fault("stockout", zone);
  await whileHeld(() => world.sandbox.fault("preempt", "a-1"), "tpu-fleet repair");
  const preempted = expect.objectContaining({ reason: expect.stringMatching(/^a-1: it was preempted; stockout/) });
  await until(async () => expect((await json("status")).troubles).toContainEqual(preempted));
  await watching.stop();
  expect(await json("status")).toMatchObject({ lockedBy: null, troubles: expect.arrayContaining([preempted]) });
});

test("an up that fails still gives its facts, and down gives its own", async () => {
  await world.sandbox.fault("clear");
  await project.up();
  await world.sandbox.fault("stockout", zone);
  await world.sandbox.fault("preempt", "a-1");
  const failed = await json("up", "--confirm");
  expect(failed).toMatchObject({ code: 1, problems: [expect.stringContaining("stockout")], error: expect.any(String) });
  await world.sandbox.fault("clear");
  await project.up();
  expect(await json("down", "--confirm")).toMatchObject({ code: 0, slices: [{ name: "a-1", action: "delete", zone }] });
  expect(await project.nodeIds()).toEqual({});
});
