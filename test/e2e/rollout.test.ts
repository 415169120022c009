// Edits to a server with three replicas, and commands that wait. Each test starts where the last one ended.
import { existsSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { beforeAll, expect, test } from "vitest";
import { idleJob, Project, until, zone } from "../support/project.ts";
import { useSandbox } from "../support/sandbox.ts";

const world = useSandbox();
let project: Project;
const shared = (name: string) => join(world.scratch, name);
const lines = (name: string) => (existsSync(shared(name)) ? readFileSync(shared(name), "utf8").trim().split("\n") : []);
const up = (...flags: string[]) => project.start("tpu-fleet", "up", "--confirm", ...flags);
const models = () => project.jobs().map(({ env }) => env.MODEL);
const runs = async () => JSON.parse((await project.must("pulumi", "stack", "history", "--json")).stdout);

/** A replica is ready once the test has made its file. */
function serve(MODEL: string) {
  const command = `[ $MODEL != mistyped ]; echo $MODEL $FLEET_REPLICA >>${shared("starts")}; ${idleJob}`;
  const ready = `test -e ${shared("$MODEL-$FLEET_REPLICA")}`;
  project.configure({ deployments: { d: { roles: { serve: { count: 3, command, ready, env: { MODEL } } } } } });
}

beforeAll(async () => {
  project = await Project.create(world, {
    quota: { a: { acceleratorType: "v3-8", zone, count: 3 } },
    watchdog: { poll: "1s", backoff: "1s" },
  });
  for (const replica of [0, 1, 2]) writeFileSync(shared(`old-${replica}`), "");
  serve("old");
  expect(await up().ended).toMatchObject({ code: 0 });
});

test("a mistyped env leaves two replicas untouched, and up fails once the third is back", async () => {
  const [before, earlier] = [await project.awaitJobs(3), await runs()];
  serve("mistyped");
  const { code, stderr } = await up().ended;
  expect([code, stderr]).toEqual([1, expect.stringMatching(/ended before it was ready[\s\S]*keeps its last config/)]);
  expect(models()).toEqual(["old", "old", "old"]);
  expect(project.jobs().filter(({ pid }, i) => pid === before[i].pid)).toHaveLength(2);
  expect(await runs()).toHaveLength(earlier.length + 1);
});

test("a good edit reaches them one at a time, and up takes over from a watchdog that goes meanwhile", async () => {
  const watchdog = project.start("tpu-fleet", "watch");
  await until(() => expect(watchdog.ran.stdout).toContain("watching"));
  serve("new");
  const edit = up();
  const started = () => lines("starts").filter((line) => line.startsWith("new"));
  for (const count of [1, 2, 3]) {
    await until(() => expect(started()).toHaveLength(count));
    const host = project.jobs().find(({ env }) => `new ${env.FLEET_REPLICA}` === started().at(-1))?.host;
    await until(() => expect(edit.ran.stderr).toMatch(new RegExp(`getting ready for \\S+: ${host}`)));
    expect(models().toSorted()).toEqual(["new", "new", "new", "old", "old"].slice(3 - count, 6 - count));
    if (count === 2) await watchdog.stop();
    writeFileSync(shared(started().at(-1).replace(" ", "-")), "");
  }
  expect(await edit.ended).toMatchObject({ code: 0 });
  expect(started()).toHaveLength(3);
});

test("a replace that is interrupted while it saves evidence costs no TPU, then or later", async () => {
  const onError = `touch ${shared("looking")}; sleep 30`;
  project.configure({ deployments: { d: { roles: { train: { command: idleJob, onError } } } } });
  expect(await up().ended).toMatchObject({ code: 0 });
  const [ids, jobs] = [await project.nodeIds(), await project.awaitJobs(1)];
  const replace = project.start("tpu-fleet", "replace", "d/train", "--confirm");
  await until(() => expect(existsSync(shared("looking"))).toBe(true));
  expect(await replace.stop("SIGINT")).toMatchObject({ code: 130 });
  await project.must("tpu-fleet", "watch", "--once");
  expect([await project.nodeIds(), project.jobs()]).toEqual([ids, jobs]);
});

test("up --follow shows what it starts, and exits with a crash's code", async () => {
  project.configure({ deployments: { d: { roles: { once: { command: "echo first line; exit 5" } } } } });
  expect(await up("--follow").ended).toMatchObject({ code: 5, stdout: expect.stringContaining("| first line") });
});

test("two waits lose no finish, even when the slices go at once", async () => {
  const command = `until [ -e ${shared("end")} ]; do sleep 0.1; done; echo $FLEET_ROLE >>${shared("ends")}`;
  project.configure({ deployments: { d: { roles: { one: { command }, two: { command } } } } });
  expect(await up().ended).toMatchObject({ code: 0 });
  const waits = ["d/one", "d/two"].map((role) => project.start("tpu-fleet", "wait", role));
  for (const { ran } of waits) await until(() => expect(ran.stderr).toContain("waiting for"));
  writeFileSync(shared("end"), "");
  for (const { ended } of waits) expect(await ended).toMatchObject({ code: 0 });

  for (const slice of ["a-1", "a-2", "a-3"]) await world.sandbox.fault("vanish", slice);
  await project.must("tpu-fleet", "watch", "--once");
  expect((await project.must("tpu-fleet", "wait")).stdout).toBe("Finished: d/one/0, d/two/0\n");
  expect(lines("ends").toSorted()).toEqual(["one", "two"]);
  expect(project.events().filter(({ kind }) => kind === "finished")).toHaveLength(2);
});
