// The files of one Pulumi run. They also tell a later process of a run whose tpu-fleet has died.
import { mkdirSync, mkdtempSync, readdirSync, rmSync, statSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { messageOf, UserError } from "../fleet/errors.ts";
import { briefVariable } from "./brief.ts";
import { birthOf, endProcessesWith, mayBeAlive } from "./processes.ts";

export const briefFile = "brief.json";

/** In order of choice. A full disk must not stop a repair, and the last is memory. */
const placesFor = (home: string): string[] => [join(home, "runs"), tmpdir(), "/dev/shm"];
const named = /^tpu-fleet-run\.(\d+)\.(\w*)\./;

/** A new private folder that holds these files. */
export function makeRunFolder(home: string, files: Readonly<Record<string, string>>): string {
  const errors: string[] = [];
  for (const place of placesFor(home)) {
    let folder: string | undefined;
    try {
      if (place.startsWith(home)) mkdirSync(place, { recursive: true });
      folder = mkdtempSync(join(place, `tpu-fleet-run.${process.pid}.${birthOf(process.pid)}.`));
      for (const [name, text] of Object.entries(files)) writeFileSync(join(folder, name), text);
      return folder;
    } catch (error) {
      if (folder) rmSync(folder, { recursive: true, force: true });
      errors.push(messageOf(error));
    }
  }
  throw new UserError(`Pulumi cannot be run, because no folder can be written to: ${errors.join("; ")}`);
}

/** Ends what is left of runs whose tpu-fleet process has died, since nothing would enforce their deadlines. */
export function endOrphanedRuns(home: string): void {
  for (const place of placesFor(home))
    for (const name of namesIn(place)) {
      const [, pid, birth] = named.exec(name) ?? [];
      const folder = join(place, name);
      if (!pid || mayBeAlive(Number(pid), birth)) continue;
      if (statSync(folder, { throwIfNoEntry: false })?.uid !== process.getuid?.()) continue;
      endProcessesWith(briefVariable, join(folder, briefFile));
      rmSync(folder, { recursive: true, force: true });
    }
}

function namesIn(folder: string): string[] {
  try {
    return readdirSync(folder);
  } catch {
    return [];
  }
}
