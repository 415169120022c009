// An edit goes to one replica first.
import { describe, expect, test } from "vitest";
import { range } from "../../fleet/collections.ts";
import { configOf, launched, minute, second, vms } from "./scene.ts";

const fleet = (role, count = 3) => ({ quota: { a: vms(count) }, roles: { web: { count: 3, ...role } } });
const server = (command) => fleet({ command, ready: "sleep 40" });
const commands = (scene) => range(3).map((i) => scene.ranks(`web/${i}`)[0]?.spec.command);
const starts = (scene) => range(3).map((i) => scene.starts(`web/${i}`).length);

describe.each(["tpu-fleet up", "pulumi up"])("under %s", (how) => {
  test("a role that has `ready` gets an edit one replica at a time, so two of three always serve", async () => {
    const scene = await launched(server("serve old"));
    const serving = () => range(3).filter((i) => scene.ranks(`web/${i}`).some(({ record }) => !record.unready)).length;
    scene.world.up(configOf(server("serve new")), how);
    let fewest = 3;
    await scene.until(() => {
      fewest = Math.min(fewest, serving());
      return commands(scene).every((command) => command === "serve new") && serving() === 3;
    });
    expect([fewest, starts(scene), scene.incidents()]).toEqual([2, [2, 2, 2], []]);
  });

  test("an edit that never gets ready costs one replica a restart, and is undone", async () => {
    const scene = await launched(server("serve old"));
    const run = await scene.up(server("exit 1 after 5"), how);
    await scene.wait(5 * minute);
    expect(commands(scene)).toEqual(Array(3).fill("serve old"));
    expect(starts(scene).slice(1)).toEqual([1, 1]);
    expect(scene.world.stack.ledger.dropped.why).toMatch(/ended before it was ready[\s\S]*keeps its last config/);
    if (how === "pulumi up") expect(run.value.error).toMatch(/ended before it was ready/);
  });

  test("an edit whose slow setup fails deletes none of the slices that it would have released", async () => {
    const scene = await launched(fleet({}, 4));
    await scene.up(fleet({ setup: "wrong, after sleep 120" }, 3), how);
    await scene.wait(10 * minute);
    expect([scene.running(), scene.deleted(), starts(scene).slice(1)]).toEqual([3, [], [1, 1]]);
  });

  test("one whose slow setup works reaches the others only then, and releases that slice", async () => {
    const scene = await launched(fleet({}, 4));
    await scene.up(fleet({ setup: "sleep 120" }, 3), how);
    expect([(await scene.wait(100 * second)).running(), scene.deleted()]).toEqual([2, []]);
    await scene.wait(10 * minute);
    expect([scene.running(), scene.deleted(), starts(scene)]).toEqual([3, ["a-4"], [2, 2, 2]]);
  });
});

test("a replica that is held is restarted as it was when it crashes", async () => {
  const scene = await launched(fleet({ command: "serve old" }));
  await scene.up(fleet({ command: "serve new", setup: "sleep 600" }));
  (await scene.wait(minute)).exit("web/2", 1);
  expect(commands(await scene.wait(minute))).toEqual([undefined, "serve old", "serve old"]);
  expect(commands(await scene.wait(25 * minute))).toEqual(Array(3).fill("serve new"));
});

test("a replica that finishes its old work while it is held has not done the new", async () => {
  const scene = await launched(fleet({ command: "serve old" }));
  await scene.up(fleet({ command: "serve new", setup: "sleep 600" }));
  (await scene.wait(minute)).exit("web/2", 0);
  expect(commands(await scene.wait(25 * minute))).toEqual(Array(3).fill("serve new"));
});

test("and it has done the old, if the edit is undone", async () => {
  const scene = await launched(fleet({ command: "serve old" }));
  await scene.up(fleet({ command: "serve new", setup: "wrong, after sleep 600" }));
  (await scene.wait(minute)).exit("web/2", 0);
  expect(commands(await scene.wait(25 * minute))).toEqual(["serve old", "serve old", undefined]);
});

test("a rollout that stops at its second replica leaves the third alone, and says so", async () => {
  const scene = await launched(server("serve old"));
  scene.world.broken.set("d/web/1", "ValueError");
  await scene.up(server("serve new"));
  expect(commands(await scene.wait(30 * minute))).toEqual(["serve new", undefined, "serve old"]);
  expect(scene.troubles()).toContainEqual(expect.stringMatching(/^held: d\/web\/2 .* d\/web\/1 is not ready/));
});

describe("a finished job that is edited together with a server", () => {
  const both = (web, job, more = {}) => ({
    quota: { a: vms(4) },
    roles: { web: { count: 3, command: web, ready: "sleep 40", ...more }, job: { command: job } },
  });

  test("goes back to its finished run, and does not do that again, if the server's edit is undone", async () => {
    const scene = await launched(both("serve old", "exit 0 after 1"));
    const begun = [];
    scene.referee.onStart = ({ spec }) => spec.replica === "d/job/0" && begun.push(spec.command);
    await scene.up(both("exit 1 after 30", "exit 0 after 2"));
    await scene.wait(20 * minute);
    expect(commands(scene)).toEqual(Array(3).fill("serve old"));
    // Its new work may have run while the edit was on trial.
    expect([[], ["exit 0 after 2"]]).toContainEqual(begun);
    expect(scene.world.stack.ledger.finished).toEqual({ "d/job/0": "stack-d-job-0-1" });
  });

  test.each([{}, { needs: ["job"] }])("runs its new work once if that edit works, with %j", async (needs) => {
    const scene = await launched(both("serve old", "exit 0 after 1", needs));
    await scene.up(both("serve new", "exit 0 after 2", needs));
    await scene.wait(20 * minute);
    expect([commands(scene), scene.starts("job/0").length]).toEqual([Array(3).fill("serve new"), 2]);
  });
});
