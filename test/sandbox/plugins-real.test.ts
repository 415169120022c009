import { execFileSync } from "node:child_process";
import { mkdtempSync, readdirSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { expect, onTestFinished, test, vi } from "vitest";
import { startTestSandbox } from "../support/sandbox.ts";

test("the proxy that refuses everything is given to a real gcp plugin, and not to the shell", async () => {
  const real = mkdtempSync(join(tmpdir(), "plugins-"));
  writeFileSync(join(real, "pulumi-resource-gcp"), '#!/bin/sh\nprintf %s "$HTTPS_PROXY"', { mode: 0o755 });
  vi.stubEnv("TPU_FLEET_PLUGINS", real);
  const { sandbox, cleanUp } = await startTestSandbox();
  onTestFinished(async () => {
    vi.unstubAllEnvs();
    await cleanUp();
    rmSync(real, { recursive: true });
  });
  const plugins = join(sandbox.env.PULUMI_HOME, "plugins");
  const folder = readdirSync(plugins).find((name) => name.startsWith("resource-gcp"));
  const given = execFileSync(join(plugins, folder, "pulumi-resource-gcp"), { encoding: "utf8" });
  expect([given, sandbox.env.HTTPS_PROXY]).toEqual([`http://127.0.0.1:${sandbox.daemon.apiPort}`, undefined]);
});
