// A fleet with pools of both APIs, from its first up to its last down. Each test starts where the last one ended.
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { beforeAll, expect, test } from "vitest";
import { computeApi, computeZone, nothing } from "../support/compute.ts";
import { idleJob, library, Project, until, zone } from "../support/project.ts";
import { useSandbox } from "../support/sandbox.ts";

const world = useSandbox();
const dryZone = "us-central1-ai1a";
const pod = { acceleratorType: "tpu7x-16", zone: [dryZone, computeZone], capacity: "spot" };
const flex = { acceleratorType: "v6e-4", api: "compute", zone: "us-east5-a", capacity: "flex-start", maxRun: "1h" };
const quota = { pod, flex, old: { acceleratorType: "v3-8", zone } };
const train = { pool: "pod", framework: "jax", command: idleJob };
const config = { quota, deployments: { d: { roles: { train } } }, watchdog: { poll: "500ms", backoff: "1s" } };
let project: Project;

const compute = () => computeApi(world.sandbox, "my-project");
const onePod = { vms: { length: 2 }, groups: ["pod-1"], templates: { length: 2 }, policies: { length: 1 } };

async function harmless<T>(action: () => Promise<T>) {
  const before = [await project.nodeIds(), project.jobs()];
  const result = await action();
  expect([await project.nodeIds(), project.jobs()]).toEqual(before);
  return result;
}

beforeAll(async () => {
  await world.sandbox.configure({ quotas: [{ zone: dryZone, family: "tpu7x", spot: true, limit: 0 }] });
  project = await Project.create(world, config);
});

test("a spot tpu7x-16 leaves no group in the zone that refused it, and runs its job in Google's order", async () => {
  await project.must("tpu-fleet", "up", "--confirm");
  const jobs = await project.awaitJobs(2);
  const { hosts = [] } = (await world.sandbox.nodes()).find(({ name }) => name === "pod-1") ?? {};
  expect(jobs.map(({ env }) => [env.TPU_WORKER_ID, env.HOME])).toEqual(hosts.map(({ home }, i) => [String(i), home]));
  expect([await compute().everything(), (await compute().everything(dryZone)).groups]).toMatchObject([onePod, []]);
  expect(Object.keys(await project.nodeIds()).sort()).toEqual(["flex-1", "old-1", "pod-1"]);
  await project.must("pulumi", "preview", "--expect-no-changes");
});

test("it is preempted and heals, and the repair leaves the other API's node alone", async () => {
  const before = await project.nodeIds();
  const watch = project.start("tpu-fleet", "watch");
  await until(() => expect(watch.ran.stdout).toContain("watching stack"));
  await world.sandbox.fault("preempt", "pod-1");
  await until(() => expect(watch.ran.stdout).toContain("d/train/0 runs again on pod-1"));
  await until(() => expect(project.locks()).toEqual([]));
  await watch.stop();
  expect(await project.nodeIds()).toEqual({ ...before, "pod-1": expect.not.stringMatching(before["pod-1"]) });
  expect([project.jobs().length, await compute().everything()]).toMatchObject([2, onePod]);
});

test("plain pulumi up replaces a pod that has lost a VM, and reaches the next zone when it is run again", async () => {
  const [vm] = (await compute().everything()).vms;
  await compute().change("DELETE", `zones/${computeZone}/instances/${vm}`);
  expect((await project.tryUp()).output).toContain(`it has not come up in ${dryZone}`);
  await project.up();
  await project.awaitJobs(2);
  expect([await compute().everything(), (await compute().everything(dryZone)).groups]).toMatchObject([onePod, []]);
});

test("replace rebuilds a group, and leaves none of its parts behind", async () => {
  const before = await project.nodeIds();
  await project.must("tpu-fleet", "replace", "pod-1", "--confirm");
  expect(await project.nodeIds()).toEqual({ ...before, "pod-1": expect.not.stringMatching(before["pod-1"]) });
  await project.awaitJobs(2);
  expect(await compute().everything()).toMatchObject(onePod);
});

test("an edit that only new slices heed changes nothing, and a change of API or of the Fleet's name is refused", async () => {
  const edited = { ...quota, pod: { ...pod, zone: computeZone, diskGb: 500, labels: { team: "a" } } };
  project.configure({ quota: edited });
  await harmless(() => project.up());
  project.configure({ quota: { ...edited, pod: { ...pod, acceleratorType: "v6e-16" } } });
  expect((await harmless(() => project.tryUp())).output).toContain("would go from api: compute to api: tpu");
  project.configure({ quota: edited });

  const program = readFileSync(join(project.dir, "index.ts"), "utf8");
  project.write("index.ts", `import { Fleet, fleetConfig } from "${library}"; new Fleet("other", fleetConfig());`);
  expect((await harmless(() => project.tryUp())).output).toContain("A new name or parent would delete its TPUs");
  project.write("index.ts", program);
});

test("after the state is lost, up takes the group back and its job runs on", async () => {
  await project.must("pulumi", "stack", "rm", "--force", "--yes", "--preserve-config");
  await project.must("pulumi", "stack", "init", "test");
  await harmless(() => project.up());
  await project.must("pulumi", "preview", "--expect-no-changes");
});

test("down leaves nothing", async () => {
  await project.must("tpu-fleet", "down", "--confirm");
  expect([await compute().everything(), await world.sandbox.nodes(), project.jobs()]).toEqual([nothing, [], []]);
});

test("nor does a plain destroy after a create that was killed", async () => {
  await world.sandbox.fault("stockout", computeZone);
  const up = project.start("pulumi", "up", "--yes", "--skip-preview");
  await until(async () => expect((await compute().everything()).groups).toEqual(["pod-1"]));
  await up.stop("SIGKILL");
  await project.clearKilledRun();
  await project.destroy();
  expect([await compute().everything(), await world.sandbox.nodes()]).toEqual([nothing, []]);
});
