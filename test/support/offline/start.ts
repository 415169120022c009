// Vitest's global set-up: has each test file run in a network of its own, where that can be made.
import { spawnSync } from "node:child_process";
import { existsSync, mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { hostname } from "node:os";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import type { TestProject } from "vitest/node";
import { ensureEngine } from "../../../sandbox/engine.ts";

const offlineNode = fileURLToPath(new URL("node", import.meta.url));
/** Never removed, since Vitest starts spare processes until it exits. */
const folder = fileURLToPath(new URL("../../../.tools/offline", import.meta.url));

export default async function start({ provide }: TestProject) {
  // Found or installed now, while there is still a network.
  await ensureEngine();
  mkdirSync(folder, { recursive: true });
  const sources = existsSync("/etc/nsswitch.conf") ? readFileSync("/etc/nsswitch.conf", "utf8") : "";
  writeFileSync(join(folder, "nsswitch.conf"), `hosts: files dns\n${sources.replace(/^hosts:.*/gm, "")}`);
  writeFileSync(join(folder, "hosts"), `127.0.0.1 localhost ${hostname()}\n::1 localhost ${hostname()}\n`);
  writeFileSync(join(folder, "resolv.conf"), "nameserver 127.0.0.1\nsearch .\noptions timeout:1 attempts:1\n");
  Object.assign(process.env, { OFFLINE_NODE: process.execPath, OFFLINE_FILES: folder });

  const { status, stderr, error } = spawnSync(offlineNode, ["--version"], { encoding: "utf8" });
  provide("isOffline", status === 0);
  // Vitest forks a process for each file, and has no setting for the program that it forks.
  if (status === 0) process.execPath = offlineNode;
  else {
    const lack = `a network namespace (${(stderr || error?.message)?.trim()})`;
    if (process.env.CI) throw new Error(`CI needs ${lack}`);
    console.warn(`Skipping the check that no test leaves loopback, which needs ${lack}.`);
  }
}
