// biome-ignore-all lint/suspicious/noTemplateCurlyInString: these are the shell's.
// The strict shell by itself, under bash and under the sh of an image that has none.
import { spawnSync } from "node:child_process";
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import fc from "fast-check";
import { afterAll, describe, expect, test } from "vitest";
import { strictEnv } from "../../fleet/strict-script.ts";
import { bareSource } from "../../host/scripts.ts";
import { needs } from "../support/programs.ts";

const folder = mkdtempSync(join(tmpdir(), "fleet-shell-"));
afterAll(() => rmSync(folder, { recursive: true }));
for (const name of ["train", "test"]) writeFileSync(join(folder, name), "#!/bin/sh\nexit 3\n", { mode: 0o755 });
writeFileSync(join(folder, "strict.sh"), bareSource("strict.sh"));
writeFileSync(join(folder, "bash"), bareSource("command.sh"));
for (const [name, sh] of [
  ["dash", "dash"],
  ["busybox", "busybox sh"],
]) {
  const search = "$(command -v bash || command -pv bash) || exec sh";
  expect(readFileSync(join(folder, "bash"), "utf8")).toContain(search);
  writeFileSync(join(folder, name), bareSource("command.sh").replace(search, `$(false) || exec ${sh}`));
}

function spawn(program, args, env = {}) {
  const options = { cwd: folder, env: { PATH: "/usr/bin:/bin", ...env }, encoding: "utf8", timeout: 60_000 } as const;
  return spawnSync(program, args, options);
}

writeFileSync(join(folder, "long"), bareSource("command.sh").replace("brief_seconds=10", "brief_seconds=0"));

function run(command, shell = "bash", env = strictEnv(command)) {
  const variables = { TPU_FLEET_SHELL: join(folder, shell), TPU_FLEET_COMMAND: command, ...env };
  const { status, stdout, stderr } = spawn("sh", [shell], variables);
  return { status, said: stdout + stderr };
}

describe.runIf(needs("dash", "busybox")).each(["bash", "dash", "busybox"])("under %s", (shell) => {
  test.each([
    "./train ckpt=null && echo eval",
    "./train -q >/dev/null && echo eval",
    './train --note "if a || b; then kill x; grep y" && echo eval # until ! x',
    "./train 'héllo 😀' && echo eval",
    "./train \\\n  --steps 1 \\\n  && echo eval",
    "./train && # and then\n\n  echo eval",
    "./train <<END && echo eval\na || b && c\nEND",
    "[ -d . ] && ./train && echo eval",
    "false || ./train && echo eval",
    './train && echo eval\necho "exit: $?"',
    "x=$(./train) && echo eval",
    "command ./train && echo eval",
    "all() {\n  ./train && echo eval\n  echo went on\n}\nall",
    "all() { ./train; echo went on; }\nall && echo eval",
    "{ ./train; echo went on; } && echo eval",
    "(./train && echo eval; echo went on)",
    "for i in 1 2; do ./train && echo eval; done",
    "if true; then ./train && echo eval; fi",
    "case a in a) ./train && echo eval;; esac",
    "grep() { ./train; }\ngrep && echo eval",
    "./train --skill wait 'a<(b' &\nwait",
    "case a in a) ./train &;; esac\nsleep 0.1\nwait",
    "./test && echo eval",
    "for i in 1 2; do ./train && break; echo again; done >/dev/null",
    "[ -d . ] && ./train &\nwait",
    "[ -d . ] && ./train && echo eval &\nwait",
    "all() { ./train; echo went on; }\ntrue &all && echo eval &\nwait",
    "./train &\nfirst=$!\ntrue &\nwait $first $!",
    "IFS=,\ntrue &\n./train &\nwait",
    "(./train & wait; echo went on)",
    "sleep 600 &\nhelper=$!\n./train &\nkill $helper\nwait",
  ])("%j is a crash", (command) => {
    const { status, said } = run(`${command}\necho went on`, shell);
    expect(status, said).toBe(3);
    expect(said).not.toMatch(/^(eval|went on)/m);
  });

  test.each([
    'echo "status at now: ok"; echo tmux new -d, systemd-run',
    "[ -f absent ] && ./train\ntest -f absent && ./train\n! true && ./train",
    "command -v absent && ./train\ngrep -q x /dev/null && ./train\necho a | grep b && ./train",
    "yes | grep -q y && echo found",
    "is_main() { [ a = b ]; }\nis_main && ./train\n{ [ a = b ] || [ a = c ]; } && ./train",
    "./train && echo eval || echo allowed",
    "works() { ./train && echo eval; }\nif works; then exit 1; fi\nworks || true",
    "./train && exit 1\nif [ $? != 3 ]; then exit 1; fi",
    "set +e\n./train && exit 1\necho allowed",
    "cat <<'END' | grep -x './train && b &'\n./train && b &\nEND",
    "sleep 600 &\nkill -9 $!\nwait",
    "true &\n(true & wait)\nwait",
    "[ a = b ] && ./train &\nwait",
    "for try in ./train true ./train; do $try && break; done",
    "for i in 1 2; do [ $i = 3 ] && break; done",
  ])("%j has finished", (command) => {
    const { status, said } = run(`${command}\necho went on`, shell);
    expect(status, said).toBe(0);
    expect(said).toMatch(/^went on/m);
  });

  test.each([
    "sh -c 'sleep 0.1; kill -9 $$' --skill &\nwait",
    "sh -c 'sleep 1; kill -9 $$' &\nsleep 600 &\nkill -9 $!\nwait",
    "sh -c 'sleep 0.1; kill -9 $$' &\nkill -0 $!\nwait",
  ])("%j is killed, and not by the script", (command) => expect(run(command, shell).status).toBe(137));

  test("work that fails at once in the background is a crash", () => {
    expect(run("./train wait kill &", shell).status).toBe(3);
  });
});

test.each([
  ["true\n./train | grep loss && echo eval\ntrue", "line 2 failed with exit code 1: ./train | grep"],
  ["cat <<END\n\nEND\n# é\n./train && echo eval\ntrue", "line 5 failed with exit code 3: ./train && echo eval\n"],
  ["true\n./train \\\n  --a \\\n  --b\ntrue", "line 2 failed with exit code 3: ./train \\\n"],
  ["true &&\n  ./train &&\n  true\ntrue", "line 2 failed with exit code 3:   ./train &&\n"],
  ["all() {\n  true\n  ./train && true\n}\nall", "line 3 failed with exit code 3"],
  ["true\n(\n  ./train\n)", "line 2 failed with exit code 3"],
  ["start() {\n  ./train &\n}\nstart\nwait", "line 2 failed with exit code 3"],
  ["eval './train &'\nwait", "a background job failed with exit code 3"],
  ["true\n[ a = b ] && true", "the last command, a test, failed with exit code 1"],
  ["./train && true\necho went on\nif then", "line 1 failed with exit code 3"],
  ["true && true\nif then", "syntax error"],
])("%j blames the right line", (command, blame) => {
  const { status, said } = run(command);
  expect(status).not.toBe(0);
  expect(said).toContain(blame);
});

test.each([
  "[[ a == b ]] && ./train\n((0)) && ./train\ntrue",
  "mkdir -p sub && cd $_ && [[ $PWD == */sub ]]",
  "each() { true && true & wait; }\nexport -f each\nbash -c each",
  "./train &\nif wait -n; then exit 1; fi",
  "./train &\nsleep 0.2\nif wait -n; then exit 1; fi",
  "sleep 600 &\nkill %1\nwait",
  "sleep 600 &\npkill -P $$ sleep\nwait",
])("%j has finished under bash", (command) => expect(run(command)).toMatchObject({ status: 0 }));

test.each([
  ["./train &\ntail --pid=$! -s 0.1 -f /dev/null", 3],
  ['./train & pid=$!\nwhile kill -0 "${pid}"; do sleep 0.1; done', 3],
  ["./train & helper=$!\ntrap 'kill $helper || true' EXIT\nwhile [ -d /proc/self/none ]; do :; done; sleep 0.2", 0],
])("a long run of %j fails if it has followed the job that failed", (command, status) => {
  expect(run(command, "long")).toMatchObject({ status });
});

test("a spec of 0.2.0, which has only the text, still runs under -e and pipefail", () => {
  expect(run("true && true\ntrue &\nwait", "bash", {}).status).toBe(0);
  expect(run("./train | cat\ntrue", "bash", {}).status).toBe(3);
  expect(run("./train &\nwait", "bash", {}).status).toBe(3);
});

describe("any script", () => {
  const words = ["null", "-q", "'a && b'", '"||"', "if", "'$?'", "kill", "é😀", "\\\n x", "'\n'", "$(: && :)", "\\&"];
  const steps = fc
    .tuple(fc.constantFrom(0, 0, 0, 0, 3), fc.constantFrom(...words), fc.constantFrom("", "", " | cat"))
    .map(([code, word, filter]) => `step ${code} ${word}${filter}`);
  const groups = ["{ @\n}", "( @\n)", "for i in 1 2; do @\ndone", "case a in a) @\n;; esac", "if :; then @\nfi"];
  const ands = [" && ", "&& ", " &&\n", " \\\n&& "];
  const joined = (separators, part) =>
    fc
      .array(fc.tuple(fc.constantFrom(...separators), part), { minLength: 1, maxLength: 3 })
      .map((parts) => parts.flat().slice(1).join(""));

  function scripts(leaves, operators, shapes, depth = 2) {
    const nested = () =>
      fc
        .tuple(fc.constantFrom(...shapes), scripts(leaves, operators, shapes, depth - 1))
        .map(([shape, body]) => shape.replace("@", () => body));
    const command = depth === 0 ? leaves : fc.oneof({ weight: 4, arbitrary: leaves }, nested());
    return joined(["\n", "; ", " # a && b\n"], joined(operators, command));
  }
  const define = 'step() { echo "step $*"; return "$1"; }\n';

  test("does just what bash does with it, once -e is off", () => {
    const bash = (text) => {
      const { status, stdout, stderr } = spawn("bash", ["--norc", "-o", "pipefail", "-c", text]);
      return { status, stdout, stderr };
    };
    const tests = fc.constantFrom("[ a = a ]", "[ a = b ]", "! step 0", "step 0 | grep -c x", "step 3 | grep step");
    const any = scripts(fc.oneof(steps, tests), [...ands, " || "], [...groups, "if @\nthen :; fi"]);
    const isUnchanged = (body) => {
      const text = define + body;
      const { TPU_FLEET_SCRIPT: strict = text } = strictEnv(text);
      expect(strict.split("\n").length).toBe(text.split("\n").length);
      expect(bash(strict)).toEqual({ ...bash(text), stderr: "" });
    };
    fc.assert(fc.property(any, isUnchanged), { numRuns: 40 });
  });

  test("ends at its first failure, unless it tests for that or answers for it", () => {
    const endsThere = (body) => {
      const { status, said } = run(`${define}${body}\nstep 0 last`);
      const codes = [...said.matchAll(/^step (\d)/gm)].map(([, code]) => code).join("");
      expect(`${codes} ${status}`).toMatch(body.includes("step 3") ? /^0*3 3$/ : /^0+ 0$/);
    };
    fc.assert(fc.property(scripts(steps, ands, groups), endsThere), { numRuns: 40 });
  });
});
