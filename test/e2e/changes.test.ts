// One fleet taken through a person's edits, with plain pulumi. Each test starts where the last one ended.
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { beforeAll, expect, test } from "vitest";
import { idleJob, Project, zone } from "../support/project.ts";
import { useSandbox } from "../support/sandbox.ts";

const world = useSandbox();
const quota = {
  a: { acceleratorType: "v3-8", zone, count: 3, capacity: "spot" },
  pod: { acceleratorType: "v5e-16", zone },
};
const play = { pool: "a", count: 2, command: idleJob };
const train = { pool: "pod", command: idleJob };
let project: Project;

beforeAll(async () => {
  project = await Project.create(world, {});
});

test("preview shows which role goes where, and touches nothing", async () => {
  project.configure({ quota, deployments: { d: { roles: { play, train } } } });
  const { stdout } = await project.must("pulumi", "preview", "--parallel=2");
  expect(stdout).toMatch(/d\/play +a-1\.\.2\n.*d\/train +pod-1\n.*spares +a-3/);
  expect(stdout).toMatch(/28 chips: at most \$\d+\.\d\d an hour at list prices \(\d{4}-\d\d\)/);
  expect(stdout).toContain("4 slices are created in 2 waves");
  expect(await world.sandbox.nodes()).toEqual([]);
});

test("up reads a file from Windows, and gives jobs their variables as they were typed", async () => {
  const file = readFileSync(join(project.dir, "Pulumi.test.yaml"), "utf8");
  const env = "env: { V: 1.10, N: 010, DAY: 2026-12-31, YES: true, NONE: null }";
  project.write("Pulumi.test.yaml", `\uFEFF${file.replace(/( +)pool: pod/, `$&\n$1${env}`).replaceAll("\n", "\r\n")}`);
  await project.up();

  const jobs = await project.awaitJobs(6);
  const pod = (await world.sandbox.nodes()).find(({ name }) => name === "pod-1");
  expect(jobs.map(({ host }) => host)).toEqual(["a-1", "a-2", "pod-1-w0", "pod-1-w1", "pod-1-w2", "pod-1-w3"]);
  expect(jobs[4].env).toMatchObject({
    ...{ V: "1.10", N: "010", DAY: "2026-12-31", YES: "true", NONE: "null" },
    ...{
      FLEET_SLICE: "pod-1",
      FLEET_ZONE: zone,
      FLEET_RANK: "2",
      FLEET_WORLD_SIZE: "4",
      FLEET_RUN_ID: "test-d-train-0-1",
    },
    FLEET_PEERS: pod?.hosts.map(({ internalIp }) => internalIp).join(","),
  });
});

test("changing one role restarts only its replicas, and new labels restart nothing", async () => {
  const [ids, before] = [await project.nodeIds(), project.jobs()];
  project.configure({
    quota: { ...quota, a: { ...quota.a, labels: { team: "chess" } } },
    deployments: { d: { roles: { play, train } } },
  });
  await project.up();
  const after = await project.awaitJobs(6);
  expect(after.map(({ pid }, i) => pid === before[i].pid)).toEqual([true, true, false, false, false, false]);
  expect(await project.nodeIds()).toEqual(ids);
  expect((await world.sandbox.nodes()).find(({ name }) => name === "a-1")?.labels.team).toBe("chess");
});

test("switching deployments reuses the live slices", async () => {
  const ids = await project.nodeIds();
  const serve = { pool: "pod", per: "host", count: 2, command: idleJob };
  project.configure({
    quota,
    deployments: { d: { enabled: false, roles: { play, train } }, e: { roles: { play, serve } } },
  });
  await project.up();
  const jobs = await project.awaitJobs(4);
  expect(jobs.map(({ replica, host }) => `${replica} ${host}`)).toEqual([
    "e/play/0 a-1",
    "e/play/1 a-2",
    "e/serve/0 pod-1-w0",
    "e/serve/1 pod-1-w1",
  ]);
  expect(await project.nodeIds()).toEqual(ids);
  expect((await world.sandbox.nodes()).find(({ name }) => name === "a-1")?.labels.team).toBeUndefined();
});

test("a replica does not move while its old host cannot confirm the stop", async () => {
  await world.sandbox.fault("silence", "a-1");
  project.configure({ deployments: { e: { roles: { play: { ...play, hosts: "a-2..3" } } } } });
  const { code, output } = await project.tryUp();
  expect(code).not.toBe(0);
  expect(output).toContain("e/play/0 was not started, because a-1 has not confirmed");
  expect(project.jobs().map(({ host }) => host)).toEqual(["a-1", "a-2"]);

  await world.sandbox.fault("clear");
  await project.up();
  expect((await project.awaitJobs(2)).map(({ host }) => host)).toEqual(["a-2", "a-3"]);
});

test("plain up replaces a preempted slice, also after a stockout has made it fail once", async () => {
  const [ids, before] = [await project.nodeIds(), project.jobs()];
  await world.sandbox.fault("preempt", "a-3");
  await world.sandbox.fault("stockout", zone);
  expect((await project.tryUp()).output).toContain("no more capacity");

  await world.sandbox.fault("clear");
  await project.up();
  const after = await project.awaitJobs(2);
  expect(after[0]).toEqual(before[0]);
  expect(after[1].env).toMatchObject({ FLEET_RUN_ID: before[1].env.FLEET_RUN_ID, FLEET_ATTEMPT: "3" });
  expect(await project.nodeIds()).toEqual({ ...ids, "a-3": expect.not.stringMatching(ids["a-3"]) });
});

test("a new type replaces its pool alone, and an emptied pool is released", async () => {
  const ids = await project.nodeIds();
  project.configure({
    quota: { a: { ...quota.a, exclude: [1], acceleratorType: "v2-8" }, pod: { ...quota.pod, count: 0 } },
  });
  await project.up();
  await project.awaitJobs(2);
  const nodes = await world.sandbox.nodes();
  expect(nodes.map(({ name, acceleratorType, id }) => [name, acceleratorType, id === ids[name]]).sort()).toEqual([
    ["a-2", "v2-8", false],
    ["a-3", "v2-8", false],
  ]);
});

test("a VM that becomes a pod at the same address gets its job, and the next up leaves that running", async () => {
  await world.sandbox.configure({ reuseAddresses: true });
  const deployments = { d: { roles: { play: { ...play, count: 1 } } } };
  const a = { ...quota.a, exclude: [1, 3] };
  project.configure({ quota: { a: { ...a, acceleratorType: "v2-8" } }, deployments });
  await project.up();
  project.configure({ quota: { a: { ...a, acceleratorType: "v3-32" } }, deployments });
  await project.up();
  const jobs = await project.awaitJobs(4);
  await project.up();
  expect(project.jobs()).toEqual(jobs);
});
