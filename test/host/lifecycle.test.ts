import { spawn } from "node:child_process";
import { readFileSync, rmSync, statSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import type { HostReport } from "../../fleet/job.ts";
import { evidence, idle, installRunner, parseEvidence, parseReport, report, stop, watch } from "../../host/protocol.ts";
import {
  AWKWARD,
  commandLines,
  drive,
  eventually,
  isAlive,
  localHost,
  patiently,
  retire,
  snapshot,
  spec,
  start,
} from "./local-host.ts";

const ESCAPE = `(setsid env -i sh -c 'echo $$ >escaped; exec sleep 600' &); until [ -s escaped ]; do sleep 0.02; done`;
const RECORD = ".tpu-fleet/jobs/lab.train.0/record";

test("init stages, start runs each attempt once, and the record tells the exit", async () => {
  const host = await localHost();
  const job = spec({ command: "echo $FLEET_ATTEMPT >>runs; exit 7" });
  await host.ok(host.initCall([job]));
  expect(await host.report()).toMatchObject({ host: "alpha-1", node: "42", jobs: [{ state: "staged", attempt: 0 }] });
  await Promise.all([1, 1, 1].map((attempt) => host.ok(start(job, attempt))));
  expect(await host.ended()).toMatchObject({ attempt: 1, exitCode: 7, stopped: false, noticeAt: null });
  await host.ok(start(job, 3));
  await host.ok(start(job, 2));
  await host.ended();
  await host.ok(stop(job, 3));
  expect(await host.record()).toMatchObject({ attempt: 3, exitCode: 7, stopped: false });
  expect(await host.read("runs")).toBe("1\n3\n");
  expect(await host.run(start({ ...job, hash: "other" }, 9))).toMatchObject({ code: 3 });
  await eventually(() => expect(host.processes()).toEqual([]));
});

test("values arrive unchanged, in no argument list, whatever they are called", async () => {
  const host = await localHost();
  const env = {
    SECRET: `s3cr3t-${AWKWARD}`,
    PATH: "/none",
    HOME: "/none",
    root: "a",
    record: "b",
    IFS: "x",
    EMPTY: "",
  };
  const command = "/usr/bin/env -0 >env.tmp; /bin/mv env.tmp env; /bin/sleep 600; :";
  const job = await host.launch({
    command,
    env: { ...env, OWN: "job" },
    secrets: [env.SECRET],
    processes: [{ OWN: "process" }],
  });
  const seen = (await host.read("env")).split("\0");
  for (const name of ["SECRET", "PATH", "HOME", "root", "record", "EMPTY"] as const) {
    expect(seen).toContain(`${name}=${env[name]}`);
  }
  expect(seen).toContain("OWN=process");
  expect(seen.join()).not.toContain("CARRIER");
  expect(commandLines().join()).not.toContain("s3cr3t-");
  expect(host.has("injected")).toBe(false);
  expect(statSync(join(host.home, ".tpu-fleet/jobs/lab.train.0/spec")).mode & 0o777).toBe(0o600);
  await host.ok(stop(job, 1));
  expect(await host.record()).toMatchObject({ state: "ended", stopped: true, exitCode: 143 });
});

test("a job starts with no input, no cores, SIGHUP alone ignored, and the login's umask", async () => {
  const host = await localHost();
  await host.launch({ command: "echo $(cat; ulimit -c; umask; trap -p HUP INT QUIT PIPE TERM) >seen" });
  const umask = await host.ok({ command: "umask", stdin: "" });
  expect(await host.read("seen")).toBe(`0 ${umask.trim()} trap -- '' SIGHUP\n`);
});

test("stop kills what ignores SIGTERM or escaped, but spares a later attempt or another spec", async () => {
  const host = await localHost();
  const job = await host.launch({ command: `trap '' TERM; ${ESCAPE}; sleep 600`, stopGraceMs: 200 });
  const escaped = await host.read("escaped");
  await host.ok(stop(job, 0));
  await host.ok(stop({ ...job, hash: "other" }, 1));
  expect((await host.record()).state).toBe("running");
  await host.ok(stop(job, 1));
  expect(isAlive(escaped)).toBe(false);
  expect(await host.record()).toMatchObject({ state: "ended", stopped: true, exitCode: 137 });
  await eventually(() => expect(host.processes()).toEqual([]));
});

test("a stopped job may finish its checkpoint after its shell has died", async () => {
  const host = await localHost();
  const inner = `trap "sleep 0.3; echo saved >saved; exit" TERM; echo up >up; sleep 600 & wait`;
  const job = await host.launch({ command: `sh -c '${inner}'; :` });
  await host.read("up");
  await host.ok(stop(job, 1));
  expect(host.has("saved")).toBe(true);
});

test("leftovers are gone before the record says ended", async () => {
  const host = await localHost();
  await host.launch({ command: `${ESCAPE}; exit 3` });
  expect((await host.ended()).exitCode).toBe(3);
  expect(isAlive(await host.read("escaped"))).toBe(false);
});

test("the first process to fail ends the others and gives its exit code", async () => {
  const host = await localHost();
  const command = "echo I am $N; case $N in a) ;; b) sleep 0.3; exit 9 ;; c) sleep 600 ;; esac";
  await host.launch({ command, processes: [{ N: "a" }, { N: "b" }, { N: "c" }] });
  expect(await host.ended()).toMatchObject({ exitCode: 9, stopped: false });
  expect(await host.log()).toContain("[lab/train/0 #1] I am b\n");
});

test("a job that signals its own process group still has its exit recorded", async () => {
  const host = await localHost();
  await host.launch({ command: "kill -KILL 0" });
  expect((await host.ended()).exitCode).toBe(137);
});

test("a job that a shutdown ends has not finished, even if it saves and exits 0", async () => {
  const host = await localHost();
  await host.launch({ command: "trap 'exit 0' TERM; echo up >up; while :; do sleep 0.05; done" });
  await host.read("up");
  await eventually(() => expect(host.google.longPolls()).toBe(2));
  process.kill((await host.record()).pid as number, "SIGTERM");
  expect(await host.ended()).toMatchObject({ exitCode: 143, stopped: false });
});

test("a job whose supervisor died is lost, and stop clears it away", async () => {
  const host = await localHost();
  const job = await host.launch({ command: "echo $$ >pid; sleep 600" });
  const pid = await host.read("pid");
  process.kill((await host.record()).pid as number, "SIGKILL");
  await eventually(async () => expect((await host.record()).state).toBe("lost"));
  await host.ok(stop(job, 1));
  expect(isAlive(pid)).toBe(false);
  expect(await host.record()).toMatchObject({ state: "ended", exitCode: null, stopped: false });
  expect(host.processes()).toEqual([]);
});

test("a lost job's process that has no environment is told once, and killed by a later stop if need be", async () => {
  const host = await localHost();
  const stubborn = `trap "echo TERM >>signals" TERM; echo $$ >pid; while [ -e pid ]; do sleep 0.05; done`;
  const job = await host.launch({ command: `env -i sh -c '${stubborn}'; :`, stopGraceMs: 600_000 });
  const pid = await host.read("pid");
  process.kill((await host.record()).pid as number, "SIGKILL");
  await eventually(async () => expect((await host.record()).state).toBe("lost"));

  const first = host.open(stop(job, 1));
  await host.read("signals");
  first.child.kill("SIGKILL");
  expect([isAlive(pid), await host.read("signals")]).toEqual([true, "TERM\n"]);
  await host.ok(host.initCall([{ ...job, stopGraceMs: 1 }]));
  await host.ok(stop(job, 1));
  expect(isAlive(pid)).toBe(false);
});

test("a job whose container cannot be removed keeps its exit code, and ends only once that is gone", async () => {
  const host = await localHost();
  host.editRunner("stuck_ms=$((2 * 60 * 1000))", "stuck_ms=100");
  const docker = "#!/bin/sh\ncase $1 in run) touch ~/down ;; ps) [ ! -e ~/down ] ;; esac\n";
  writeFileSync(join(host.home, "bin/docker"), docker, { mode: 0o755 });
  const job = await host.launch({ image: "box" });
  await eventually(async () => expect(await host.record()).toMatchObject({ state: "lost", exitCode: 0 }));
  expect((await host.run(start(job, 2))).stderr).toContain("cannot remove the containers");
  rmSync(join(host.home, "down"));
  await host.ok(stop(job, 1));
  expect(await host.record()).toMatchObject({ state: "ended", attempt: 1, exitCode: 0, stopped: false });
});

test.each([{ bootId: "an-earlier-boot" }, { pidStart: 1 }])("a live pid proves nothing with %o", async (change) => {
  const host = await localHost();
  await host.launch({ command: "sleep 600" });
  const path = join(host.home, RECORD);
  writeFileSync(path, `${JSON.stringify({ ...JSON.parse(readFileSync(path, "utf8")), ...change })}\n`);
  expect((await host.record()).state).toBe("lost");
});

test("a new runner leaves a job running and can retire it, after which a late start does nothing", async () => {
  const host = await localHost();
  const job = await host.launch({ command: "echo $$ >pid; sleep 600" });
  const pid = await host.read("pid");
  const install = installRunner();
  host.editRunner("chores_seconds=10", "chores_seconds=9");
  expect((await host.run({ ...install, stdin: install.stdin.slice(0, 999) })).code).toBe(1);
  await host.ok(install);
  expect((await host.record()).state).toBe("running");
  await host.ok(retire(job.replica));
  expect(isAlive(pid)).toBe(false);
  expect((await host.run(start(job, 2))).code).toBe(3);
  expect((await host.report()).jobs).toEqual([]);
  await host.ok(retire("no/such/0"));
});

test("a job has its own time to get ready, and every limit around that wait grows with it", async () => {
  const host = await localHost();
  const job = await host.launch({ command: "sleep 600", ready: "false", readyMs: 1000 });
  expect((await host.run(start(job, 1, { ...patiently, readyMs: 1000 }))).stderr).toContain(
    "not ready after 1 seconds",
  );

  expect(start(job, 1, { ...patiently, readyMs: 7_200_000 }).command).toContain("timeout -k 10 9000 ");
  expect(await host.record()).toMatchObject({ state: "running", attempt: 1 });
});

test("work waits until the job is ready, and fails early if it dies", async () => {
  const host = await localHost();
  const job = spec({ command: "sleep 0.3; touch $FLAG; sleep 600", ready: "test -e $FLAG", env: { FLAG: "flag" } });
  const dying = spec({ replica: "lab/dying/0", command: "echo no data; exit 4", ready: "false" });
  await host.ok(host.initCall([job, dying]));
  await host.ok(start(job, 1, patiently));
  expect(host.has("flag")).toBe(true);
  const failed = await host.run(start(dying, 1, patiently));
  expect(failed).toMatchObject({ code: 1, stdout: "", stderr: expect.stringMatching(/no data.*exit code 4/s) });
  await host.ok(idle());
});

test("each attempt starts without a heartbeat", async () => {
  const host = await localHost();
  const job = await host.launch({ command: '[ $FLEET_ATTEMPT = 2 ] || touch -d @1700000000.5 "$FLEET_HEARTBEAT"' });
  expect((await host.ended()).heartbeatAt).toBe(1_700_000_000_500);
  await host.ok(start(job, 2));
  expect((await host.ended()).heartbeatAt).toBeNull();
});

test("every watcher hears of a change without waiting for its interval", async () => {
  const host = await localHost();
  const watchers = [host.open(watch(3600)), host.open(watch(3600))];
  await eventually(() => expect(watchers.map(({ output }) => output.stdout)).not.toContain(""));
  await host.launch({ command: "exit 5" });
  for (const { output } of watchers) {
    const latest = () => parseReport(output.stdout.trim().split("\n").at(-1) ?? "") as HostReport;
    await eventually(() => expect(latest().jobs).toMatchObject([{ exitCode: 5 }]));
  }
});

test("a watcher leaves with its connection, and a wiped host is bare", async () => {
  const host = await localHost();
  const [dropped, kept] = [host.open(watch(0.1)), host.open(watch(0.1))];
  await eventually(() => expect([dropped.output.stdout, kept.output.stdout]).not.toContain(""));
  dropped.child.stdout?.destroy();
  await dropped.done;
  expect(host.has(`.tpu-fleet/watchers/${dropped.child.pid}`)).toBe(false);
  rmSync(join(host.home, ".tpu-fleet"), { recursive: true, maxRetries: 3 });
  expect(await kept.done).toMatchObject({ code: 0, stdout: expect.stringMatching(/bare\n$/) });
  expect(parseReport(`Welcome!${await host.ok(report())}`)).toBe("bare");
  expect(parseReport("Welcome!")).toBeUndefined();
  await host.ok(retire("lab/train/0"));
});

test.each([".tpu-fleet", ".tpu-fleet/jobs", RECORD])(
  "a job whose %s is deleted saves and ends before another copy is set up",
  async (path) => {
    const host = await localHost();
    host.editRunner("chores_seconds=10", "chores_seconds=1");
    const command = "trap 'sleep 1; echo saved >>story; exit' TERM; echo began >>story; sleep 600 & wait";
    const job = await host.launch({ command });
    await host.read("story");
    rmSync(join(host.home, path), { recursive: true, maxRetries: 3 });
    await host.ok(installRunner());
    await host.launch({ ...job, setup: "echo set up >>story" });
    await eventually(async () => expect(await host.read("story")).toBe("began\nsaved\nset up\nbegan\n"));
    expect(await host.record()).toMatchObject({ state: "running", stopped: false });
  },
);

test("a host whose runner is deleted confirms a stop only once its job has ended", async () => {
  const host = await localHost();
  host.editRunner("chores_seconds=10", "chores_seconds=1");
  const job = await host.launch({ command: "echo $$ >pid; sleep 600" });
  const pid = await host.read("pid");
  rmSync(join(host.home, ".tpu-fleet"), { recursive: true, maxRetries: 3 });
  await host.ok(retire(job.replica));
  expect(isAlive(pid)).toBe(false);
});

test("a job whose folder is deleted is set up again, and not started without its code", async () => {
  const host = await localHost();
  const job = await host.launch({ workdir: snapshot(host.google, { "run.sh": "exit 5" }), command: "sh run.sh" });
  await host.ended();
  rmSync(join(host.home, ".tpu-fleet/work"), { recursive: true });
  expect((await host.run(start(job, 2))).code).toBe(3);
  expect((await host.report()).jobs).toEqual([]);
  await host.ok(host.initCall([job]));
  expect(await host.record()).toMatchObject({ state: "staged", earlier: 1 });
  await host.ok(start(job, 2));
  expect(await host.ended()).toMatchObject({ attempt: 2, exitCode: 5 });
});

test("what runs beside a job has the job's folder and programs, whatever ~/.bashrc does", async () => {
  const host = await localHost();
  writeFileSync(join(host.home, ".bashrc"), "echo hello; cd /; PATH=/conda/bin:$PATH");
  const overSsh = drive(host.home, (command) =>
    spawn("bash", ["-c", command], { cwd: host.home, env: { ...host.env, SSH_CLIENT: "127.0.0.1 1 22" } }),
  );
  const where = 'echo "$PWD $(cut -d : -f 1 <<<$PATH)"';
  const job = spec({ command: "sleep 600", onError: where, ready: `${where} >~/ready` });
  await overSsh.ok(host.initCall([job]));
  await overSsh.ok(start(job, 1, patiently));
  const expected = `${host.home} ${host.home}/.venv/bin`;
  const inJob = await overSsh.exec({ command: `bash -c '${where}'`, env: {}, inJob: true }).done;
  expect([await host.read("ready"), inJob.stdout]).toEqual([`${expected}\n`, `hello\n${expected}\n`]);
  expect(parseEvidence(await overSsh.ok(evidence(job.replica))).onError).toBe(expected);
});
