// The files of one Pulumi run. They also tell a later process of a run whose tpu-fleet has died.
import { mkdirSync, mkdtempSync, readdirSync, readFileSync, rmSync, statSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { FolderStore } from "../cloud/storage/folder.ts";
import { type ProgramResult, programResultSchema, type Run, runSchema } from "../control/run.ts";
import { parseJson } from "../fleet/collections.ts";
import { messageOf, UserError } from "../fleet/errors.ts";
import { birthOf, endProcessesWith, mayBeAlive } from "./processes.ts";

/** Holds the run's folder. Every process of the run inherits it, which is how they are found again. */
export const runVariable = "TPU_FLEET_RUN";
export const runFile = "run.json";
const resultFile = "result.json";

/** For the program. */
export function readRun(): Run {
  const folder = process.env[runVariable];
  const run: Run | undefined = folder
    ? parseJson(runSchema.parse, readFileSync(join(folder, runFile), "utf8"))
    : { kind: "plain" };
  if (!run) throw new UserError("Another release of tpu-fleet began this run. If that is a watchdog, restart it.");
  return run;
}

export const skipsCheckpoints = (): boolean => process.env.PULUMI_SKIP_CHECKPOINTS === "true";

export function writeResult(result: ProgramResult): void {
  const folder = process.env[runVariable];
  if (folder) writeFileSync(join(folder, resultFile), JSON.stringify(result));
}

/** Undefined if the program did not get that far. */
export async function readResult(folder: string): Promise<ProgramResult | undefined> {
  return parseJson(programResultSchema.parse, (await new FolderStore(folder).get(resultFile))?.text);
}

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

/** Ends what is left of runs whose tpu-fleet process has died or is `deposed`, since nothing enforces their deadlines. */
export function endOrphanedRuns(home: string, deposed?: number): void {
  for (const place of placesFor(home))
    for (const name of namesIn(place)) {
      const [, pid, birth] = named.exec(name) ?? [];
      const folder = join(place, name);
      if (!pid || (Number(pid) !== deposed && mayBeAlive(Number(pid), birth))) continue;
      if (statSync(folder, { throwIfNoEntry: false })?.uid !== process.getuid?.()) continue;
      endProcessesWith(runVariable, folder);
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
