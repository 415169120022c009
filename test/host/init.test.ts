import { readFileSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { once } from "../../fleet/memo.ts";
import { eventually, isAlive, localHost, snapshot, spec, start } from "./local-host.ts";

const FOLDER = ".tpu-fleet/work/lab.train.0";

test("init leaves what is right or kept, retires the rest, and keeps their logs", async () => {
  const host = await localHost();
  const jobs = ["same", "kept", "changed", "removed"].map((name) =>
    spec({ replica: `lab/${name}/0`, command: `echo I am ${name}; echo $$ >${name}; sleep 600` }),
  );
  const [same, kept, changed, removed] = jobs;
  await host.ok(host.initCall(jobs));
  for (const job of jobs) await host.ok(start(job, 1));
  const pids = await Promise.all(["same", "kept", "changed", "removed"].map(host.read));
  const before = await host.record(same);
  await host.ok(host.initCall([same, { ...changed, hash: "h2" }], { keep: [kept.replica] }));
  expect(pids.map(isAlive)).toEqual([true, true, false, false]);
  expect(await host.record(same)).toEqual(before);
  expect(await host.record(changed)).toMatchObject({ hash: "h2", state: "staged", attempt: 0 });
  expect(await host.record(removed)).toBeUndefined();
  expect(await host.log()).not.toContain("I am removed");
  await host.ok(host.initCall([]));
  expect(await host.log()).toContain("I am removed");
});

test("a request that was cut short retires nothing", async () => {
  const host = await localHost();
  const call = host.initCall([await host.launch({ command: "sleep 600" })]);
  expect((await host.run({ ...call, stdin: call.stdin.slice(0, 60) })).code).toBe(1);
  expect((await host.record()).state).toBe("running");
});

test("a new snapshot replaces the old one's files and keeps the job's; setup runs again only for a change", async () => {
  const host = await localHost();
  const setup = "echo $STAGE >>setups";
  const first = snapshot(host.google, { "run.sh": "echo one >saved", "old/é \\ gone.py": "x" });
  await host.launch({ workdir: first, setup, command: "sh run.sh", env: { STAGE: "a" } });
  await host.ended();
  await host.launch({ hash: "h2", workdir: first, setup, command: "true", env: { STAGE: "b" } });
  const second = snapshot(host.google, { "run.sh": "echo two >>saved" });
  const latest = await host.launch({ hash: "h3", workdir: second, setup, command: "sh run.sh", env: { STAGE: "c" } });
  await host.ended();
  expect(await host.read(`${FOLDER}/saved`)).toBe("one\ntwo\n");
  expect(await host.read(`${FOLDER}/setups`)).toBe("a\nc\n");
  expect(host.has(`${FOLDER}/old`)).toBe(false);

  rmSync(join(host.home, FOLDER), { recursive: true });
  await host.ok(host.initCall([latest]));
  expect([host.has(`${FOLDER}/run.sh`), await host.read(`${FOLDER}/setups`)]).toEqual([true, "c\n"]);
});

test("with setupInputs, setup runs again only when they change, and not for adding or removing them", async () => {
  const host = await localHost();
  const snapshotOf = once((code: string) => snapshot(host.google, { "run.sh": code }));
  const stage = async (code: string, setupKey?: string) => {
    const workdir = snapshotOf(code);
    await host.ok(host.initCall([spec({ hash: code, workdir, setupKey, setup: "cat run.sh >>setups" })]));
    return host.read(`${FOLDER}/setups`);
  };
  expect([await stage("a"), await stage("a", "k1"), await stage("b", "k1")]).toEqual(["a", "a", "a"]);
  expect([await stage("c", "k2"), await stage("d", "k2"), await stage("d")]).toEqual(["ac", "ac", "ac"]);
  expect([await stage("e"), await stage("f", "k2")]).toEqual(["ace", "acef"]);
  rmSync(join(host.home, FOLDER), { recursive: true });
  expect(await stage("f", "k2")).toBe("f");
});

test("a snapshot that is missing or damaged leaves the old job running", async () => {
  const host = await localHost();
  await host.launch({ command: "sleep 600" });
  host.google.objects.set("damaged", "not an archive");
  for (const [object, message] of Object.entries({ missing: "no such object", damaged: "not a whole archive" })) {
    const result = await host.run(host.initCall([spec({ hash: "h2", workdir: { bucket: "code", object } })]));
    expect(result).toMatchObject({ code: 1, stderr: expect.stringContaining(message) });
  }
  expect(await host.record()).toMatchObject({ hash: "h1", state: "running" });
});

test("a failed setup stages nothing, and shows a short tail without secrets", async () => {
  const host = await localHost();
  const env = { TOKEN: "hunter2-*", PEM: "first line\nsecond line", FLEET_HOST: "alpha-1" };
  const setup = `seq 100000; printf '%9999s\\n' x; echo "$TOKEN on $FLEET_HOST"; echo "$PEM" | tail -1; exit 5`;
  const { code, stderr } = await host.run(host.initCall([spec({ setup, env, secrets: [env.TOKEN, env.PEM] })]));
  expect(code).toBe(1);
  expect(stderr).toMatch(/\[secret] on alpha-1\n\[secret]\n.*exit code 5/);
  expect(stderr.length).toBeLessThan(2000);
  expect((await host.report()).jobs).toEqual([]);
});

test("a setup that trips over apt's lock is run again", async () => {
  const host = await localHost();
  const setup = "test -e tried || { touch tried; echo 'E: Could not get lock /var/lib/apt/lists/lock'; exit 100; }";
  const result = await host.run(host.initCall([spec({ setup })]));
  expect(result).toMatchObject({ code: 0, stderr: expect.stringContaining("apt's lock") });
});

test("two inits at once run setup once, and a daemon that it starts blocks no later init", async () => {
  const host = await localHost();
  const call = host.initCall([spec({ setup: "echo ran >>setups; sleep 600 & sleep 0.2" })]);
  await Promise.all([host.ok(call), host.ok(call)]);
  expect(await host.read("setups")).toBe("ran\n");
});

test("an init that was killed resumes, after ending the setup that it left", async () => {
  const host = await localHost();
  const call = host.initCall([spec({ setup: "test -e go || { echo $$ >setup; sleep 600; }" })]);
  const first = host.open(call);
  const setup = await host.read("setup");
  const runner = readFileSync(`/proc/${first.child.pid}/task/${first.child.pid}/children`, "utf8");
  process.kill(Number(runner), "SIGKILL");
  await first.done;
  writeFileSync(join(host.home, "go"), "");
  await host.ok(call);
  await eventually(() => expect(isAlive(setup)).toBe(false));
  expect((await host.record()).state).toBe("staged");
});

test("a corrected init does not wait for one whose setup hangs", async () => {
  const host = await localHost();
  const hanging = host.initCall([spec({ setup: "echo $$ >pid; exec sleep 600" })]);
  const hung = host.open(hanging);
  const pid = await host.read("pid");
  const repeat = host.open(hanging);
  await eventually(() => expect(repeat.output.stderr).toContain("waiting for an earlier init"));
  await host.ok(host.initCall([spec({ hash: "h2", setup: "true" })]));
  for (const { done } of [hung, repeat])
    expect(await done).toMatchObject({ code: 0, stderr: expect.stringContaining("superseded") });
  expect([isAlive(pid), (await host.record()).hash]).toEqual([false, "h2"]);
});

test("an init that is out of date is not ended in the middle of installing a package", async () => {
  const host = await localHost();
  host.editRunner("/var/lib/dpkg/", "~/");
  const setup = "exec 9>lock; flock 9; echo 1 >began; until [ -e go ]; do sleep 0.02; done; sleep 0.3; touch installed";
  host.open(host.initCall([spec({ setup: `(${setup}); sleep 600` })]));
  await host.read("began");
  const corrected = host.open(host.initCall([spec({ hash: "h2" })]));
  await eventually(() => expect(corrected.output.stderr).toContain("ending an earlier init"));
  writeFileSync(join(host.home, "go"), "");
  expect([(await corrected.done).code, host.has("installed")]).toEqual([0, true]);
});

test("a program that setup installs for the user is found by the job and by run", async () => {
  const host = await localHost();
  const setup = "mkdir -p .local/bin; ln -s /bin/echo .local/bin/tool; tool";
  await host.launch({ setup, command: "tool ran >ran" });
  expect(await host.read("ran")).toBe("ran\n");
  for (const inJob of [true, undefined] as const)
    expect((await host.exec({ command: "tool ran", env: {}, inJob }).done).stdout).toBe("ran\n");
});
