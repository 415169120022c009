// One watchdog, left running on one fleet. Each test starts where the last one ended.
// Its rules are tested on a fake clock; this is for what only real processes, SSH and Pulumi can show.
import { existsSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { beforeAll, beforeEach, expect, onTestFailed, test } from "vitest";
import { idleJob, Project, until, zone } from "../support/project.ts";
import { useSandbox } from "../support/sandbox.ts";

const world = useSandbox({ maintenanceMs: 1000 });
const job = `echo "attempt $FLEET_ATTEMPT of rank $FLEET_RANK"; ${idleJob}`;
const roles = {
  train: { pool: "pod", command: job, onError: "echo looked at $FLEET_HOST" },
  play: { pool: "a", command: job },
};
let project: Project;
let watchdog: ReturnType<Project["start"]>;

const lines = (file: string) => (existsSync(file) ? readFileSync(file, "utf8").trimEnd().split("\n") : []);
const incidents = () => lines(join(project.dir, "incidents")).map((line) => JSON.parse(line));
const isLocked = () => project.locks().length > 0;
const jobsOf = (role: string) => project.jobs().filter(({ env }) => env.FLEET_ROLE === role);

/** Strikes, and waits until every process of the role is a new one. The other role's must stay the same. */
async function heals(role: string, strike: () => unknown) {
  const before = await project.awaitJobs(5);
  await strike();
  await until(() => {
    const kept = project.jobs().filter(({ pid }) => before.some((old) => old.pid === pid));
    expect(kept).toEqual(before.filter(({ env }) => env.FLEET_ROLE !== role));
    expect(project.jobs()).toHaveLength(5);
    expect(isLocked()).toBe(false);
  });
}

beforeAll(async () => {
  project = await Project.create(world, {
    quota: { a: { acceleratorType: "v3-8", zone }, pod: { acceleratorType: "v3-32", zone } },
    deployments: { d: { roles } },
    watchdog: { poll: "500ms", silence: "20s", backoff: "200ms", maxSick: "100%", notify: "cat >> incidents" },
  });
  await project.up();
  watchdog = project.start("tpu-fleet", "watch");
  await until(() => expect(watchdog.ran.stdout).toContain("watching stack"));
});

beforeEach(() => onTestFailed(() => console.error(watchdog.ran.output)));

test("a second watchdog stands by", async () => {
  const second = project.start("tpu-fleet", "watch");
  await until(() => expect(second.ran.stdout).toContain(`(pid ${watchdog.child.pid}), so this one stands by`));
  expect((await second.stop()).code).toBe(0);
});

test("a crash on one host restarts its gang, with the evidence saved and one notification", async () => {
  await heals("train", () => process.kill(jobsOf("train")[2].pid, "SIGKILL"));
  expect(jobsOf("train").map(({ env }) => env.FLEET_ATTEMPT)).toEqual(["2", "2", "2", "2"]);
  await until(() => expect(incidents()).toMatchObject([{ kind: "crashed", replica: "d/train/0", stack: "test" }]));
  expect(incidents()[0].message).toContain("pod-1-w2 exited 137 first");
  const { stdout } = await project.must("tpu-fleet", "logs", "pod-1-w2", "--evidence");
  expect(stdout).toMatch(/looked at pod-1-w2[\s\S]*attempt 1 of rank 2/);
});

test("a wiped host, and a slice back from maintenance, are set up again on the same TPU", async () => {
  const ids = await project.nodeIds();
  await heals("train", () => world.sandbox.fault("wipe", "pod-1-w1"));
  await heals("play", () => world.sandbox.fault("maintenance", "a-1"));
  expect(await project.nodeIds()).toEqual(ids);
});

test("a slice with a frozen host is replaced, across an outage of the API, and one that only SSH cannot reach is kept", async () => {
  const ids = await project.nodeIds();
  await heals("train", async () => {
    await world.sandbox.fault("api", "401");
    await world.sandbox.fault("silence", "a-1");
    await world.sandbox.fault("freeze", "pod-1-w3");
    await until(() => expect(watchdog.ran.stdout).toMatch(/401.*nothing is deleted until it can be read/));
    await world.sandbox.fault("clear", "401");
  });
  expect(await project.nodeIds()).toEqual({ ...ids, "pod-1": expect.not.stringMatching(ids["pod-1"]) });
  await world.sandbox.fault("clear");
  expect(incidents()).toContainEqual(expect.objectContaining({ kind: "silent", slice: "a-1" }));
  expect(incidents().filter(({ kind }) => kind === "blind")).toHaveLength(1);
});

test("after kill -9 in the middle of a create, the next watchdog clears the lock and takes the node on", async () => {
  await heals("play", async () => {
    await world.sandbox.fault("stuck-creating", "a-1");
    await world.sandbox.fault("preempt", "a-1");
    await until(async () => expect((await world.sandbox.nodes()).map(({ state }) => state)).toContain("CREATING"));
    await watchdog.stop("SIGKILL");
    const ids = await project.nodeIds();
    watchdog = project.start("tpu-fleet", "watch");
    await until(() => expect(watchdog.ran.stdout).toContain("watching stack"));
    await world.sandbox.fault("clear");
    await until(() => expect(jobsOf("play")).toHaveLength(1));
    expect(await project.nodeIds()).toEqual(ids);
  });
});

test("a person's up stands, and a repair after it runs the new config", async () => {
  project.configure({ deployments: { d: { roles: { ...roles, play: { ...roles.play, env: { EDIT: "yes" } } } } } });
  await heals("play", () => project.must("tpu-fleet", "up", "--confirm"));
  await heals("play", () => world.sandbox.fault("vanish", "a-1"));
  expect(jobsOf("play")[0].env.EDIT).toBe("yes");
});

test("a fleet that is taken down under its watchdog stays down", async () => {
  await project.must("tpu-fleet", "down", "--confirm");
  await until(() => expect(watchdog.ran.stdout).toContain("has no fleet"));
  expect((await watchdog.stop()).code).toBe(0);
  expect(await world.sandbox.nodes()).toEqual([]);
});
