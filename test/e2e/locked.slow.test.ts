// Another machine has left its lock on the stack. Jobs do not wait for Pulumi.
import { existsSync, mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { idleJob, Project, until, zone } from "../support/project.ts";
import { useSandbox } from "../support/sandbox.ts";

const world = useSandbox({ state: "file" });
const vm = { acceleratorType: "v3-8", zone, capacity: "spot" };
const watchdog = { poll: "500ms", backoff: "0s" };

/** Returns what checks that the lock still stands, and that no run has written the state. */
function leaveLock(project: Project) {
  const folder = join(world.sandbox.dir, "state/.pulumi/locks/organization/tpu-fleet", project.stack);
  const lock = { pid: 4242, username: "ann", hostname: "her-laptop", timestamp: new Date().toISOString() };
  mkdirSync(folder, { recursive: true });
  writeFileSync(join(folder, "theirs.json"), JSON.stringify(lock));
  const state = readFileSync(project.stateFile, "utf8");
  return () => expect([project.locks().length, readFileSync(project.stateFile, "utf8")]).toEqual([1, state]);
}

test("a replica reaches its spare, a sweep ends, and the slice that cannot be created is an incident", async () => {
  const [runs, gate] = ["runs", "gate"].map((name) => join(world.scratch, name));
  const sweep = {
    pool: "b",
    matrix: { N: [1, 2, 3, 4, 5, 6] },
    command: `until [ -e ${gate} ]; do sleep 0.1; done; echo $N >>${runs}`,
  };
  const project = await Project.create(world, {
    quota: { a: { ...vm, count: 2 }, b: vm },
    deployments: { d: { roles: { r: { pool: "a", command: idleJob }, sweep } } },
    watchdog,
  });
  await project.up();
  await project.awaitJobs(1);
  const expectUntouched = leaveLock(project);
  const watching = project.start("tpu-fleet", "watch");
  await world.sandbox.fault("preempt", "a-1");
  writeFileSync(gate, "");

  await until(() => expect(project.jobs(), watching.ran.output).toMatchObject([{ host: "a-2", replica: "d/r/0" }]));
  await project.must("tpu-fleet", "wait", "d/sweep", "--timeout", "2m");
  expect(readFileSync(runs, "utf8").split("\n").sort().join("")).toBe("123456");
  const message = expect.stringMatching(/a-1 cannot be created while ann@her-laptop/);
  await until(() =>
    expect(project.events()).toContainEqual(expect.objectContaining({ kind: "locked", incident: true, message })),
  );
  expectUntouched();

  await project.clearKilledRun();
  await until(async () => expect(Object.keys(await project.nodeIds())).toContain("a-1"));
  await project.must("tpu-fleet", "down", "--confirm");
  await watching.stop();
});

test("the grant's end saves the job and releases the TPUs", async () => {
  const saved = join(world.scratch, "saved");
  const r = { command: `trap 'touch ${saved}; exit 0' TERM; sleep 86400 & wait` };
  const config = { quota: { a: { ...vm, count: 2 } }, deployments: { d: { roles: { r } } }, watchdog };
  const project = await Project.create(world, config, "granted");
  const began = Date.now();
  await project.up();
  // An up refuses a moment that has passed, and this one has less to do than the last.
  project.configure({ limits: { expires: new Date(2 * Date.now() - began + 10_000).toISOString() } });
  await project.up();
  const expectUntouched = leaveLock(project);
  const watching = project.start("tpu-fleet", "watch");
  await until(async () => expect(await world.sandbox.nodes(), watching.ran.output).toEqual([]), 240_000);
  expect(existsSync(saved)).toBe(true);
  expectUntouched();
});
