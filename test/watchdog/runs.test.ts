// What an `up` does to each run, cell by cell of the table in docs/runs.md, and which deletes it refuses.
import { describe, expect, test } from "vitest";
import { takeDown } from "../simulation/researchers.ts";
import { lab, long, roleOf, short } from "./lab.ts";
import { hour, minute, second, vms } from "./scene.ts";

/** A role that has finished, one that runs, and a sweep whose point 1 has finished and whose point 2 runs. */
async function everyKind() {
  const sweep = roleOf(long, { matrix: { N: [1, 2] } });
  const made = await lab({ done: roleOf(short), runs: roleOf(long), sweep }, vms(4));
  const first = made.jobOf("1");
  first.machine.exit(first, 0, "");
  return made.wait(minute);
}

const editAll = (change) => (made) => Object.values(made.roles).map((role) => Object.assign(role, change));
const editFiles = (made) => Object.assign(made.ann, { files: "v2" });

describe("an up after a change to", () => {
  test.each([
    ["command", editAll({ command: `${long}1` }), {}, ["2 1 v1", "done 1.r2 v1", "runs 1 v1"]],
    ["setup", editAll({ setup: "true" }), {}, ["2 1 v1", "done 1.r2 v1", "runs 1 v1"]],
    ["files", editFiles, {}, ["runs 1 v2"]],
    ["files, with --keep-code", editFiles, { keepCode: true }, []],
    ["files, with --new-code", editFiles, { selectors: ["d/sweep"], newCode: true }, ["2 1 v2"]],
    ["runId", editAll({ runId: "b" }), {}, ["1 b v1", "2 b v1", "done b v1", "runs b v1"]],
    [
      "files, with --rerun",
      editFiles,
      { selectors: ["d"], rerun: true },
      ["1 1.r2 v2", "2 1.r2 v2", "done 1.r2 v2", "runs 1.r2 v2"],
    ],
    ["restarts", editAll({ restarts: 9 }), {}, []],
  ])("%s", async (_, edit, intent, begun) => {
    const made = await everyKind();
    edit(made);
    expect(await made.apply(intent)).toEqual(begun);
  });

  test("nothing but a down goes on with what had not finished, and a sweep with the files of its launch", async () => {
    const made = await everyKind();
    await made.down();
    editFiles(made);
    expect(await made.apply()).toEqual(["2 1 v1", "runs 1 v2"]);
  });
});

test("the plan says what runs again and why, and what stays finished on other files", async () => {
  const made = await lab({ a: roleOf(short), b: roleOf(short) });
  editFiles(made);
  made.roles.a.setup = "true";
  await made.apply();
  expect(made.plan).toEqual([
    "d/a/0 runs again, as a new run, since its setup changed",
    "d/b/0 stays finished, although its files differ; to run it again: tpu-fleet up d/b --rerun",
  ]);
});

test("a sweep with other files takes fewer points, and more only when told which files they get", async () => {
  const made = await lab({ sweep: roleOf(short, { matrix: { N: [1, 2, 3] } }) });
  editFiles(made);
  made.roles.sweep.matrix.N = [1, 2];
  expect(await made.apply()).toEqual([]);
  made.roles.sweep.matrix.N = [1, 2, 4];
  expect(await made.apply()).toMatch(/it has new points.*--new-code.*--keep-code/);
  expect(await made.apply({ keepCode: true })).toEqual(["4 1 v1"]);
});

test("one point is given a fix, and the others keep their files through a preemption", async () => {
  const made = await lab({ sweep: roleOf(long, { matrix: { N: [1, 2] } }) }, vms(2));
  editFiles(made);
  expect(await made.apply({ selectors: [made.jobOf("2").spec.replica], newCode: true })).toEqual(["2 1 v2"]);
  made.begun = [];
  made.preempt("a-1", "a-2");
  expect((await made.wait(10 * minute)).begun.toSorted()).toEqual(["1 1 v1", "2 1 v2"]);
});

test("an edit that is undone brings back the finished run that it displaced", async () => {
  const made = await lab({ job: roleOf(short) });
  made.roles.job.command = long;
  expect(await made.apply()).toEqual(["job 1.r2 v1"]);
  made.roles.job.command = short;
  expect([await made.apply(), made.states(), made.running()]).toEqual([[], ["finished"], 0]);
});

test("with --follow, other files start a deployment again only if it has wholly finished", async () => {
  const made = await lab({ job: roleOf(short) });
  expect(await made.apply({ selectors: ["d"], follow: true })).toEqual([]);
  editFiles(made);
  expect(await made.apply({ selectors: ["d"], follow: true })).toEqual(["job 1.r2 v2"]);
});

describe("a later stage", () => {
  const stages = (first: string, more = {}) => ({ prep: roleOf(first, more), train: roleOf(long, { after: "prep" }) });

  test("keeps its slice through an edit of the files, and through count: 0 on the finished stage", async () => {
    const made = await lab(stages(short), vms(1));
    editFiles(made);
    expect(await made.apply()).toEqual(["train 1 v2"]);
    made.roles.prep.count = 0;
    expect([await made.apply(), made.running()]).toEqual([[], 1]);
  });

  test("is not started by count: 0 on a stage that has not finished", async () => {
    const made = await lab(stages(long));
    made.roles.prep.count = 0;
    expect([await made.apply(), made.running()]).toEqual([[], 0]);
  });

  test("that finishes while the earlier one has count: 0 stays finished when the count comes back", async () => {
    const made = await lab({ prep: roleOf("exit 0 after 900"), train: roleOf("exit 0 after 1800", { after: "prep" }) });
    await made.wait(10 * minute);
    await made.apply({ selectors: ["d/prep"], rerun: true });
    made.world.killWatchdog();
    await made.wait(hour);
    made.roles.prep.count = 0;
    expect(await made.apply()).toEqual(["train 1.r2 v1"]);
    await made.wait(hour);
    made.roles.prep.count = 1;
    expect([await made.apply(), made.states()]).toEqual([[], ["finished", "finished"]]);
  });

  test("gets a new run when the earlier one does", async () => {
    const made = await lab(stages(short));
    expect(await made.apply({ selectors: ["d/prep"], rerun: true })).toEqual(["prep 1.r2 v1", "train 1.r2 v1"]);
  });
});

describe("a finish", () => {
  test("with no watchdog stands after its slice is preempted", async () => {
    const made = await lab({ job: roleOf("exit 0 after 1800") }, vms(1));
    made.world.killWatchdog();
    (await made.wait(hour)).preempt("a-1");
    expect([await made.apply(), made.states()]).toEqual([[], ["finished"]]);
  });

  test("is saving until its outputs are stored, and goes on as the same run if its slice is lost first", async () => {
    const made = await lab({ job: roleOf("exit 0 after 1800") }, vms(1, { idle: "release" }));
    made.world.saveError = "the bucket answered 503";
    expect([(await made.wait(2 * hour)).states(), made.deleted()]).toEqual([["saving"], []]);
    expect(await takeDown(made.world, false)).toBe(false);
    expect(made.deleted()).toEqual([]);
  });

  test("whose host is wiped before it has saved is done again, even while the plan cannot be written", async () => {
    const made = await lab({ job: roleOf("exit 0 after 1800") }, vms(2));
    // The job moves to the second slice, and is to go back to the first, so the wiped host has no work to wait for.
    made.preempt("a-1");
    await made.wait(10 * minute);
    const [{ machine }] = made.referee.live.get("d/job/0");
    made.world.saveError = "the bucket answered 503";
    expect((await made.wait(hour)).states()).toEqual(["saving"]);
    made.world.planError = "the store answered 503";
    machine.wipe(10 * second);
    await made.wait(5 * minute);
    Object.assign(made.world, { saveError: undefined, planError: undefined });
    expect((await made.wait(5 * minute)).states()).toEqual(["running"]);
  });

  test("whose upload is cut short by a preemption is done again, under its own id", async () => {
    const made = await lab({ job: roleOf("exit 0 after 1800") }, vms(1));
    made.world.delays.upload = () => 5 * minute;
    await made.until(() => made.running() === 0);
    made.begun = [];
    (await made.wait(30 * second)).preempt("a-1");
    expect([(await made.wait(hour)).begun, made.states()]).toEqual([["job 1 v1"], ["finished"]]);
  });
});

describe("a delete", () => {
  test("is refused from a copy that has not seen the count which it lowers", async () => {
    const made = await lab({ sweep: roleOf(long, { matrix: { N: [1, 2, 3] } }) }, vms(1));
    const bob = { ...structuredClone(made.ann), name: "Bob" };
    await made.apply({}, bob);
    made.ann.config.quota.a.count = 3;
    await made.apply();
    bob.config.quota.a.count = 2;
    expect(await made.apply({}, bob)).toMatch(/quota\.a\.count was changed by Ann.*would delete a-3/);
    // Another edit that replaces every slice does not hide the one that would go for good.
    const resized = structuredClone(bob);
    resized.config.quota.a.capacity = "on-demand";
    expect(await made.apply({}, resized)).toMatch(/quota\.a\.count was changed by Ann.*would delete a-3/);
    expect([made.deleted(), made.running()]).toEqual([[], 3]);
    await made.apply({ overwrite: true }, bob);
    expect(made.deleted()).toEqual(["a-3"]);
  });

  test.each(["count", "zone", "capacity"])("is refused when it comes of a missing %s", async (key) => {
    const made = await lab({ job: roleOf(long) }, vms(2, { capacity: "reserved" }));
    delete made.ann.config.quota.a[key];
    expect([await made.apply(), made.deleted()]).toEqual([expect.stringContaining(`quota.a.${key}`), []]);
  });

  test("of an idle slice takes one edit, when the role that has ended is removed", async () => {
    const made = await lab({ job: roleOf(short), other: roleOf(long) }, vms(2, { idle: "release" }));
    delete made.roles.job;
    expect([await made.apply(), Object.keys(made.ids()).length, made.running()]).toEqual([[], 1, 1]);
  });
});

test("someone hears, once, that a fleet which keeps its slices has had no work for an hour", async () => {
  const made = await lab({ job: roleOf(short) });
  expect((await made.wait(40 * minute)).incidents()).toEqual([]);
  expect((await made.wait(5 * hour)).incidents()).toEqual(["no-work"]);
});
