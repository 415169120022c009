// A `setup` or `ready` that takes as long as the test likes holds no lock. Each test starts where the last one ended.
import { rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { beforeAll, expect, test } from "vitest";
import { idleJob, Project, until, zone } from "../support/project.ts";
import { useSandbox } from "../support/sandbox.ts";

const world = useSandbox();
let project: Project;
const gate = (name: string) => join(world.scratch, name);
const open = (name: string) => writeFileSync(gate(name), "");
const waitingFor = (name: string) => `echo fetching ${name}; until [ -e ${gate(name)} ]; do sleep 0.2; done`;
const replicas = () => project.jobs().map(({ replica }) => replica);
async function progress() {
  const { hosts } = JSON.parse((await project.must("tpu-fleet", "status", "--json")).stdout);
  return hosts.find(({ name }: { name: string }) => name === "slow-1").progress;
}

const rolesWith = (setup: string, quickSetup?: string) => ({
  deployments: {
    d: {
      roles: {
        train: { pool: "slow", command: idleJob, setup, ready: `test -e ${gate("ready")}` },
        follow: { pool: "after", command: idleJob, needs: ["train"] },
        quick: { pool: "spared", command: idleJob, setup: quickSetup },
      },
    },
  },
});

/** Until it says so, with the lock free. */
async function upUntil(words: RegExp) {
  const up = project.start("tpu-fleet", "up", "--confirm");
  await until(() => expect(up.ran.code !== null || words.test(up.ran.stderr), up.ran.output).toBe(true));
  expect(up.ran.code, up.ran.output).toBeNull();
  await until(() => expect(project.locks()).toEqual([]));
  return up;
}

beforeAll(async () => {
  const pool = { acceleratorType: "v3-8", zone, capacity: "spot" };
  project = await Project.create(world, {
    quota: { slow: pool, after: pool, spared: { ...pool, count: 2 } },
    watchdog: { poll: "1s", backoff: "1s", silence: "20s" },
    ...rolesWith(waitingFor("wheels")),
  });
});

test("up waits for setup and for ready without the lock, shows how far they are, and ends with all started", async () => {
  const interrupted = await (await upUntil(/in setup for/)).stop("SIGINT");
  expect(interrupted).toMatchObject({ stderr: expect.stringContaining("Interrupted") });
  expect(interrupted.code).not.toBe(0);

  const up = await upUntil(/in setup for \S+: slow-1 \(slow-1: fetching wheels\)/);
  expect(await progress()).toMatchObject({ step: "setup", lastLine: "fetching wheels" });
  expect(replicas()).toEqual(["d/quick/0"]);

  open("wheels");
  await until(() => expect(up.ran.stderr).toMatch(/getting ready for \S+: slow-1/));
  await until(() => expect(project.locks()).toEqual([]));
  await until(() => expect(replicas()).toEqual(["d/train/0", "d/quick/0"]));

  open("ready");
  expect(await up.ended).toMatchObject({ code: 0 });
  // A job that has been started takes a moment to reach its command. No watchdog runs, so only `up` can have started it.
  await until(() => expect(replicas()).toEqual(["d/follow/0", "d/train/0", "d/quick/0"]));
  await project.must("pulumi", "preview", "--expect-no-changes");
});

test("a replica reaches its spare while an edit is on trial, and the watchdog leaves the trial alone", async () => {
  project.start("tpu-fleet", "watch");
  project.configure(rolesWith(waitingFor("data")));
  const up = await upUntil(/slow-1: fetching data/);
  await world.sandbox.fault("preempt", "spared-1");
  await until(() => expect(project.jobs().map(({ host }) => host)).toEqual(["after-1", "spared-2"]));
  expect(await progress()).toMatchObject({ lastLine: "fetching data" });

  open("data");
  expect(await up.ended).toMatchObject({ code: 0 });
  expect(replicas()).toContain("d/train/0");
});

test("an edit that fails late is refused, and up ends once every role that it was tried on runs again", async () => {
  project.configure(rolesWith(`${waitingFor("news")}; echo no such package; exit 7`, "true"));
  const up = await upUntil(/slow-1: fetching news/);
  rmSync(gate("data"));
  open("news");
  await until(() => expect(up.ran.stderr).toMatch(/Putting the old job back[\s\S]*slow-1: fetching data/));
  open("data");
  const { code, stderr } = await up.ended;
  expect([code, stderr]).toEqual([1, expect.stringMatching(/no such package[\s\S]*keeps its last config/)]);
  expect(replicas()).toEqual(["d/follow/0", "d/train/0", "d/quick/0"]);
});

test("an edit goes no further if its host stops answering", async () => {
  project.configure(rolesWith(waitingFor("never")));
  const up = await upUntil(/slow-1: fetching never/);
  await world.sandbox.fault("silence", "slow-1");
  expect(await up.ended).toMatchObject({ code: 1, stderr: expect.stringContaining("slow-1 has stopped answering") });
  await world.sandbox.fault("clear");
  // That setup never ends, so only the last config can run.
  await until(() => expect(replicas()).toContain("d/train/0"));
});
