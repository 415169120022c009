// What becomes of a fleet whose Store is lost, or is on one machine alone.
import { cpSync, mkdirSync, mkdtempSync, readdirSync, readFileSync, rmSync, statSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { gunzipSync } from "node:zlib";
import { expect, test } from "vitest";
import { idleJob, Project, until, zone } from "../support/project.ts";
import { useSandbox } from "../support/sandbox.ts";

const world = useSandbox({ state: "file" });
const vm = { acceleratorType: "v3-8", zone, capacity: "spot" };
const watchdog = { poll: "500ms", backoff: "0s" };
const kinds = async (project: Project) => (await project.status()).troubles.map(({ kind }) => kind);

test("the Store shows no secret; once it is lost, jobs run on, and nothing starts or goes until an up", async () => {
  const [secret, gate] = ["hunter2-hunter2", join(world.scratch, "gate")];
  const roles = {
    r: { command: `echo $TOKEN; ${idleJob}`, secrets: ["TOKEN"] },
    first: { command: `until [ -e ${gate} ]; do sleep 0.1; done` },
    later: { command: idleJob, after: "first" },
  };
  const quota = { a: { ...vm, count: 2, idle: "release" } };
  const project = await Project.create(world, { quota, deployments: { d: { roles } }, watchdog });
  await project.must("pulumi", "config", "set", "--secret", "--path", "tpu-fleet:secrets.TOKEN", secret);
  await project.up();
  await project.must("tpu-fleet", "watch", "--once");
  const before = [await project.nodeIds(), await project.awaitJobs(1)];
  const store = join(world.sandbox.dir, "state/.pulumi/tpu-fleet");
  const files = readdirSync(store, { recursive: true }).map((name) => join(store, `${name}`));
  expect(files).toEqual(expect.arrayContaining(project.plans()));
  for (const file of files.filter((each) => statSync(each).isFile())) {
    const bytes = file.endsWith(".gz") ? gunzipSync(readFileSync(file)) : readFileSync(file);
    expect(`${bytes}`, file).not.toMatch(new RegExp(`${secret}|PRIVATE KEY`));
  }

  rmSync(store, { recursive: true });
  writeFileSync(gate, "");
  await until(async () => expect((await project.must("tpu-fleet", "status")).stdout).toMatch(/d\/first.*finished/));
  await project.run("tpu-fleet", "watch", "--once");
  expect([await project.nodeIds(), project.jobs()]).toEqual(before);
  expect(project.events()).toContainEqual(expect.objectContaining({ kind: "plan-rebuilt", incident: true }));

  await project.must("tpu-fleet", "up", "--confirm");
  expect(await project.awaitJobs(2)).toContainEqual(before[1][0]);
  expect(await kinds(project)).toEqual([]);
  await project.must("tpu-fleet", "down", "--confirm");
});

/** Pulumi takes `FILE://` for a folder. To tpu-fleet it is one more backend beside which it keeps nothing, like s3://. */
const withOpaqueBackend = () => ({
  ...world,
  env: { ...world.env, PULUMI_BACKEND_URL: world.env.PULUMI_BACKEND_URL?.replace("file:", "FILE:") },
});

test("with no shared Store a second machine is told to set bucket, and each new bucket gets the plan", async () => {
  const deployments = { d: { roles: { r: { command: idleJob } } } };
  const project = await Project.create(withOpaqueBackend(), { quota: { a: vm }, deployments, watchdog }, "opaque");
  await project.up();
  const before = [await project.nodeIds(), await project.awaitJobs(1)];
  const dir = mkdtempSync(join(world.scratch, "second-"));
  cpSync(project.dir, dir, { recursive: true, verbatimSymlinks: true });
  const env = { ...project.world.env, TPU_FLEET_HOME: join(world.scratch, "second-home") };
  const second: Project = Object.assign(Object.create(project), { dir, world: { ...world, env } });
  await second.must("pulumi", "stack", "select", project.stack);
  expect((await second.tryUp()).output).toContain("set tpu-fleet:bucket");

  const watching = project.start("tpu-fleet", "watch");
  for (const bucket of ["one", "two"]) {
    project.configure({ bucket });
    await project.up();
    await until(async () => expect(await second.status()).toMatchObject({ troubles: [], watchdog: {} }));
  }
  second.configure({ bucket: "two" });
  await second.up();
  expect([await project.nodeIds(), project.jobs()]).toEqual(before);
  await world.sandbox.fault("preempt", "a-1");
  await until(() => expect(project.jobs(), watching.ran.output).toMatchObject([{ env: { FLEET_ATTEMPT: "2" } }]));
  await second.must("tpu-fleet", "down", "--confirm");
  await watching.stop();
  expect(await world.sandbox.nodes()).toEqual([]);
});

test.each([
  ["tpu-fleet", "down", "--confirm"],
  ["pulumi", "destroy", "--yes", "--skip-preview"],
])("%s %s works from a second machine, and first has the other's watchdog leave off", async (program, ...args) => {
  const project = await Project.create(withOpaqueBackend(), { quota: { b: vm }, watchdog }, program);
  await project.up();
  const watching = project.start("tpu-fleet", "watch");
  await until(() => expect(watching.ran.stdout).toContain("watching"));
  await world.sandbox.fault("stuck-deleting", "b-1");
  const ending = project.start("env", `TPU_FLEET_HOME=${world.scratch}/elsewhere`, program, ...args);
  await until(() => expect(watching.ran.stdout).toContain("has no fleet"));
  await world.sandbox.fault("clear");
  expect(await ending.ended).toMatchObject({ code: 0 });
  expect(await world.sandbox.nodes()).toEqual([]);
});

test("where locks cannot be seen, one that is left behind is a trouble, and the watchdog clears its own", async () => {
  const project = await Project.create(withOpaqueBackend(), { quota: { c: vm }, watchdog }, "hidden");
  await project.up();
  // Pulumi takes the path of such a URL twice.
  const state = join(world.sandbox.dir, "state");
  const locks = join(state, state, ".pulumi/locks/organization/tpu-fleet/hidden");
  const lock = { pid: 1, username: "someone", hostname: "elsewhere", timestamp: new Date() };
  mkdirSync(locks, { recursive: true });
  writeFileSync(join(locks, "left.json"), JSON.stringify(lock));
  const watching = project.start("tpu-fleet", "watch");
  await world.sandbox.fault("preempt", "c-1");
  await until(() => expect(watching.ran.stdout).toContain("run pulumi cancel"));

  await world.sandbox.fault("stuck-creating", "c-1");
  await project.must("pulumi", "cancel", "--yes");
  await until(async () => expect(await world.sandbox.nodes()).toMatchObject([{ state: "CREATING" }]));
  const [own] = readdirSync(locks).filter((name) => name.endsWith(".json"));
  process.kill(JSON.parse(readFileSync(join(locks, own), "utf8")).pid, "SIGKILL");
  await until(() => expect(readdirSync(locks)).not.toContain(own));
  await watching.stop();
  await world.sandbox.fault("clear");
  await project.must("tpu-fleet", "down", "--confirm");
});
