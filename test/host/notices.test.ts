import { rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { expect, test } from "vitest";
import { stop } from "../../host/protocol.ts";
import { eventually, localHost, start } from "./local-host.ts";

const MAINTENANCE = ["maintenance-event", "TERMINATE_ON_HOST_MAINTENANCE"] as const;
const TRAINER = `trap "echo TERM >>signals" TERM; echo up >up; until [ -e finish ]; do sleep 0.05; done; echo saved`;
const command = `sh -c '${TRAINER}' | tee copy; :`;

async function training(fields = {}) {
  const host = await localHost();
  const job = await host.launch({ command, stopGraceMs: 1, ...fields });
  const listening = () => eventually(() => expect(host.google.longPolls()).toBe(2));
  await host.read("up");
  await listening();
  return { host, job, listening, finish: () => writeFileSync(join(host.home, "finish"), "") };
}

test.each([["preempted", "TRUE"], MAINTENANCE])("%s signals once, and the job takes its time", async (key, value) => {
  const { host, listening, finish } = await training();
  host.google.set(key, value);
  await host.read("signals");
  host.google.set("preempted", "TRUE");
  host.google.set(...MAINTENANCE);
  await listening();
  await sleep(300);
  expect(await host.record()).toMatchObject({ state: "running", noticeAt: expect.any(Number) });
  finish();
  expect(await host.ended()).toMatchObject({ exitCode: 143, stopped: false });
  expect(await host.read("signals")).toBe("TERM\n");
  expect(await host.read("copy")).toBe("saved\n");
});

test("a change to onNotice: ignore takes effect without a restart", async () => {
  const { host, job, listening, finish } = await training();
  await host.ok(host.initCall([{ ...job, onNotice: "ignore" }]));
  host.google.set("preempted", "TRUE");
  await listening();
  finish();
  expect(await host.ended()).toMatchObject({ exitCode: 0, noticeAt: null });
  expect(host.has("signals")).toBe(false);
});

test("stop still ends a job that has had a notice, and the next attempt is not signalled for it", async () => {
  const { host, job, listening, finish } = await training();
  host.google.set(...MAINTENANCE);
  await host.read("signals");
  await host.ok(stop(job, 1));
  await eventually(() => expect(host.google.longPolls()).toBe(0));
  rmSync(join(host.home, "signals"));
  await host.ok(start(job, 2));
  await listening();
  finish();
  expect(await host.ended()).toMatchObject({ attempt: 2, exitCode: 0, noticeAt: null });
  expect(host.has("signals")).toBe(false);
});

test("a job that has carried on after a notice is told again when it is stopped", async () => {
  const { host, job } = await training({ command: TRAINER, stopGraceMs: 4000 });
  host.google.set(...MAINTENANCE);
  await host.read("signals");
  await sleep(4100);
  await host.ok(stop(job, 1));
  expect(await host.read("signals")).toBe("TERM\nTERM\n");
});

test("a spec in a later release's format does not keep a running job from its notice", async () => {
  const { host } = await training();
  writeFileSync(join(host.home, ".tpu-fleet/jobs/lab.train.0/spec"), "spec_version=2\n");
  host.google.set("preempted", "TRUE");
  expect(await host.read("signals")).toBe("TERM\n");
});

test("a job that starts on a host already preempted is signalled", async () => {
  const host = await localHost();
  host.google.set("preempted", "TRUE");
  await host.launch({ command: "sleep 600" });
  expect(await host.ended()).toMatchObject({ exitCode: 143, noticeAt: expect.any(Number) });
});

test("with no metadata server the job just runs", async () => {
  const host = await localHost();
  host.google.close();
  await host.launch({ command: "sleep 0.3; echo done" });
  expect((await host.ended()).exitCode).toBe(0);
  expect((await host.log()).replace(/^\[tpu-fleet .*\n/gm, "")).toBe("done\n");
});
