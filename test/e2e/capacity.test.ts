// Getting slices when they are scarce, and letting them go. Each test has a fleet of its own.
import { readFileSync } from "node:fs";
import { afterEach, beforeEach, expect, test } from "vitest";
import { parse } from "yaml";
import { tpuApi } from "../sandbox/support.ts";
import { idleJob, Project, until, zone } from "../support/project.ts";
import { startTestSandbox, type TestSandbox } from "../support/sandbox.ts";

let world: TestSandbox;
beforeEach(async () => {
  world = await startTestSandbox();
});
afterEach(() => world.cleanUp());

const vm = { acceleratorType: "v3-8", zone };
const running = (role: object) => ({ d: { roles: { r: { command: idleJob, ...role } } } });
const places = async () => (await world.sandbox.nodes()).map((node) => `${node.name} ${node.zone}`).sort();
const requests = async () => (await world.sandbox.queuedResources()).map((one) => `${one.name} ${one.state}`).sort();

test("the example grant is used to the last chip", async () => {
  const { config } = parse(readFileSync("examples/grant/Pulumi.example.yaml", "utf8"));
  const keys = ["limits", "ssh", "quota", "deployments"].map((key) => [key, config[`tpu-fleet:${key}`]]);
  const project = await Project.create(world, Object.fromEntries(keys));
  const { stdout } = await project.must("tpu-fleet", "up");
  expect(stdout).toContain("320 chips");
  expect(stdout).not.toContain("external addresses");
  expect(stdout).toMatch(/v6e-1\.\.4 in europe-west4-a\n.*v6e-5\.\.8 in us-east1-d/);
  expect(await places()).toEqual([]);
});

test("up starts what can be had, tries the next zone, and names the quota that stops the rest", async () => {
  const second = "us-central1-a";
  await world.sandbox.configure({
    capacity: { [zone]: 2 },
    quotas: [{ zone: "us-central2-b", family: "v4", spot: false, limit: 0 }],
  });
  const quota = { a: { ...vm, count: 3, zone: [zone, second] }, b: { acceleratorType: "v4-8", zone: "us-central2-b" } };
  const project = await Project.create(world, { quota, deployments: running({ pool: "a", count: 3 }) });

  const { code, stderr } = await project.run("tpu-fleet", "up", "--confirm");
  expect(stderr).toMatch(/problem: b-1: quota: \w+ \(limit 0\) is used up in us-central2-b; raise it/);
  expect(stderr).toContain("Nothing is watching");
  expect(code).toBe(1);
  await project.awaitJobs(3);
  expect((await world.sandbox.nodes()).map((node) => node.zone).sort()).toEqual([zone, zone, second]);
});

test("up returns while requests wait, and the watchdog starts the work and asks again after a preemption", async () => {
  const theirs = tpuApi(world.sandbox, "my-project");
  await theirs.request("theirs");
  await until(async () => expect(await requests()).toEqual(["theirs ACTIVE"]));
  await world.sandbox.fault("preempt", "theirs");
  await world.sandbox.fault("stockout", zone);
  const quota = { q: { ...vm, count: 2, capacity: "spot", queued: true } };
  const project = await Project.create(world, { quota, deployments: running({}), watchdog: { poll: "500ms" } });

  expect((await project.up()).output).toContain("Someone else's queued request theirs");
  expect(await requests()).toEqual(["q-1 WAITING_FOR_RESOURCES", "q-2 WAITING_FOR_RESOURCES", "theirs SUSPENDED"]);

  const watchdog = project.start("tpu-fleet", "watch");
  await world.sandbox.fault("clear");
  const [first] = await project.awaitJobs(1);
  await until(async () => expect(await requests()).toEqual(["q-1 ACTIVE", "q-2 ACTIVE", "theirs SUSPENDED"]));

  const [spare, before] = [first.host === "q-1" ? "q-2" : "q-1", await project.nodeIds()];
  await project.must("tpu-fleet", "replace", spare, "--confirm");
  expect(await project.nodeIds()).toEqual({ ...before, [spare]: expect.not.stringMatching(`^${before[spare]}$`) });

  await world.sandbox.fault("stockout", zone);
  await world.sandbox.fault("preempt", first.host);
  await until(async () => {
    expect(project.jobs().map(({ host }) => host)).toEqual([spare]);
    expect(await requests()).toContain(`${first.host} WAITING_FOR_RESOURCES`);
  });
  await watchdog.stop();

  await project.clearKilledRun();
  await project.destroy();
  expect(await requests()).toEqual(["theirs SUSPENDED"]);
  expect(await places()).toEqual([]);
});

test("a create that outlasts a repair's patience is taken on, and neither deleted nor made twice", async () => {
  const project = await Project.create(world, { quota: { a: vm }, deployments: running({}) });
  await project.up();
  await world.sandbox.fault("open-operation", "a-1");
  await world.sandbox.fault("vanish", "a-1");
  await project.must("tpu-fleet", "watch", "--once");
  await project.awaitJobs(1);
  const counts = await world.sandbox.requestCounts();
  expect([counts["nodes.create"], counts["nodes.delete"]]).toEqual([2, undefined]);
});

test("adopt keeps a node as it is, protect refuses to drop it, and down sweeps strays but not strangers", async () => {
  const api = tpuApi(world.sandbox, "my-project");
  const old = await api.boot("lab-a-1", { labels: { team: "chess" } });
  await api.create("stranger");
  const pool = { ...vm, adopt: true, protect: true };
  const project = await Project.create(world, { quota: { a: pool }, deployments: running({}), namePrefix: "lab" });
  await project.up();
  await project.awaitJobs(1);
  const adopted = await api.view("lab-a-1");
  expect(adopted).toMatchObject({ id: old.id, labels: { team: "chess" } });
  expect(adopted.metadata["ssh-keys"]).toContain(old.metadata["ssh-keys"]);

  project.configure({ quota: { a: { ...pool, acceleratorType: "v2-8" } } });
  expect((await project.tryUp()).output).toContain("would delete a-1, which protect: true forbids");

  await api.create("stray", { labels: adopted.labels });
  expect((await project.must("tpu-fleet", "down")).stdout).toContain("the state does not know stray");
  expect(await places()).toHaveLength(3);
  await project.must("tpu-fleet", "down", "--confirm");
  expect(await places()).toEqual([`stranger ${zone}`]);
  await project.awaitJobs(0);
});
