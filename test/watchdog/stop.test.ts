// Runs that a person has stopped.
import { expect, test } from "vitest";
import { rolesOf } from "../../fleet/roles.ts";
import { resume, stop } from "../simulation/researchers.ts";
import { lab, long, roleOf, short } from "./lab.ts";
import { hour, minute, vms } from "./scene.ts";

const pointsOf = (made, ...values) =>
  rolesOf(made.world.stack.ledger.desired.config)
    .flatMap(({ replicas }) => replicas)
    .filter((replica) => values.includes(made.pointOf(replica)));

const sweepAndScore = () => ({
  score: roleOf(short, { after: ["sweep"] }),
  sweep: roleOf("exit 0 after 1800", { matrix: { N: [1, 2, 3] } }),
});

test("a stopped run frees its slice with its results saved, and only restart starts it again", async () => {
  const made = await lab({ train: roleOf(long) }, vms(1, { idle: "release" }));
  await stop(made.world, ["d/train/0"]);
  await made.wait(10 * minute);
  expect([made.states(), made.ids(), made.troubles()]).toEqual([["stopped"], {}, []]);
  expect(made.world.results.outputs.size).toBe(1);

  made.ann.files = "v2";
  made.roles.train.command = `${long}1`;
  for (const intent of [{}, { selectors: ["d"], rerun: true }]) expect(await made.apply(intent)).toEqual([]);
  await made.down();
  expect(await made.apply()).toEqual([]);
  await resume(made.world, ["d/train/0"]);
  await made.wait(10 * minute);
  expect(made.begun).toEqual(["train 1 v2"]);
});

test("it stays stopped through an edit that is undone and made again", async () => {
  const made = await lab({ train: roleOf(short) }, vms(1));
  made.roles.train.command = long;
  await made.apply();
  await stop(made.world, ["d/train/0"]);
  for (const command of [short, long]) {
    made.roles.train.command = command;
    expect(await made.apply()).toEqual([]);
  }
  made.roles.train.command = short;
  await made.apply();
  expect(await made.apply({ selectors: ["d"], rerun: true })).toEqual(["train 1.r3 v1"]);
});

test("a later stage does without stopped points, and runs again once one of them has finished", async () => {
  const made = await lab(sweepAndScore(), vms(1));
  const stopped = pointsOf(made, "1", "2");
  await stop(made.world, stopped);
  await made.wait(2 * hour);
  expect(made.begun).toEqual(["1 1 v1", "3 1 v1", "score 1 v1"]);
  await resume(made.world, stopped.slice(0, 1));
  await made.wait(2 * hour);
  expect(made.begun.slice(3)).toEqual(["1 1 v1", "score 1.r2 v1"]);
});

test("it does not start after a sweep that was stopped whole, though some points have finished", async () => {
  const made = await lab(sweepAndScore(), vms(1));
  await made.wait(40 * minute);
  const all = pointsOf(made, "1", "2", "3");
  await stop(made.world, all);
  await made.wait(2 * hour);
  expect(made.states()).toEqual(["stopped", "finished", "stopped", "stopped"]);
  await resume(made.world, all);
  await made.wait(2 * hour);
  expect(new Set(made.states())).toEqual(new Set(["finished"]));
});

test("it follows a sweep whose stopped points have all given way to others", async () => {
  const made = await lab(sweepAndScore(), vms(1));
  await stop(made.world, pointsOf(made, "1", "2", "3"));
  made.roles.sweep.matrix = { N: [4] };
  await made.apply();
  await made.wait(hour);
  expect(made.begun).toEqual(["4 1 v1", "score 1 v1"]);
});

test("what cannot run without a stopped role stops with it, and comes back with it", async () => {
  const made = await lab({
    board: { command: "serve board", alongside: "train" },
    client: roleOf(long, { needs: ["train"] }),
    other: roleOf(long),
    train: roleOf(long),
  });
  await stop(made.world, ["d/train/0"]);
  await made.wait(10 * minute);
  expect([made.states(), made.running(), made.troubles()]).toEqual([
    ["stopped", "stopped", "running", "stopped"],
    1,
    [],
  ]);
  await resume(made.world, ["d/train/0"]);
  await made.until(() => made.running() === 4);
});

test("a point that has failed and is then stopped gets no fix that is meant for the rest", async () => {
  const made = await lab({ sweep: roleOf(long, { matrix: { N: [1, 2] }, restarts: 0 }) });
  const job = made.jobOf("1");
  job.machine.exit(job, 3, "diverged");
  await made.wait(5 * minute);
  await stop(made.world, pointsOf(made, "1"));
  made.ann.files = "v2";
  expect(await made.apply({ selectors: ["d/sweep"], newCode: true })).toEqual(["2 1 v2"]);
  expect(made.troubles()).toEqual([]);
});

test("a job on a host that cannot be reached is ended once it can be", async () => {
  const made = await lab({ train: roleOf(long) }, vms(1));
  made.world.cut("hosts");
  await stop(made.world, ["d/train/0"]);
  await made.wait(minute / 2);
  made.world.cut(undefined);
  await made.wait(5 * minute);
  expect([made.running(), made.deleted()]).toEqual([0, []]);
});
