// The runner on a real host, driven through OpenSSH's client.
import { execFileSync, spawn } from "node:child_process";
import { existsSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import type { RealHost } from "../support/real-host.ts";
import { drive } from "./local-host.ts";

/** With `isKept`, every call shares one connection, as the watchdog's do. */
export async function logIn(machine: RealHost, { isKept = false } = {}) {
  const [key, known, shared] = ["key", "known", "shared"].map((name) => join(machine.scratch, name));
  if (!existsSync(key)) execFileSync("ssh-keygen", ["-q", "-t", "ed25519", "-N", "", "-f", key]);
  machine.authorize(readFileSync(`${key}.pub`, "utf8"));
  writeFileSync(known, `* ${machine.hostKey()}\n`);
  const ssh = ["-F", "none", "-i", key, "-p", String(await machine.listen()), "-o", `UserKnownHostsFile=${known}`];
  if (isKept) ssh.push("-o", "ControlMaster=auto", "-o", "ControlPersist=120", "-S", shared);
  return drive(machine.home, (command) => spawn("ssh", [...ssh, `${machine.user}@127.0.0.1`, command]));
}
