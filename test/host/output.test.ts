import { readdirSync, readFileSync, rmSync, statSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { evidence, logs, parseEvidence } from "../../host/protocol.ts";
import { eventually, localHost, spec, start } from "./local-host.ts";

test("200 MB on one line leaves bounded logs and evidence", async () => {
  const host = await localHost();
  const job = await host.launch({ command: "head -c 200M /dev/zero; echo; echo last words", onError: "seq 999999" });
  expect((await host.ended()).exitCode).toBe(0);
  const folder = join(host.home, ".tpu-fleet/logs/lab.train.0");
  const kept = readdirSync(folder).reduce((sum, name) => sum + statSync(join(folder, name)).size, 0);
  expect(kept).toBeLessThan(33 * 2 ** 20);
  const printed = await host.ok(evidence(job.replica));
  expect(printed.length).toBeLessThan(34_000);
  expect(parseEvidence(printed)).toEqual({
    onError: expect.stringMatching(/999999$/),
    log: expect.stringContaining("last words"),
  });
  expect(await host.ok(logs({ lines: 2, follow: false }))).toMatch(/^last words\n.*exit code 0\n$/);
});

test("evidence is of the latest attempt and hides secrets, while logs keep every attempt", async () => {
  const host = await localHost();
  const fields = { command: "echo try $FLEET_ATTEMPT $KEY; exit 1", onError: "echo $KEY $FLEET_ATTEMPT; sleep 600 &" };
  const job = await host.launch({ ...fields, env: { KEY: "hunter2" }, secrets: ["hunter2"] });
  await host.ended();
  await host.ok(start(job, 2));
  await host.ended();
  const found = parseEvidence(`Welcome${await host.ok(evidence(job.replica))}`);
  expect(found).toEqual({ onError: "[secret] 2", log: expect.stringMatching(/^try 2 \[secret]\n/) });
  expect(await host.log()).toMatch(/try 1.*try 2/s);
  await eventually(() => expect(host.processes()).toEqual([]));
});

test("one attempt is followed from its first line to its end, and no other", async () => {
  const host = await localHost();
  const follow = async (lines = 1) => {
    const { attempt, startedAt } = await host.record();
    return host.ok(logs({ replica: "lab/train/0", lines, follow: true, only: { attempt, startedAt } }));
  };
  await host.launch({ command: "echo old; sleep 1" });
  await host.ended();
  const edited = spec({ hash: "h2", setup: "echo set up", command: "echo new; sleep 1; printf last" });
  await host.ok(host.initCall([edited]));
  await host.ok(start(edited, 2));
  const whole = /^\[.*attempt 2\nnew\nlast\n\[.*exit code 0\n$/;
  expect(await follow()).toMatch(whole);
  expect([await follow(), await follow(0)]).toEqual([expect.stringMatching(whole), ""]);
});

test("a command that is killed leaves its exit code, and none of the runner's source", async () => {
  const host = await localHost();
  const command = "echo dying >&2; kill -KILL $$";
  const job = await host.launch({ command, onError: command });
  expect((await host.ended()).exitCode).toBe(137);
  expect(await host.log()).toMatch(/^.* attempt 1\ndying\n.* ended with exit code 137\n$/);
  expect(parseEvidence(await host.ok(evidence(job.replica))).onError).toBe("dying");
  expect(await host.exec({ command, env: {} }).done).toMatchObject({ code: 137, stderr: "dying\n" });
  const { stderr } = await host.run(host.initCall([spec({ hash: "h2", command, setup: command })]));
  expect(stderr).toMatch(/^dying\n.* exit code 137\n$/);
});

test("following picks up a later job, an unfinished line and a rotation, and ends with its reader", async () => {
  const host = await localHost();
  const follower = host.open(logs({ lines: 10, follow: true }));
  const shows = (text: string) => eventually(() => expect(follower.output.stdout.includes(text)).toBe(true));
  await host.launch({ command: "printf early; until [ -e go ]; do sleep 0.05; done; seq 2500000; sleep 600" });
  await shows("early");
  writeFileSync(join(host.home, "go"), "");
  await shows("\n2500000\n");
  expect(host.has(".tpu-fleet/logs/lab.train.0/0.log.1")).toBe(true);
  follower.child.stdout?.destroy();
  await follower.done;
});

test("a log that is deleted under its job, folder and all, goes on", async () => {
  const host = await localHost();
  await host.launch({ command: "echo before; sleep 0.2; rm -r ~/.tpu-fleet/logs; echo after" });
  await host.ended();
  expect(await host.log()).toMatch(/^after\n/);
});

test("a value that holds another is hidden whole", async () => {
  const host = await localHost();
  const env = { A_USER: "trainer", B_URL: "db://trainer:hunter2@db", C_USER: "trainer" };
  const job = await host.launch({ command: "echo $B_URL $A_USER; exit 1", env, secrets: Object.values(env) });
  await host.ended();
  expect(parseEvidence(await host.ok(evidence(job.replica))).log).toMatch(/^\[secret] \[secret]\n/);
});

test("a secret never reaches the log, though it comes in pieces or is changed, and nothing else is masked", async () => {
  const host = await localHost();
  const command = 'printf "hun"; sleep 0.2; echo "ter2 $KEY $MODEL"; printf hunt';
  const env = { KEY: "hunter2", MODEL: "gs://models/gemma-7b" };
  await host.launch({ command, env, secrets: ["hunter2"] });
  await host.ended();
  await host.launch({ hash: "h2", command: "true", env: { ...env, KEY: "changed" }, secrets: ["changed"] });
  expect(await host.log()).toContain("\n[secret] [secret] gs://models/gemma-7b\nhunt\n");
});

test("a secret is masked though it is coloured or quoted, and the rest keeps its colours", async () => {
  const host = await localHost();
  const key = String.raw`pa"ss\w0rd's`;
  const command = `echo "$KEY" | grep --color=always w0; printf '%q \\033[1mbold\\n' "$KEY"; echo "$JSON"`;
  await host.launch({ command, env: { KEY: key, JSON: JSON.stringify({ key }) }, secrets: [key] });
  await host.ended();
  expect(await host.log()).toContain('\n[secret]\n[secret] \x1b[1mbold\n{"key":"[secret]"}\n');
});

test.each([
  ["changed", { env: { KEY: "changed" }, secrets: ["changed"] }],
  ["removed", {}],
  ["another role's", { replica: "lab/other/0" }],
])("a secret that is %s stays masked when a later job finds it in a file", async (_, later) => {
  const host = await localHost();
  await host.launch({ command: 'echo "key $KEY" >~/left', env: { KEY: "hunter2" }, secrets: ["hunter2"] });
  await host.ended();
  // Release 0.2.0 kept no such list.
  expect(statSync(join(host.home, ".tpu-fleet/secrets")).mode & 0o777).toBe(0o600);
  rmSync(join(host.home, ".tpu-fleet/secrets"));
  await host.ok(host.initCall([]));
  const onError = 'cat ~/left "$TPU_LOG_DIR"/*';
  const command = 'tee "$TPU_LOG_DIR"/tpu_driver.INFO <~/left; exit 1';
  const job = await host.launch({ hash: "h2", setup: "cat ~/left", command, onError, ...later });
  await host.ended(job);
  expect((await host.log()).match(/^key .*/gm)).toEqual(["key [secret]", "key [secret]"]);
  expect(parseEvidence(await host.ok(evidence(job.replica))).onError).toBe("key [secret]\nkey [secret]");
});

test.each([
  ["one bar", "\\r\\033[32m%d/999\\033[0m"],
  ["stacked bars", "\\n\\r%d/999\\033[A"],
])("%s moves in a followed log, and floods neither that nor the evidence", async (_, frame) => {
  const host = await localHost();
  const follower = host.open(logs({ lines: 10, follow: true }));
  const bar = `until [ -e done ]; do printf '${frame}' $((++i)); sleep 0.02; done; echo $i >frames`;
  const job = await host.launch({ command: `echo the cause; ${bar}; printf '\\rlast frame\\n'; exit 1` });
  const shown = () => follower.output.stdout.match(/\d+\/999/g) ?? [];
  await eventually(() => expect(new Set(shown()).size).toBeGreaterThanOrEqual(3));
  writeFileSync(join(host.home, "done"), "");
  const { startedAt, endedAt } = await host.ended();
  const kept = readFileSync(join(host.home, ".tpu-fleet/logs/lab.train.0/0.log"), "utf8").match(/\/999/g);
  expect(Math.max(shown().length, kept.length)).toBeLessThanOrEqual((endedAt - startedAt) / 1000 + 3);
  expect(parseEvidence(await host.ok(evidence(job.replica))).log).toMatch(/^the cause\n+last frame\n/);
  follower.child.stdout?.destroy();
});
