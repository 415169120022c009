// biome-ignore-all lint/suspicious/noTemplateCurlyInString: these are the shell's.
// What a job finds on its host.
import { mkdirSync, readFileSync, statSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { renewBootId } from "../../sandbox/hosts/boot-id.ts";
import { eventually, localHost, spec, start } from "./local-host.ts";

test("variables are expanded as far as the manual says, and no further", async () => {
  const host = await localHost();
  const { home } = host;
  const cases = {
    HF_HOME: ["~/hf", `${home}/hf`],
    CKPT: ["gs://b/$FLEET_RUN_ID/${FLEET_RANK}_$FLEET_ATTEMPT", "gs://b/run-7/3_1"],
    PATH: ["$HOME/venv/bin:$PATH", expect.stringMatching(`^${home}/venv/bin:.*${home}/.venv/bin:.*:/usr/bin:/bin$`)],
    PYTHONPATH: ["src:${PYTHONPATH}", "src:"],
    ESCAPED: ["\\~/a \\$HOME \\${FLEET_RANK}", "~/a $HOME ${FLEET_RANK}"],
    OTHERS: ["a ~/b $HOMEDIR $CKPT $FLEET_NONE \\$x ${HOME:-z} $(touch injected) `id` * & $$ \\n"],
    TOKEN: ["~/$HOME-secret"],
  };
  const env = Object.fromEntries(Object.entries(cases).map(([name, [typed]]) => [name, typed]));
  await host.launch({
    command: "env -0 >e; mv e env",
    env: { ...env, FLEET_RUN_ID: "run-7" },
    secrets: [env.TOKEN],
    processes: [{ FLEET_RANK: "3" }],
  });
  const seen = Object.fromEntries((await host.read("env")).split("\0").map((entry) => entry.split(/=(.*)/s, 2)));
  for (const [name, [typed, expected = typed]] of Object.entries(cases)) expect(seen[name], name).toEqual(expected);
  expect(host.has("injected")).toBe(false);
});

test("setup runs again on a new boot, and nothing starts until it has", async () => {
  const host = await localHost();
  const job = await host.launch({ setup: "echo ran >>setups", command: "true" });
  await host.ended();
  await host.ok(host.initCall([job]));
  renewBootId(join(host.home, "bin"));
  expect(await host.run(start(job, 2))).toMatchObject({ code: 3, stderr: expect.stringContaining("rebooted") });
  await host.ok(host.initCall([job]));
  await host.ok(start(job, 2));
  expect(await host.read("setups")).toBe("ran\nran\n");
});

test("a setup that fails only the second time is told to be repeatable", async () => {
  const host = await localHost();
  const jobs = [spec({ setup: "mkdir new" })];
  await host.ok(host.initCall(jobs));
  renewBootId(join(host.home, "bin"));
  expect((await host.run(host.initCall(jobs))).stderr).toContain("has to be repeatable");
  expect((await host.run(host.initCall([spec({ replica: "lab/x/0", setup: "false" })]))).stderr).not.toContain(
    "repeat",
  );
});

test("a job that is staged anew tells the last attempt that its run has had", async () => {
  const host = await localHost();
  const earlierOf = async (hash: string, run: string, next: number) => {
    const job = spec({ hash, command: "true", env: { FLEET_RUN_ID: run } });
    await host.ok(host.initCall([job]));
    const { earlier } = await host.record();
    await host.ok(start(job, next));
    expect((await host.ended()).attempt).toBe(next);
    return earlier;
  };
  const told = [await earlierOf("a", "1", 2), await earlierOf("b", "1", 9), await earlierOf("c", "2", 1)];
  expect([...told, await earlierOf("d", "1", 10)]).toEqual([0, 2, 0, 9]);
});

test("libtpu's logs are kept within their bound, the newest first", async () => {
  const host = await localHost();
  host.editRunner("most_tpu_logs_kb=$((256 * 1024))", "most_tpu_logs_kb=150");
  host.editRunner("chores_seconds=10", "chores_seconds=1");
  await host.launch({
    command: 'cd "$TPU_LOG_DIR"; for f in old new; do head -c 100k /dev/zero >$f; sleep 0.1; done; sleep 600',
  });
  const sizeOf = (name: string) => statSync(join(host.home, ".tpu-fleet/tpu-logs/lab.train.0", name)).size;
  await eventually(() => expect([sizeOf("old"), sizeOf("new")]).toEqual([0, 102_400]));
});

test("the folder's .venv comes first on PATH", async () => {
  const host = await localHost();
  mkdirSync(join(host.home, ".venv/bin"), { recursive: true });
  writeFileSync(join(host.home, ".venv/bin/python3"), "#!/bin/sh\necho venv >>used\n", { mode: 0o755 });
  await host.launch({ setup: "python3", command: "python3" });
  await host.ended();
  expect(readFileSync(join(host.home, "used"), "utf8")).toBe("venv\nvenv\n");
});
