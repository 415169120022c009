// Which process on this machine is watching a stack. A claim is an empty file, named for its time and its process.
import { existsSync, readdirSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { mayBeAlive } from "../stack/processes.ts";
import type { Journal } from "./journal.ts";

/** Oldest first. */
function claimsIn({ home }: Journal): { at: number; pid: number; file: string }[] {
  const folder = join(home, "watchers");
  return (existsSync(folder) ? readdirSync(folder).sort() : []).map((name) => {
    const [at = 0, pid = 0] = name.split(".").map(Number);
    return { at, pid, file: join(folder, name) };
  });
}

/** The process id of the watchdog, if one runs. */
export function watcherOf(journal: Journal): number | undefined {
  return claimsIn(journal).find(({ at, pid }) => pid > 0 && mayBeAlive(pid, at))?.pid;
}

/** The earliest live claim wins, so that two starts at once cannot both clear a stale one. Returns how to let go. */
export function claimWatch(journal: Journal): (() => void) | undefined {
  const ours = journal.prepare("watchers", `${Date.now()}.${process.pid}`);
  writeFileSync(ours, "");
  const release = (): void => rmSync(ours, { force: true });
  if (watcherOf(journal) !== process.pid) return void release();
  for (const { file } of claimsIn(journal)) if (file < ours) rmSync(file, { force: true });
  return release;
}
