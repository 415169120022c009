// A researcher's day, with the real engine and real hosts.
import { existsSync, mkdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { Project, until, zone } from "../support/project.ts";
import { useSandbox } from "../support/sandbox.ts";

const world = useSandbox();
const pool = (count, more = {}) => ({ acceleratorType: "v3-8", zone, capacity: "spot", count, ...more });

async function lab(name, roles, quota = { [name]: pool(1) }) {
  const project = await Project.create(world, { bucket: "code", quota, deployments: { d: { roles } } }, name);
  mkdirSync(join(project.dir, "src"));
  const starts = join(world.scratch, `${name}.starts`);
  const fleet = (...args) => project.must("tpu-fleet", ...args);
  return {
    project,
    fleet,
    /** `rest` goes before the result is written. */
    code: (version, rest = "") =>
      project.write(
        "src/job.sh",
        `echo $FLEET_RUN_ID >>${starts}\n${rest}\necho '{"code": "${version}"}' >result.json\n`,
      ),
    started: () => readFileSync(starts, "utf8").trim().split("\n"),
    rows: async (...flags) => JSON.parse((await fleet("jobs", "--json", ...flags)).stdout).jobs,
    read: (path) => JSON.parse(readFileSync(join(project.dir, path), "utf8")),
  };
}

const job = { workdir: "src", command: "sh job.sh", outputs: ["result.json"] };

test("finished work stays finished through edits, fetch and down, and each result is its own run's", async () => {
  const { project, fleet, code, started, rows, read } = await lab("day", { train: job });
  const [first, second] = ["day-d-train-0-1", "day-d-train-0-1.r2"];
  code("one");
  await fleet("up", "--confirm", "--follow");
  await fleet("fetch", "d", "src/results");
  await fleet("report", "-o", "src/report.html");
  expect((await fleet("up", "--confirm", "--follow")).output).not.toContain("differ");

  code("two", "exit 0");
  expect((await fleet("up", "--confirm")).output).toMatch(
    /stays finished, although its files differ.*differ from those of d\/train: job\.sh\n/s,
  );
  expect((await fleet("up", "d/train", "--rerun", "--confirm", "--follow")).output).toMatch(
    /as a new run.*nothing that matches result\.json/s,
  );
  const kept = await project.run("tpu-fleet", "down", "--confirm");
  expect([kept.code, Object.keys(await project.nodeIds())]).toEqual([1, ["day-1"]]);
  await fleet("down", "--confirm", "--discard-results");

  expect((await fleet("fetch", "d", "src/results")).stderr).toContain(`fetch --run ${first}`);
  expect(existsSync(join(project.dir, "src/results/d.train.0/result.json"))).toBe(false);
  await fleet("fetch", "--run", first, "old");
  expect([read("old/d.train.0/result.json"), read("old/d.train.0/tpu-fleet-run.json").runId]).toEqual([
    { code: "one" },
    first,
  ]);
  expect(await rows("--all")).toMatchObject([
    { runId: first, state: "finished", attempts: 1, values: { code: "one" }, acceleratorType: "v3-8" },
    { runId: second, state: "finished", attempts: 1 },
  ]);
  expect((await fleet("logs", "--run", first)).stdout).toContain("attempt 1");
  await fleet("wait");
  await fleet("up", "--confirm", "--follow");
  expect(started()).toEqual([first, second]);
  await fleet("down", "--confirm");
});

test("a job that finished unwatched and was then preempted is not run again", async () => {
  const { fleet, code, started, rows } = await lab("lost", { train: job }, { lost: pool(1, { idle: "release" }) });
  const go = join(world.scratch, "go");
  code("one", `until [ -e ${go} ]; do sleep 0.1; done`);
  await fleet("up", "--confirm");
  await fleet("run", "--", "touch", go);
  await until(async () => expect(await rows()).toMatchObject([{ state: "finished" }]));
  await world.sandbox.fault("preempt", "lost-1");
  await fleet("up", "--confirm", "--follow");
  expect([started().length, await rows()]).toMatchObject([1, [{ state: "finished", values: { code: "one" } }]]);
  await fleet("down", "--confirm");
});

test("a run that goes on after a down keeps its attempts, and its result has the code that made it", async () => {
  const { fleet, code, rows } = await lab("resumed", { train: job });
  code("buggy", "sleep 600");
  await fleet("up", "--confirm");
  await fleet("restart", "d/train");
  await fleet("restart", "d/train");
  const [{ snapshot }] = await rows();
  await fleet("down", "--confirm", "--discard-results");
  code("fixed");
  await fleet("up", "--confirm", "--follow");
  const [row] = await rows();
  expect(row).toMatchObject({ state: "finished", attempts: 4, changedCode: true, values: { code: "fixed" } });
  expect(row.snapshot).not.toBe(snapshot);
  await fleet("down", "--confirm");
});

test("a sweep keeps its code, and one point can be given a fix", async () => {
  const sweep = (N) => ({ sweep: { ...job, restarts: 0, matrix: { N } } });
  const { project, fleet, code, rows } = await lab("grid", sweep([1, 2]));
  code("one", '[ "$N" != 2 ] || exit 3');
  await fleet("up", "--confirm");
  const watchdog = project.start("tpu-fleet", "watch");
  expect((await project.run("tpu-fleet", "wait")).code).toBe(3);

  code("two");
  project.configure({ deployments: { d: { roles: sweep([1, 2, 3]) } } });
  expect((await project.run("tpu-fleet", "up", "--confirm")).output).toMatch(/new points.*--new-code.*--keep-code/);
  const failed = (await rows()).find(({ state }) => state === "gave-up").replica;
  await until(async () =>
    expect((await fleet("status")).stdout.replace(/\s+/g, " ")).toContain("up d/sweep N=2 --new-code"),
  );
  await fleet("up", failed, "--new-code", "--confirm");
  await fleet("up", "--keep-code", "--confirm");
  await fleet("wait");
  expect((await rows()).map(({ point, values, changedCode }) => [point.N, values.code, changedCode])).toEqual([
    ["1", "one", false],
    ["2", "two", true],
    ["3", "one", false],
  ]);
  await watchdog.stop();
  await fleet("down", "--confirm");
});

test("a destroy keeps only the slice whose outputs cannot be saved, and a down then saves them", async () => {
  const train = { ...job, count: 2, command: "sh job.sh; exec sleep 86400" };
  const { project, fleet, code, started, read } = await lab("gate", { train }, { gate: pool(2) });
  code("one");
  await fleet("up", "--confirm");
  await until(() => expect(started()).toHaveLength(2));
  await world.sandbox.fault("silence", "gate-2");
  const destroy = await project.run("pulumi", "destroy", "--yes", "--skip-preview");
  expect([destroy.code > 0, Object.keys(await project.nodeIds())]).toEqual([true, ["gate-2"]]);
  await world.sandbox.fault("clear");
  expect(await project.run("tpu-fleet", "wait")).toMatchObject({
    code: 1,
    output: expect.stringMatching(/taken down/),
  });
  await fleet("down", "--confirm");
  await fleet("fetch", "d", "home");
  expect([0, 1].map((i) => read(`home/d.train.${i}/result.json`))).toEqual([{ code: "one" }, { code: "one" }]);
  expect((await project.run("tpu-fleet", "wait")).code).toBe(1);
});
