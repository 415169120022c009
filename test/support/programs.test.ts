import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { expect, onTestFinished, test, vi } from "vitest";
import { needs } from "./programs.ts";

/** Gives what a user is told of skipped tests. */
function withGcloud(script: string, ci = "") {
  const folder = mkdtempSync(join(tmpdir(), "programs-"));
  writeFileSync(join(folder, "gcloud"), `#!/bin/sh\n${script}\n`, { mode: 0o755 });
  vi.stubEnv("PATH", `${folder}:${process.env.PATH}`).stubEnv("CI", ci);
  const told: string[] = [];
  const warn = vi.spyOn(console, "warn").mockImplementation((line) => told.push(line.replace(folder, "")));
  onTestFinished(() => {
    warn.mockRestore();
    vi.unstubAllEnvs();
    rmSync(folder, { recursive: true });
  });
  return told;
}

test("a program must be as new as a test says, and the user is told what is skipped", () => {
  const told = withGcloud("echo Google Cloud SDK 562.0.0");
  const wanted = ["gcloud", "gcloud>=562", "gcloud>=1000", "no-such-program"];
  expect(wanted.map((need) => needs(need))).toEqual([true, true, false, false]);
  expect(told).toEqual([
    "Skipping the tests that need gcloud 1000 or later (/gcloud is 562.0.0).",
    "Skipping the tests that need no-such-program.",
  ]);
});

test.each(["echo Google Cloud SDK 400.0.0", "echo python: not found >&2; exit 127"])(
  "one that is very old or broken will do for no test: %s",
  (script) => {
    withGcloud(script);
    expect(needs("gcloud")).toBe(false);
  },
);

test("CI skips nothing", () => {
  withGcloud("echo Google Cloud SDK 528.0.0", "true");
  expect(() => needs("gcloud>=562")).toThrow("CI needs gcloud 562 or later");
});
