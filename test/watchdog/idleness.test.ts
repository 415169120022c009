// Jobs that get nowhere without plainly failing.
import { expect, test } from "vitest";
import { gaps, hour, launched, minute, pods, second, vms } from "./scene.ts";

const lone = (job) => ({ quota: { a: vms(1) }, roles: { job } });

test.each([42, 143])("exit %i as soon as it starts is given up on, and someone is told", async (code) => {
  const scene = await launched(lone({ restarts: 2, command: "serve" }));
  for (let exits = 0; exits < 4; exits++) {
    await scene.until(() => scene.where("job/0"));
    scene.exit("job/0", code);
    await scene.wait(second);
  }
  expect([(await scene.wait(hour)).starts("job/0").length, scene.incidents(), scene.deleted()]).toEqual([
    4,
    ["gave-up"],
    [],
  ]);
});

test.each([42, 143])(
  "exit %i after a little work is restarted for ever, at a slowing pace, as one incident",
  async (code) => {
    const scene = await (await launched(lone({ command: `exit ${code} after 90`, restarts: 1 }))).wait(hour);
    expect(scene.starts("job/0").length).toBeGreaterThan(8);
    expect(gaps(scene.starts("job/0")).at(-1)).toBeGreaterThan(5 * minute);
    expect([scene.incidents(), scene.deleted()]).toEqual([["looping"], []]);
  },
);

test("exit 42 after real work is no incident", async () => {
  const scene = await (await launched(lone({ command: "exit 42 after 900", restarts: 0 }))).wait(3 * hour);
  expect([scene.starts("job/0").length > 10, scene.incidents()]).toEqual([true, []]);
});

test("a rank that exits 0 alone shows after a minute, is an incident after ten, and stops nothing", async () => {
  const scene = await launched({ quota: { a: pods(1) }, roles: { job: {} } });
  scene.exit("job/0", 0);
  expect((await scene.wait(50 * second)).troubles()).toEqual([]);
  expect((await scene.wait(80 * second)).troubles()).toEqual([expect.stringMatching(/^stalled: .*a-1-w0 exited 0/)]);
  expect(scene.incidents()).toEqual([]);
  expect([(await scene.wait(hour)).incidents(), scene.ranks("job/0").length]).toEqual([["stalled"], 3]);
  for (const rank of [1, 2, 3]) scene.exit("job/0", 0, "", rank);
  expect([(await scene.wait(minute)).said("finished").length, scene.troubles()]).toEqual([1, []]);
});

test("with no first heartbeat, status says so, an hour is an incident, and a long compile is left alone", async () => {
  const scene = await launched(lone({ heartbeat: "2m" }));
  scene.ranks("job/0")[0].hungAt = null;
  expect((await scene.wait(50 * minute)).troubles()).toEqual([expect.stringContaining("no heartbeat has come")]);
  expect(scene.incidents()).toEqual([]);
  expect([(await scene.wait(3 * hour)).starts("job/0").length, scene.incidents()]).toEqual([1, ["no-heartbeat"]]);
});

test("a job that ends on a preemption notice is not started again on the slice that is about to go", async () => {
  const scene = await launched({ quota: { a: vms(2) }, roles: { job: {} } });
  scene.host("a-1").notice({ preempted: true });
  expect([(await scene.wait(25 * second)).starts("job/0").length, scene.running()]).toEqual([1, 0]);
  scene.preempt("a-1");
  expect([(await scene.wait(minute)).where("job/0"), scene.starts("job/0").length]).toEqual(["a-2", 2]);
});

test("a preemption that never comes is an incident", async () => {
  const scene = await launched(lone({}));
  scene.host("a-1").notice({ preempted: true });
  expect((await scene.wait(11 * minute)).incidents()).toEqual(["notice"]);
});

test("a job that detached its work is not tried again, and its host's explanation is passed on", async () => {
  const scene = await launched(lone({}));
  const [job] = scene.ranks("job/0");
  job.record = { ...job.record, detached: true, cause: "its work is in the background" };
  scene.exit("job/0", 78);
  expect((await scene.wait(hour)).said("gave-up")).toEqual([
    expect.stringContaining("exited 78: its work is in the background"),
  ]);
  expect(scene.starts("job/0")).toHaveLength(1);
});

test("the signal that ended a job is named", async () => {
  const scene = await launched(lone({}));
  scene.exit("job/0", 137);
  expect((await scene.wait(minute)).said("crashed")).toEqual([expect.stringContaining("exited 137 (SIGKILL)")]);
});
