import { execFileSync, spawnSync } from "node:child_process";
import { randomUUID } from "node:crypto";
import { existsSync, readdirSync, readFileSync, readlinkSync } from "node:fs";
import { hostname } from "node:os";
import { sortBy } from "../fleet/collections.ts";

const hasProc = existsSync("/proc/self/stat");

function readProc(pid: number | string, file: string): string {
  try {
    return readFileSync(`/proc/${pid}/${file}`, "latin1");
  } catch {
    return "";
  }
}

/** The fields of /proc/PID/stat from the state on. The name before them may hold spaces. */
function statOf(pid: number): string[] {
  const stat = readProc(pid, "stat");
  return stat.slice(stat.lastIndexOf(")") + 2).split(" ");
}

/** Tells a process from any other that had its id, by this boot's id and its start in ticks since. Empty if unknown. */
export function birthOf(pid: number): string {
  const ticks = statOf(pid)[19];
  return ticks ? `${readProc("sys/kernel/random", "boot_id").slice(0, 8)}x${ticks}` : "";
}

let bootOfMac: string | undefined;

/** The same for processes that see the same ids, and for no others. Laptops and containers often share a name. */
export function thisMachine(): string {
  if (!hasProc)
    bootOfMac ??=
      spawnSync("/usr/sbin/sysctl", ["-n", "kern.bootsessionuuid"], { encoding: "utf8" }).stdout?.trim() ||
      randomUUID();
  const space = hasProc
    ? [readProc("sys/kernel/random", "boot_id").trim(), readlinkSync("/proc/self/ns/pid")]
    : [bootOfMac];
  return [hostname(), process.getuid?.(), ...space].join(" ");
}

/** False only on proof: there is no such process, it is a zombie, or it is not the one with that `birth`. */
export function mayBeAlive(pid: number, birth?: string): boolean {
  try {
    process.kill(pid, 0);
  } catch (error) {
    if ((error as NodeJS.ErrnoException).code === "ESRCH") return false;
  }
  const now = birthOf(pid);
  return statOf(pid)[0] !== "Z" && !(birth && now && now !== birth);
}

/** The arguments of the processes that led to this one, nearest first. */
export function ancestors(): string[][] {
  const found: string[][] = [];
  for (let pid = process.ppid; pid > 0 && found.length < 20; ) {
    const [parent, ...words] = hasProc
      ? [statOf(pid)[1] ?? "", ...readProc(pid, "cmdline").split("\0")]
      : execFileSync("ps", ["-ww", "-o", "ppid=,command=", "-p", String(pid)], { encoding: "utf8" })
          .trim()
          .split(/\s+/);
    found.push(words);
    pid = Number(parent);
  }
  return found;
}

/** Pulumi's plugins have process groups of their own and outlive a killed engine, but they inherit its environment. */
export function endProcessesWith(variable: string, value: string): void {
  const mark = `${variable}=${value}`;
  const pids = hasProc
    ? readdirSync("/proc").filter(
        (pid) => /^\d+$/.test(pid) && readProc(pid, "environ").includes(Buffer.from(`${mark}\0`).toString("latin1")),
      )
    : execFileSync("ps", ["axeww", "-o", "pid=,command="], { encoding: "utf8", maxBuffer: 1 << 28 })
        .split("\n")
        .filter((line) => line.includes(mark));
  const ids = pids.map((pid) => Number.parseInt(pid, 10));
  // This process may be one of them, and then goes last.
  for (const pid of sortBy(ids, (id) => [Number(id === process.pid)])) {
    try {
      process.kill(pid, "SIGKILL");
    } catch {
      // It ended by itself in the meantime.
    }
  }
}
