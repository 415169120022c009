// What becomes of a fleet whose Store is lost, or is on one machine alone.
import { execFileSync } from "node:child_process";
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

/** To tpu-fleet the state is in s3://, beside which it keeps nothing. Pulumi itself is given a folder. */
function withOpaqueBackend() {
  const bin = join(world.scratch, "bin");
  const pulumi = execFileSync("sh", ["-c", "command -v pulumi"], { env: world.env, encoding: "utf8" }).trim();
  mkdirSync(bin, { recursive: true });
  const script = `#!/bin/sh\nPULUMI_BACKEND_URL=${world.env.PULUMI_BACKEND_URL} exec ${pulumi} "$@"\n`;
  writeFileSync(join(bin, "pulumi"), script, { mode: 0o755 });
  const env = { ...world.env, PULUMI_BACKEND_URL: "s3://state", PATH: `${bin}:${world.env.PATH}` };
  return { ...world, env };
}

test("with no shared Store a second machine is told to set bucket, and each new bucket gets the plan", async () => {
  const deployments = { d: { roles: { r: { command: idleJob } } } };
  const project = await Project.create(withOpaqueBackend(), { quota: { a: vm }, deployments, watchdog }, "opaque");
  await project.up();
  const before = [await project.nodeIds(), await project.awaitJobs(1)];
  const dir = mkdtempSync(join(world.scratch, "second-"));
  cpSync(project.dir, dir, { recursive: true, verbatimSymlinks: true, filter: (at) => !at.endsWith(".tpu-fleet") });
  const second: Project = Object.assign(Object.create(project), { dir });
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

test("down works from a second machine all the same, and the first one's watchdog creates nothing", async () => {
  const project = await Project.create(withOpaqueBackend(), { quota: { a: vm }, watchdog }, "alone");
  await project.up();
  const watching = project.start("tpu-fleet", "watch");
  await until(() => expect(watching.ran.stdout).toContain("watching"));
  await project.must("env", `TPU_FLEET_HOME=${world.scratch}/elsewhere`, "tpu-fleet", "down", "--confirm");
  await until(() => expect(watching.ran.stdout).toContain("has no fleet"));
  expect(await world.sandbox.nodes()).toEqual([]);
});
