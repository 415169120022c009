// biome-ignore-all lint/suspicious/noTemplateCurlyInString: these are the shell's.
// What a job's exit is taken to mean, however its command is written.
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { needs } from "../support/programs.ts";
import { localHost, spec } from "./local-host.ts";

const RAISE = "python3 -c 'raise ValueError(1)'";
const TRAIN = "python3 -c 'import time; time.sleep(600)'";
const TAKE_CHIPS = `python3 -c 'import os, time; f = open(os.environ["TMPDIR"] + "/libtpu_lockfile", "w"); time.sleep(600)'`;

async function outcomeOf(command: string, { briefSeconds = 10, ...fields } = {}) {
  const host = await localHost();
  host.editRunner("tpu_fleet_brief_seconds=10", `tpu_fleet_brief_seconds=${briefSeconds}`);
  await host.launch({ command, ...fields });
  return { host, ...(await host.ended()), log: await host.log() };
}

test.each([
  [`${RAISE} 2>&1 | tee train.log`, 1, "line 1 failed with exit code 1: python3"],
  ["echo one\n\nsh -c 'exit 3'\ntouch went-on", 3, "line 3 failed with exit code 3: sh -c 'exit 3'"],
  [`train() {\n  ${RAISE}\n  touch went-on\n}\ntrain`, 1, "failed with exit code 1"],
  ["set -x\n(exit 4)\ntouch went-on", 4, "line 2 failed with exit code 4"],
  [`cd . && ${RAISE} && echo evaluating\ntouch went-on`, 1, "line 1 failed with exit code 1"],
  [`${RAISE} &&\n  echo evaluating\ntouch went-on`, 1, "line 1 failed with exit code 1"],
  [`${RAISE} && echo evaluating; touch went-on`, 1, "line 1 failed with exit code 1"],
  ["for i in 0 5 0; do sh -c 'exit $0' $i & done\nsleep 0.2\nwait\ntouch went-on", 5, "line 1 failed with exit code 5"],
  ["start() { sh -c 'sleep 0.2; exit 6' & true & }\nstart\nwait\ntouch went-on", 6, "failed with exit code 6"],
  [`nohup ${RAISE} >log 2>&1 &`, 1, "line 1 failed with exit code 1"],
  ["no-such-trainer &\necho started", 127, "a program was not found"],
  [`${RAISE} 2>&1 | cat | tee log &\nsleep 0.5\nwait\ntouch went-on`, 1, "line 1 failed with exit code 1"],
  [`${RAISE} 2>&1 | tee log &\nsleep 0.5\nwait $!\ntouch went-on`, 1, "line 3 failed with exit code 1"],
  ["no-such-trainer &\nsleep 0.2\nwait\ntouch went-on", 127, "a program was not found"],
  [`${RAISE} ckpt=null && echo evaluating\ntouch went-on`, 1, "line 1 failed with exit code 1"],
  ["yes | head -1", 141, "add || true"],
])("%j is a crash", async (command, exitCode, cause) => {
  const { host, log, ...record } = await outcomeOf(command);
  expect(record, log).toMatchObject({ exitCode, detached: null, cause: expect.stringContaining(cause) });
  expect(host.has("went-on")).toBe(false);
  expect(log).not.toMatch(/tpu_fleet_/);
});

test.each([
  "false || true",
  'echo "status at now: ok"',
  "set +e\nfalse\ntrue && false && true\ntrue",
  "[ -f absent ] && source absent\ngrep -q x /dev/null && echo found\ncommand -v absent && absent\ntrue",
  "if false && true; then false; fi\nwhile false && true; do :; done\n! true\ntrue",
  "false && true \\\n  || echo allowed",
  "sh -c 'exit 2' && true\nstatus=$?\ntest $status = 2",
  "mkdir sub && cd $_\n[[ abc =~ a(b)c ]]\n[[ $PWD/${BASH_REMATCH[1]} == ~/sub/b ]]",
  "set -u\nexec > >(tee out) 2>&1\nsleep 0.1 & sleep 0.1 | cat &\nwait\necho done",
  "echo | cat | tee log &\nsleep 0.3\nwait",
  "sleep 0.2 | cat | cat &\nwait",
  "echo | cat &\nwait $!\necho | cat &\nsleep 0.2\njobs\nwait",
  "sleep 600 &\nkill $!\nwait",
  "sh -c 'exit 1' &\nwait $! || true\nwait",
  "pkill -f [n]o-such-trainer.py || true # no-such-trainer.py",
  "python3 -c 'import multiprocessing as m; m.get_context(\"spawn\").Lock()'",
  'test $(ulimit -Sn) -gt 1024 && touch "$TPU_LOG_DIR/log"',
])("%j has finished", async (command) => {
  const { exitCode, log } = await outcomeOf(command);
  expect(exitCode, log).toBe(0);
});

test.each([
  `nohup ${TRAIN} >log 2>&1 &`,
  `${TRAIN} 2>&1 | tee log &\ndisown\necho started\nexit 0`,
  `setsid -f ${TRAIN}`,
  `bash -c "(${TRAIN} &)"; sleep 1`,
  `setsid -f ${TRAIN} --report wandb-core`,
])("%j fails for good, and says why", async (command) => {
  const { host, log, ...record } = await outcomeOf(command);
  expect(record, log).toMatchObject({ exitCode: 78, detached: true, cause: expect.stringContaining("foreground") });
  await expect.poll(host.processes).toEqual([]);
});

describe.runIf(needs("tmux"))("with a tmux server that was there before", () => {
  const tmux = "tmux -S ~/tmux";
  const setup = `${tmux} new -d -s old sh`;

  test.each([`${tmux} send-keys 'sleep 600' Enter`, `env ${tmux} new -d 'sleep 600'`])(
    "%j fails for good",
    async (command) => {
      const { log, ...record } = await outcomeOf(command, { setup });
      expect(record, log).toMatchObject({ exitCode: 78, detached: true, cause: expect.stringContaining("sleep 600") });
    },
  );

  test("a command that hands it nothing has finished", async () => {
    expect(await outcomeOf(`${tmux} has -t old # tmux new`, { setup })).toMatchObject({ exitCode: 0 });
  });
});

test("what a long run leaves behind is its work only if that takes the chips", async () => {
  const long = { briefSeconds: 0 };
  const [board, trainer] = await Promise.all([
    outcomeOf("sh -c 'exit 1' &\npython3 -c 'import time; time.sleep(600)' &\nsleep 7", long),
    outcomeOf(`nohup sh -c 'sleep 1; exec "$@"' sh ${TAKE_CHIPS} &`, long),
  ]);
  expect(board).toMatchObject({ exitCode: 0 });
  expect(trainer).toMatchObject({ exitCode: 78, detached: true, cause: expect.stringContaining("libtpu_lockfile") });
});

test("a setup fails at its first failing line, and may leave a daemon", async () => {
  const host = await localHost();
  const failed = await host.run(host.initCall([spec({ setup: "true\npipp install jax\ntouch went-on" })]));
  expect(failed).toMatchObject({
    code: 1,
    stderr: expect.stringMatching(/line 2 failed .* pipp install jax; a program/),
  });
  expect(host.has("went-on")).toBe(false);
  await host.ok(host.initCall([spec({ setup: "nohup sleep 600 >/dev/null 2>&1 &" })]));
});

test("a program that only ~/.bashrc puts on PATH is explained", async () => {
  const host = await localHost();
  writeFileSync(join(host.home, ".bashrc"), "case $- in *i*) ;; *) return ;; esac\n");
  await host.launch({ setup: "echo 'export PATH=~/conda/bin:$PATH' >>~/.bashrc", command: "source ~/.bashrc; mytool" });
  expect(await host.ended()).toMatchObject({
    exitCode: 127,
    cause: expect.stringMatching(/PATH in the role's env.*bashrc/),
  });
});

test.each(["./run", "bash run.sh", "bash outer.sh"])("%s names a script's CRLF line ends", async (command) => {
  const host = await localHost();
  for (const file of ["run", "run.sh"])
    writeFileSync(join(host.home, file), "#!/bin/bash\r\ncd /\r\n", { mode: 0o755 });
  writeFileSync(join(host.home, "outer.sh"), "./run\n");
  await host.launch({ command });
  expect((await host.ended()).cause).toMatch(/run(\.sh)? has Windows line ends/);
});

test("a process that ends before the others on its host is reported at once", async () => {
  const host = await localHost();
  await host.launch({ command: "sleep $N", processes: [{ N: "0" }, { N: "600" }] });
  await expect
    .poll(host.record, { timeout: 60_000 })
    .toMatchObject({ state: "running", firstEndedAt: expect.any(Number) });
});
