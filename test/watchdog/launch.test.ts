// Runs that are in no config.
import { expect, test } from "vitest";
import { withLaunchesSeen } from "../../fleet/plan/launching.ts";
import { amend, launch, resume, stop } from "../simulation/researchers.ts";
import { lab, long, roleOf, short } from "./lab.ts";
import { hour, minute, second, vms } from "./scene.ts";

const stateOf = ({ world }, name) => world.decision.replicas.get(`${name}/launch/0`)?.state;
const ranksOf = ({ referee }, name) => [...(referee.live.get(`${name}/launch/0`) ?? [])];
const startsOf = ({ referee }, name) => referee.starts.filter(({ replica }) => replica === `${name}/launch/0`).length;

function exit(made, name, code) {
  const [job] = ranksOf(made, name);
  job.machine.exit(job, code, "No module named jxa");
}

async function running(made, command = long, like = undefined) {
  const name = await launch(made.world, made.ann, command, like);
  await made.until(() => ranksOf(made, name).length > 0);
  return name;
}

test("a launch takes a free seat with no run of Pulumi, and no edit, rerun or failed edit touches it", async () => {
  const made = await lab({ train: roleOf(long) }, vms(2));
  const { lastRunAt } = made.world.stack;
  const name = await running(made);
  expect(made.world.stack.lastRunAt).toBe(lastRunAt);
  made.ann.files = "v2";
  expect(await made.apply({ selectors: ["d"], rerun: true })).toEqual(["train 1.r2 v2"]);
  made.roles.train.setup = "wrong";
  await made.apply();
  expect(made.world.stack.ledger.dropped).toBeDefined();
  expect([startsOf(made, name), ranksOf(made, name)[0].spec.code]).toEqual([1, "v1"]);
});

test("it gets a released slice back, goes on as the same run after a preemption, and lets the slice go", async () => {
  const made = await lab({}, vms(1, { idle: "release" }));
  const name = await running(made, "exit 0 after 600");
  made.preempt("a-1");
  await made.wait(hour);
  expect([made.begun, stateOf(made, name), made.ids()]).toEqual([["launch 1 v1", "launch 1 v1"], "finished", {}]);
});

test("launches wait in their order, and take no seat that a role has lost to a preemption", async () => {
  const made = await lab({ train: roleOf("exit 0 after 3000") }, vms(1));
  for (const script of ["z.py", "b.py"]) await launch(made.world, made.ann, `${short} ${script}`);
  await made.wait(minute);
  expect(made.world.decision.replicas.get("z/launch/0").waitsFor).toBe("a seat in a (d/train has 1)");
  made.preempt("a-1");
  await made.wait(2 * hour);
  expect(made.referee.starts.map(({ replica }) => replica.split("/")[0])).toEqual(["d", "d", "z", "b"]);
});

test("a command that its owner has watched end is a new run under the same name, and any other launch gets another", async () => {
  const made = await lab({}, vms(3));
  const names = [await launch(made.world, made.ann, short), await launch(made.world, made.ann, short)];
  await made.wait(5 * minute);
  await amend(made.world, (plan) => withLaunchesSeen(plan, ["launch"]));
  for (const name of ["Bob", "Ann", "Ann"]) names.push(await launch(made.world, { ...made.ann, name }, short));
  await made.wait(5 * minute);
  expect(names).toEqual(["launch", "launch-2", "launch-3", "launch", "launch-4"]);
  expect(made.world.stack.ledger.runs["launch/launch/0"].map(({ finished }) => finished)).toEqual([true, true]);
});

test.each([
  ["an ordinary error at once is final, and frees the seat", 5 * second, 1, 1],
  ["a later error is tried again", 40 * second, 1, 2],
  ["a kill at once is tried again", 5 * second, 137, 2],
])("%s", async (_, afterMs, code, starts) => {
  const made = await lab({}, vms(1));
  const name = await running(made);
  exit(await made.wait(afterMs), name, code);
  await made.wait(5 * minute);
  expect([startsOf(made, name), Object.keys(made.world.stack.ledger.placements).length]).toEqual([starts, starts - 1]);
});

test("a role's typo is noted for --follow, and the role is still tried again", async () => {
  const made = await lab({});
  made.roles.train = roleOf(long);
  made.world.broken.set(long, "No module named jxa");
  await made.apply();
  expect(made.world.decision.history.jobs["d/train/0"].falseStart).toMatchObject({ exitCode: 1 });
  expect(made.starts("train/0").length).toBeGreaterThan(1);
});

test("a launch whose set-up fails gives up its seat, and a restart tries it again", async () => {
  const made = await lab({ train: roleOf(long, { count: 0, setup: "pip install" }) }, vms(1));
  made.world.registryDown = true;
  const name = await launch(made.world, made.ann, long, "train");
  await made.wait(5 * minute);
  expect([stateOf(made, name), made.world.stack.ledger.placements]).toEqual(["gave-up", {}]);
  made.world.registryDown = false;
  await resume(made.world, [`${name}/launch/0`]);
  await made.until(() => stateOf(made, name) === "running");
});

test("an edit that would take its pool or its name is refused until it has been stopped", async () => {
  const made = await lab({}, vms(1));
  const name = await running(made);
  made.ann.config.quota.a.count = 0;
  expect(await made.apply()).toMatch(/Ann's launch launch has not ended.*too few slices/);
  made.ann.config.quota.a.count = 1;
  made.ann.config.deployments[name] = { roles: { other: roleOf(long) } };
  expect(await made.apply()).toMatch(/a deployment has its name/);
  await stop(made.world, [`${name}/launch/0`]);
  expect(await made.apply()).toEqual(["other 1 v1"]);
});
