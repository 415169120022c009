// The fence, and what a host says of the work that it does by itself.
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { range } from "../../fleet/collections.ts";
import type { HostReport, JobSpec } from "../../fleet/job.ts";
import { init, parseReport, stop, watch } from "../../host/protocol.ts";
import { renewBootId } from "../../sandbox/hosts/boot-id.ts";
import { eventually, isAlive, localHost, patiently, retire, snapshot, spec, start } from "./local-host.ts";

const prepare = (jobs: JobSpec[], generation: number, waitMs?: number) =>
  init({ host: "alpha-1", node: "42", generation, logins: [], keep: [], jobs }, waitMs);
const gate = "echo >>~/runs; until [ -e ~/open ]; do sleep 0.05; done";
const superseded = { code: 0, stderr: expect.stringContaining("superseded") };
const stepsOf = ({ tasks }: HostReport) => tasks?.map(({ step }) => step).sort();

async function gatedHost() {
  const host = await localHost();
  return {
    ...host,
    settled: () =>
      eventually(async () => {
        const report = await host.report();
        expect(stepsOf(report)).toEqual([]);
        return report;
      }),
    openGate: () => writeFileSync(join(host.home, "open"), ""),
    runs: () => readFileSync(join(host.home, "runs"), "utf8").length,
    async watch() {
      const { output } = host.open(watch(3600));
      await eventually(() => expect(output.stdout).not.toBe(""));
      return () => output.stdout.split("\n").slice(0, -1).map(parseReport) as HostReport[];
    },
  };
}

test("a call from a lower generation changes nothing, even after a reboot, but a stop is never refused", async () => {
  const host = await gatedHost();
  expect(await host.report()).toMatchObject({ generation: 0, prepared: null });
  const job = await host.launch({ command: "sleep 600" }, { generation: 10 });
  const before = await host.record();
  for (const call of [prepare([], 9), start(job, 2, undefined, 9), retire(job.replica, 9)])
    expect(await host.run(call)).toMatchObject(superseded);
  expect(await host.report()).toMatchObject({ generation: 10, prepared: 10, jobs: [before] });
  await host.ok(stop(job, 1));
  expect((await host.record()).state).toBe("ended");
  renewBootId(join(host.home, "bin"));
  expect(await host.report()).toMatchObject({ generation: 10, prepared: null });
});

test("calls that come together leave the highest generation, on a host with no job or identity", async () => {
  const host = await gatedHost();
  await Promise.all(range(12).map((n) => host.ok(retire("no/such/0", ((n * 5) % 12) + 1))));
  expect(await host.report()).toMatchObject({ generation: 12, host: "" });
});

test("a start that is overtaken as it waits for the job's lock starts nothing", async () => {
  const host = await gatedHost();
  const job = spec({ command: "sleep 600" });
  await host.ok(prepare([job], 1));
  host.open({ command: `flock ~/.tpu-fleet/jobs/lab.train.0/lock sh -c '${gate}'`, stdin: "" });
  await host.read("runs");
  const late = host.run(start(job, 1, undefined, 2));
  await eventually(async () => expect((await host.report()).generation).toBe(2));
  await host.ok(retire("no/such/0", 3));
  host.openGate();
  expect(await late).toMatchObject(superseded);
  expect((await host.record()).state).toBe("staged");
});

test("a watcher hears of a generation before the job that it retires has ended", async () => {
  const host = await gatedHost();
  const job = await host.launch({ command: `trap '${gate}; exit' TERM; echo 1 >up; sleep 600 & wait` });
  await host.read("up");
  const reports = await host.watch();
  const retiring = host.ok(retire(job.replica, 2));
  await eventually(() => expect(reports().at(-1)).toMatchObject({ generation: 2, jobs: [{ state: "running" }] }));
  host.openGate();
  await retiring;
});

test("an older init leaves a newer one at work, and one that is overtaken stages nothing", async () => {
  const host = await gatedHost();
  const working = host.run(prepare([spec({ setup: gate })], 2));
  await host.read("runs");
  expect(await host.run(prepare([spec({ hash: "h0" })], 1))).toMatchObject(superseded);
  expect(stepsOf(await host.report())).toEqual(["init", "setup"]);
  await host.ok(retire("no/such/0", 3));
  host.openGate();
  expect(await working).toMatchObject(superseded);
  const report = await host.settled();
  expect([report.jobs, report.prepared, report.failure]).toEqual([[], null, undefined]);
});

test("a setup goes on after its caller has left, shows its last line masked, and serves the next generation", async () => {
  const host = await gatedHost();
  const setup = `echo "\\"$KEY\\" \\\\"; ${gate}`;
  const job = spec({ env: { KEY: "hunter2!" }, secrets: ["hunter2!"], setup });
  await host.ok(prepare([job], 1, 0));
  await eventually(async () =>
    expect((await host.report()).tasks).toContainEqual(expect.objectContaining({ line: '"[secret]" \\' })),
  );
  await host.ok(prepare([job], 2, 0));
  host.openGate();
  expect(await host.settled()).toMatchObject({ prepared: 2, jobs: [{ state: "staged" }] });
  expect(host.runs()).toBe(1);
});

test("a failure is shared by those who joined it, and is reported until an init succeeds or the generation rises", async () => {
  const host = await gatedHost();
  const setup = `${gate}; rm ~/open; echo no $KEY; test -e ~/mended`;
  const job = spec({ setup, env: { KEY: "hunter2!" }, secrets: ["hunter2!"] });
  await host.ok(prepare([job], 1, 0));
  const joiner = host.open(prepare([job], 1));
  await eventually(() => expect(joiner.output.stderr).toContain("waiting for an earlier init"));
  host.openGate();
  const message = expect.stringMatching(/no \[secret].*exit code 1/s);
  expect([await joiner.done, host.runs()]).toMatchObject([{ code: 1, stderr: message }, 1]);

  await host.ok(prepare([job], 1, 0));
  expect(await host.report()).toMatchObject({ prepared: null, failure: { count: 1, message } });
  host.openGate();
  expect((await host.settled()).failure?.count).toBe(2);
  await host.ok(retire("no/such/0", 2));
  expect((await host.report()).failure).toBeUndefined();

  host.openGate();
  await host.run(prepare([job], 2));
  expect((await host.report()).failure?.count).toBe(1);
  writeFileSync(join(host.home, "mended"), "");
  host.openGate();
  await host.ok(prepare([job], 2));
  const { prepared, failure } = await host.report();
  expect([prepared, failure]).toEqual([2, undefined]);
});

test("an init that runs out of time has failed, and its setup is ended", async () => {
  const host = await gatedHost();
  host.editRunner("timeout -k 10 1800", "timeout -k 10 3");
  const result = await host.run(prepare([spec({ setup: "exec sleep 600" })], 1));
  expect([result.code, (await host.report()).failure?.message]).toEqual([124, expect.stringContaining("in time")]);
  await eventually(() => expect(host.processes()).toEqual([]));
});

test("every report of a generation has its init or that init's result", async () => {
  const host = await gatedHost();
  const { output } = host.open(watch(0.001));
  for (const n of range(8)) await host.run(prepare([spec({ hash: `h${n}`, setup: `exit ${n % 2} # ${n}` })], n + 1));
  const reports = output.stdout.split("\n").slice(0, -1).map(parseReport) as HostReport[];
  const told = reports.filter(({ generation }) => generation);
  expect(told.length).toBeGreaterThan(0);
  expect(
    told.filter((each) => !stepsOf(each)?.includes("init") && !each.failure && each.prepared !== each.generation),
  ).toEqual([]);
});

test("a job is unready until its latest ready command succeeds, even if its checker is killed", async () => {
  const host = await gatedHost();
  host.editRunner("chores_seconds=10", "chores_seconds=1");
  const reports = await host.watch();
  const job = await host.launch({ command: "sleep 600", ready: "echo $PPID >checker; false" });
  const checker = await host.read("checker");
  process.kill(Number(checker), "SIGKILL");
  await host.ok(prepare([{ ...job, ready: "test -e open" }], 1));
  expect(stepsOf(await host.report())).toEqual(["ready"]);
  const running = () => reports().flatMap(({ jobs }) => jobs.filter(({ state }) => state === "running"));
  expect(new Set(running().map(({ unready }) => unready))).toEqual(new Set([true]));
  host.openGate();
  await eventually(() => expect(running().at(-1)?.unready).toBeUndefined());
  expect(stepsOf(await host.report())).toEqual([]);
});

test("an attempt that is stopped before it is ready stays unready, and its ready command is ended", async () => {
  const host = await gatedHost();
  const job = await host.launch({ command: "sleep 600", ready: "trap '' TERM; echo $$ >probe; sleep 600" });
  const probe = await host.read("probe");
  await host.ok(stop(job, 1));
  expect(await host.report()).toMatchObject({ tasks: [], jobs: [{ state: "ended", exitCode: 143, unready: true }] });
  expect(isAlive(probe)).toBe(false);
});

test("a start that waits for readiness succeeds once it is superseded", async () => {
  const host = await gatedHost();
  const job = await host.launch({ command: "sleep 600", ready: "false" });
  const waiting = host.run(start(job, 2, patiently));
  await eventually(async () => expect((await host.record()).attempt).toBe(2));
  await host.ok(retire(job.replica, 2));
  expect(await waiting).toMatchObject(superseded);
});

test("work that has finished and been retired is not started again, but a later attempt or other work is", async () => {
  const host = await gatedHost();
  const job = await host.launch({ command: "echo >>runs" });
  await host.ended();
  await host.ok(retire(job.replica));
  await host.ok(start(job, 1));
  const rewired = await host.launch({ ...job, hash: "h2" });
  expect([(await host.record()).state, host.runs()]).toEqual(["staged", 1]);
  await host.ok(start(rewired, 2));
  await host.ended();
  await host.launch({ ...job, hash: "h3", work: "other" });
  await host.ended();
  expect(host.runs()).toBe(3);
});

const point = (n: number, fields: Partial<JobSpec> = {}) =>
  spec({ replica: `lab/sweep/${n}`, point: `N=${n}`, setup: `echo ${n} | tee ~/model >>~/setups`, ...fields });

test("a point is set up again after another point, but not after its own edit, and all share one download", async () => {
  const host = await gatedHost();
  const workdir = snapshot(host.google, { "run.sh": "cat ~/model" });
  await host.ok(prepare([point(1, { workdir })], 1));
  host.google.objects.clear();
  for (const job of [point(1, { hash: "h2" }), point(2), point(1, { hash: "h2" })])
    await host.ok(prepare([{ ...job, workdir }], 1));
  expect([await host.read("setups"), host.has(".tpu-fleet/work/lab.sweep.2/run.sh")]).toEqual(["1\n2\n1\n", true]);
});

test("a point that was set up and never staged is set up again after another point", async () => {
  const host = await gatedHost();
  const first = point(1, { setup: `echo 1 >~/model; ${gate}` });
  await host.ok(prepare([first], 1, 0));
  await host.read("runs");
  await host.ok(retire("no/such/0", 2));
  host.openGate();
  await host.settled();
  for (const job of [point(2), first]) await host.ok(prepare([job], 2));
  expect(await host.read("model")).toBe("1\n");
});

test("putting a job back forgives only a setup that has passed on this host", async () => {
  const host = await gatedHost();
  const [old, edited] = [spec({ setup: "mkdir once" }), spec({ hash: "h2", setup: "true" })];
  for (const job of [old, edited]) await host.ok(host.initCall([job]));
  await host.ok(host.initCall([old], { puttingBack: true }));
  const never = spec({ hash: "h3", setup: "false" });
  expect((await host.run(host.initCall([never], { puttingBack: true }))).code).toBe(1);
});
