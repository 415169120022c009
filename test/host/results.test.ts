import { appendFileSync, existsSync, mkdirSync, readFileSync, utimesSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { hostAndStore, localHost, spec, start } from "./local-host.ts";

test("a log that is copied as it grows and rotates comes home whole, each line once", async () => {
  const { host, save, log } = await hostAndStore();
  host.editRunner("log_bytes=$((16 * 1024 * 1024))", "log_bytes=20000");
  host.editRunner("piece_bytes=$((1024 * 1024))", "piece_bytes=8192");
  const step = (i) => `seq ${i}0001 ${i}2500; echo >said${i}; until [ -e go${i} ]; do sleep 0.05; done`;
  await host.launch({ command: [1, 2, 3].map(step).join("\n") });
  for (const i of [1, 2, 3]) {
    await host.read(`said${i}`);
    await save(false);
    await host.ok({ command: `touch go${i}`, stdin: "" });
  }
  await host.ended();
  await save(true);
  const numbers = (await log()).split("\n").filter((line) => /^\d+$/.test(line));
  expect(numbers).toEqual([1, 2, 3].flatMap((i) => Array.from({ length: 2500 }, (_, n) => `${i * 10_000 + n + 1}`)));
  expect((await host.report()).unsaved).toEqual([]);
});

test("an old job's log is due once it has grown much, waited long or ended, and never while it is idle", async () => {
  const { host, save } = await hostAndStore();
  await host.launch({ command: "echo begun | tee said; until [ -e go ]; do sleep 0.05; done" });
  await host.read("said");
  const [record, logs] = ["jobs/lab.train.0/record", "logs/lab.train.0"].map((path) =>
    join(host.home, ".tpu-fleet", path),
  );
  const minutesAgo = (minutes) => new Date(Date.now() - minutes * 60_000);
  const isDue = async ({ age, sent, gained }) => {
    await save(false);
    writeFileSync(record, readFileSync(record, "utf8").replace(/(?<="startedAt":)\d+/, `${+minutesAgo(age)}`));
    utimesSync(join(logs, "sent"), minutesAgo(sent), minutesAgo(sent));
    utimesSync(join(logs, "0.log"), minutesAgo(sent + 1), minutesAgo(sent + 1));
    if (gained) appendFileSync(join(logs, "0.log"), "x".repeat(gained));
    return (await host.report()).unsaved[0].needsCopy;
  };
  expect(await isDue({ age: 600, sent: 60, gained: 0 })).toBe(false);
  expect(await isDue({ age: 600, sent: 6, gained: 80 })).toBe(true);
  expect(await isDue({ age: 600, sent: 0.5, gained: 70_000 })).toBe(true);
  expect(await isDue({ age: 1, sent: 0.5, gained: 80 })).toBe(true);
  expect(await isDue({ age: 600, sent: 2, gained: 80 })).toBe(false);
  writeFileSync(join(host.home, "go"), "");
  await host.ended();
  expect((await host.report()).unsaved[0].needsCopy).toBe(true);
});

test("a host remembers only its last fifty points", async () => {
  const host = await localHost();
  const jobs = join(host.home, ".tpu-fleet/jobs");
  const names = ["lab.old.0", ...Array.from({ length: 60 }, (_, i) => `lab.s.${10 ** 14 + i}`)];
  for (const [i, name] of names.entries()) {
    mkdirSync(join(jobs, name), { recursive: true });
    writeFileSync(join(jobs, name, "finished"), "");
    utimesSync(join(jobs, name, "finished"), i, i);
  }
  await host.ok(host.initCall([spec({ point: "N=1" })]));
  expect(names.filter((name) => existsSync(join(jobs, name, "finished")))).toEqual([names[0], ...names.slice(11)]);
});

test("a point whose setup has failed three times is staged, and fails for good at its start", async () => {
  const host = await localHost();
  const job = spec({ point: "N=1", setup: "echo no such dataset; false", command: "touch ~/ran" });
  const codes = [];
  for (let i = 0; i < 3; i++) codes.push((await host.run(host.initCall([job]))).code);
  await host.ok(start(job, 1));
  expect([codes, host.has("ran"), (await host.report()).tasks]).toEqual([[1, 1, 0], false, []]);
  expect(await host.ended()).toMatchObject({ exitCode: 1, detached: true, cause: "its setup has failed three times" });
});
