import { spawnSync } from "node:child_process";
import { expect, test } from "vitest";
import { init } from "../../host/protocol.ts";
import { runnerScript } from "../../host/scripts.ts";
import { needs } from "../support/programs.ts";
import { retire, spec } from "./local-host.ts";

test.runIf(needs("shellcheck"))("the joined runner has no unset or unused variable", () => {
  const { status, stdout } = spawnSync("shellcheck", ["--norc", "-S", "warning", "-"], { input: runnerScript() });
  expect(status, String(stdout)).toBe(0);
});

test("text that a host could not take safely is refused before it is sent", () => {
  const withEnv = (env: Record<string, string>) => () =>
    init({ host: "a", node: "1", generation: 1, logins: [], keep: [], jobs: [spec({ env })] });
  expect(withEnv({ A: "nul\0" })).toThrow("NUL");
  expect(withEnv({ "A$(id)": "x" })).toThrow("variable");
  expect(() => retire("a/../b")).toThrow("plain name");
});
