import { spawn } from "node:child_process";
import { mkdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import type { Host } from "./host.ts";

/** A host has no root folder of its own, so the script is given the host's key in place of this machine's. */
export function runStartupScript(host: Host): void {
  const script = host.node.spec.fields.metadata?.["startup-script"];
  if (!script || !host.internalIp) return;
  const folder = join(host.home, "../ssh");
  mkdirSync(folder, { recursive: true });
  writeFileSync(join(folder, "ssh_host_ed25519_key.pub"), `${host.key.public} root@${host.instanceName}\n`);
  // In a session of its own, since all in its session count as the host's.
  const options = { cwd: folder, env: host.login("root"), stdio: "ignore", detached: true } as const;
  spawn("bash", ["-c", script.replaceAll("/etc/ssh/", "./")], options).on("error", console.error);
}
