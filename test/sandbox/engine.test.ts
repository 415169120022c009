import { mkdirSync, mkdtempSync, readdirSync, realpathSync, rmSync, symlinkSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import { afterEach, beforeEach, expect, test, vi } from "vitest";
import { UserError } from "../../fleet/errors.ts";
import { ensureEngine } from "../../sandbox/engine.ts";

let folder: string;
const at = (path: string) => join(folder, path);

function script(path: string, body = "") {
  mkdirSync(dirname(at(path)), { recursive: true });
  writeFileSync(at(path), `#!/bin/sh\nPATH=/usr/bin:/bin\n${body}\n`, { mode: 0o755 });
}

beforeEach(() => {
  folder = realpathSync(mkdtempSync(join(tmpdir(), "engine-")));
  mkdirSync(at("bin"));
  vi.stubEnv("PATH", `${at("bin")}:${at("later")}`);
  vi.spyOn(process.stderr, "write").mockReturnValue(true);
});

afterEach(() => {
  vi.unstubAllEnvs();
  vi.restoreAllMocks();
  rmSync(folder, { recursive: true });
});

test("takes the engine on PATH, behind any link to it", async () => {
  script("real/pulumi");
  symlinkSync(at("real/pulumi"), at("bin/pulumi"));
  expect(await ensureEngine(at("tools"))).toBe(at("real/pulumi"));
});

test("passes over a dangling link", async () => {
  symlinkSync(at("gone"), at("bin/pulumi"));
  script("later/pulumi");
  expect(await ensureEngine(at("tools"))).toBe(at("later/pulumi"));
});

test("callers that race get one installed engine, and a later one installs nothing", async () => {
  script("bin/micromamba", 'while [ "$1" != --prefix ]; do shift; done; mkdir -p "$2/bin"; touch "$2/bin/pulumi"');
  const engines = await Promise.all([1, 2, 3].map(() => ensureEngine(at("tools"))));
  script("bin/micromamba", "exit 1");
  engines.push(await ensureEngine(at("tools")));

  expect(new Set(engines)).toEqual(new Set([at("tools/pulumi/bin/pulumi")]));
  expect(readdirSync(at("tools"))).toEqual(["pulumi"]);
});

test("a failed install says why and leaves nothing", async () => {
  script("bin/micromamba", "echo no such package >&2; exit 1");
  const error = await ensureEngine(at("tools")).catch((thrown) => thrown);

  expect(error).toBeInstanceOf(UserError);
  expect(error.message).toMatch(/no such package\nInstall it yourself/);
  expect(readdirSync(at("tools"))).toEqual([]);
});

test("with no network, it shows the cause and no stack trace", async () => {
  // Pulumi's own installer, which is used where there is no micromamba. Its download fails before it leaves Node.
  const offline = `const fail = () => { throw new Error("getaddrinfo ENOTFOUND") };
    globalThis.fetch = require("node:https").request = require("node:net").Socket.prototype.connect = fail;`;
  writeFileSync(at("offline.cjs"), offline);
  vi.stubEnv("NODE_OPTIONS", `--require ${at("offline.cjs")}`);
  await expect(ensureEngine(at("tools"))).rejects.toThrow(/^Could not install .*ENOTFOUND\nInstall it yourself .*$/);
});
