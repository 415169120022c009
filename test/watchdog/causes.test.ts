// What a person is told of why a job is down, or a slice has gone.
import { expect, test } from "vitest";
import { configOf, launched, minute, pods, second, vms } from "./scene.ts";

const gang = (role = {}) => ({ quota: { a: pods(1) }, roles: { job: { pool: "a", restarts: 0, ...role } } });
const lastError = (scene) => scene.world.decision.history.jobs["d/job/0"].lastError;

function raise(scene, rank, line, traced = 0) {
  const job = scene.ranks("job/0").find(({ machine, spec }) => machine.host === spec.hosts[rank]);
  job.record = { ...job.record, raised: { at: scene.now, line, traced } };
  job.log = `${line}\nwaiting for the upload`;
  return job.machine.host;
}

test("the rank whose error came first leads, though a bystander exits before it", async () => {
  const scene = await launched(gang());
  const culprit = raise(scene, 2, "ValueError: bad batch");
  await scene.wait(5 * minute);
  const bystander = raise(scene, 0, "RuntimeError: Barrier timed out");
  scene.exit("job/0", 1, "RuntimeError: Barrier timed out");
  await scene.wait(minute);
  const why = `${culprit} raised ValueError: bad batch, and then ${bystander} exited 1`;
  expect(scene.troubles()).toEqual([expect.stringContaining(why)]);
  const told = scene.events.filter(({ incident }) => incident).map(({ message }) => message);
  expect(told).toEqual([expect.stringContaining(why)]);
  expect(lastError(scene)).toBe("ValueError: bad batch");
});

test("an error with a traceback leads, though a silent rank has printed one without before", async () => {
  const scene = await launched(gang());
  raise(scene, 1, "AttributeError: harmless, at an import");
  await scene.wait(minute);
  raise(scene, 2, "ValueError: bad batch", 1);
  await scene.wait(minute);
  scene.exit("job/0", 1, "Barrier timed out");
  await scene.wait(minute);
  expect(lastError(scene)).toBe("ValueError: bad batch");
});

test.each([
  ["long before", -60 * minute],
  ["after", second],
])("an error that a peer raised %s the crash is not its cause", async (_, offsetMs) => {
  const scene = await launched(gang());
  const peer = scene.ranks("job/0").find(({ machine, spec }) => machine.host === spec.hosts[1]);
  peer.record = { ...peer.record, raised: { at: scene.now + offsetMs, line: "OSError: unrelated" } };
  scene.exit("job/0", 137, "step 12");
  await scene.wait(minute);
  expect(scene.troubles()).toEqual([expect.stringMatching(/crashed: \S+ exited 137 first/)]);
});

test.each([
  [undefined, /^no heartbeat from/],
  ["ValueError: bad batch", /^ValueError: bad batch$/],
])("the last error of a hang after %s is no ordinary line of its log", async (line, error) => {
  const scene = await launched(gang({ heartbeat: "1m" }));
  if (line) raise(scene, 1, line);
  for (const job of scene.ranks("job/0")) {
    job.log = "step 12, loss 0.3";
    job.machine.hang(job);
  }
  await scene.wait(3 * minute);
  expect(lastError(scene)).toMatch(error);
});

test.each([
  ["has no work for", { a: vms(2, { idle: "release" }) }, 1],
  ["replaces", { a: vms(2, { idle: "release", acceleratorType: "v2-8" }) }, 2],
])("a slice that up %s has not vanished", async (_, quota, count) => {
  const roles = (replicas) => ({ job: { pool: "a", count: replicas } });
  const scene = await launched({ quota: { a: vms(2, { idle: "release" }) }, roles: roles(2) });
  const before = scene.ids()["a-2"];
  scene.world.killWatchdog();
  const run = scene.world.up(configOf({ quota, roles: roles(count) }), "pulumi up");
  await scene.until(() => run.done);
  expect(scene.ids()["a-2"]).not.toBe(before);
  scene.world.startWatchdog();
  await scene.wait(10 * minute);
  expect(scene.said("vanished")).toEqual([]);
  scene.cloud.vanish(scene.node("a-1"));
  await scene.wait(minute);
  expect(scene.said("vanished")).toEqual(["a-1 has vanished"]);
});
