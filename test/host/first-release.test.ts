// A job that release 0.1.0 started: its record names no work, its spec lists no secret, and its setup's mark no boot.
import { readFileSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { stop } from "../../host/protocol.ts";
import { eventually, localHost, spec, start } from "./local-host.ts";

const env = { KEY: "hunter2", MODEL: "gemma-7b" };
const setup = "echo ran >>setups";
const command = "echo $KEY $MODEL; false; echo RuntimeError: $KEY; sleep 600";
const today = spec({ command, setup, env, secrets: [env.KEY] });

async function oldHost() {
  const host = await localHost();
  const file = (name: string) => join(host.home, ".tpu-fleet/jobs/lab.train.0", name);
  await host.launch({ ...today, strict: false, work: undefined, secrets: [] });
  writeFileSync(file("spec"), readFileSync(file("spec"), "utf8").replace("spec_version=2", "spec_version=1"));
  writeFileSync(file("setup-done"), ` ${setup}.\n`);
  rmSync(file("setup-passed"));
  await eventually(async () => expect(await host.log()).toContain("RuntimeError: hunter2"));
  return { ...host, file };
}

test("it runs on through an init, leaks nothing into reports, and gets today's rules at its next start", async () => {
  const host = await oldHost();
  const before = await host.record();
  await host.ok(host.initCall([today]));
  expect([await host.record(), await host.read("setups")]).toEqual([before, "ran\n"]);
  expect(JSON.stringify(await host.report())).not.toContain(env.KEY);
  // Its supervisor reads the spec at a notice, and knows no other version.
  expect(readFileSync(host.file("spec"), "utf8")).toMatch(/^spec_version=1 /);

  await host.ok(stop(today, 1));
  await host.ok(start(today, 2));
  expect(await host.ended()).toMatchObject({ attempt: 2, exitCode: 1, work: today.work });
  expect(await host.log()).not.toContain(env.KEY);
});

test("what it logged is masked when its secret is changed", async () => {
  const host = await oldHost();
  await host.ok(
    host.initCall([spec({ hash: "h2", env: { KEY: "changed", MODEL: "gemma-9b" }, secrets: ["changed"] })]),
  );
  expect(await host.log()).toContain("\n[secret] gemma-7b\n");
});
