// Which process on this machine is watching a stack. A claim is an empty file, named for its turn and its process.
import { existsSync, readdirSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import type { FolderStore } from "../../cloud/storage/folder.ts";
import { birthOf, mayBeAlive } from "../../stack/processes.ts";
import { endOrphanedRuns } from "../../stack/run-folder.ts";

/** Oldest first. */
function claimsIn({ location }: FolderStore): { pid: number; isLive: boolean; file: string }[] {
  const folder = join(location, "watchers");
  const names = existsSync(folder) ? readdirSync(folder) : [];
  return names
    .sort((a, b) => Number.parseInt(a, 10) - Number.parseInt(b, 10))
    .map((name) => {
      const [, id, birth] = name.split(".");
      const pid = Number(id);
      return { pid, isLive: pid > 0 && mayBeAlive(pid, birth), file: join(folder, name) };
    });
}

/** The process id of the watchdog, if one runs. */
export function watcherOf(home: FolderStore): number | undefined {
  return claimsIn(home).find(({ isLive }) => isLive)?.pid;
}

/** The earliest live claim wins, so that two starts at once cannot both lose. Returns how to let go. */
export function claimWatch(home: FolderStore): (() => void) | undefined {
  if (watcherOf(home)) return undefined;
  endOrphanedRuns(home.location);
  let ours: string;
  try {
    // This clock is the same for every process, and never steps.
    ours = home.prepare(`watchers/${process.hrtime.bigint()}.${process.pid}.${birthOf(process.pid)}`);
    writeFileSync(ours, "");
  } catch {
    // A full disk, which the loop reports. The stack's lock keeps two watchdogs apart, as it does on two machines.
    return () => {};
  }
  const release = (): void => rmSync(ours, { force: true });
  if (watcherOf(home) !== process.pid) return void release();
  for (const { file, isLive } of claimsIn(home)) if (!isLive) rmSync(file, { force: true });
  return release;
}
