// Slow work that a host does by itself.
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import type { JobSpec } from "../../fleet/job.ts";
import { initTask, installRunner, isDone, readyTask, watch } from "../../host/protocol.ts";
import { eventually, localHost, spec } from "./local-host.ts";

const task = (job: JobSpec, waitMs: number, isTrial = false) =>
  initTask({ host: "alpha-1", node: "42", logins: [], keep: [], jobs: [job] }, waitMs, isTrial);
const gate = "echo >> ~/runs; until [ -e ~/open ]; do sleep 0.05; done";
const long = 60_000;

async function taskHost() {
  const host = await localHost();
  return {
    ...host,
    steps: async () => (await host.report()).tasks?.map(({ step }) => step).sort(),
    openGate: () => writeFileSync(join(host.home, "open"), ""),
    runs: () => readFileSync(join(host.home, "runs"), "utf8").length,
  };
}

test("a setup goes on after its caller has left, shows its last line masked, and runs once", async () => {
  const host = await taskHost();
  const job = spec({
    command: "true",
    env: { KEY: "hunter2!" },
    secrets: ["hunter2!"],
    setup: `echo "\\"$KEY\\" \\\\"; ${gate}`,
  });
  expect(isDone(await host.ok(task(job, 1)))).toBe(false);
  await eventually(async () =>
    expect((await host.report()).tasks).toContainEqual(
      expect.objectContaining({ step: "setup", line: '"[secret]" \\' }),
    ),
  );
  expect(isDone(await host.ok(task(job, 1)))).toBe(false);

  host.openGate();
  await eventually(async () => expect(await host.steps()).toEqual([]));
  expect([isDone(await host.ok(task(job, 1))), (await host.record()).state, host.runs()]).toEqual([true, "staged", 1]);
});

test("a failure is kept for the next call, and the one after that tries again", async () => {
  const host = await taskHost();
  const job = spec({ command: "true", setup: `${gate}; echo no such package; exit 7` });
  await host.ok(task(job, 1));
  host.openGate();
  await eventually(async () => expect(await host.steps()).toEqual([]));
  expect(await host.run(task(job, 1))).toMatchObject({
    code: 1,
    stderr: expect.stringMatching(/no such package.*code 7/s),
  });
  expect(host.runs()).toBe(1);
  await host.run(task(job, long));
  expect(host.runs()).toBe(2);
});

test("another request ends a setup that hangs", async () => {
  const host = await taskHost();
  await host.ok(task(spec({ command: "true", setup: gate }), 1));
  await host.read("runs");
  expect(isDone(await host.ok(task(spec({ command: "true", hash: "h2", setup: "true" }), long)))).toBe(true);
  await eventually(() => expect(host.processes()).toEqual([]));
  expect((await host.record()).hash).toBe("h2");
});

test("after a trial the host says so, until the next init or for a while", async () => {
  const host = await taskHost();
  const job = spec({ command: "true", setup: "true" });
  await host.ok(task(job, long, true));
  await eventually(async () => expect(await host.steps()).toEqual(["tried"]));
  await host.ok(host.initCall([job]));
  await eventually(async () => expect(await host.steps()).toEqual([]));

  host.editRunner("result_ms=120000", "result_ms=200");
  await host.ok(task(job, long, true));
  await eventually(async () => expect(await host.steps()).toEqual([]));
});

test("ready is tried in the background, and a watch hears of it at once", async () => {
  const host = await taskHost();
  const job = await host.launch({ command: "sleep 600", ready: "test -e ~/open" });
  const { output } = host.open(watch(3600));
  const latest = () => output.stdout.trimEnd().split("\n").at(-1);
  await eventually(() => expect(latest()).toContain('"tasks":[]'));
  expect(isDone(await host.ok(readyTask(job, 1, 1)))).toBe(false);
  await eventually(() => expect(latest()).toContain('"step":"ready"'));
  host.openGate();
  await eventually(() => expect(latest()).toContain('"tasks":[]'));
  expect(isDone(await host.ok(readyTask(job, 1, 1)))).toBe(true);
});

test("a watch from release 0.1.0, which would report no task, is ended", async () => {
  const host = await taskHost();
  host.editRunner("list_unsaved", "old_name");
  const { output, done } = host.open(watch(3600));
  await eventually(() => expect(output.stdout).not.toBe(""));
  await host.ok(installRunner());
  await host.ok(task(spec({ command: "true", setup: "true" }), long));
  await done;
  await eventually(() => expect(host.processes()).toEqual([]));
});
