import { writeFileSync } from "node:fs";
import { basename, resolve } from "node:path";
import type { Command } from "commander";
import { systemClock } from "../../control/clock.ts";
import { Journal } from "../../control/journal.ts";
import { messageOf, UserError } from "../../fleet/errors.ts";
import type { Env } from "../../fleet/job.ts";
import { namePoints } from "../../fleet/points.ts";
import { mask } from "../../fleet/secrets.ts";
import { harmless } from "../../host/terminal-text.ts";
import { projectName } from "../../stack/project.ts";
import { selectedStack } from "../../stack/pulumi.ts";
import { readWatcher } from "../../stack/watcher.ts";
import { codeOf } from "../jobs/rows.ts";
import { type StackOption, stackCommand } from "../shared/options.ts";
import { buildReport } from "./model.ts";
import { renderPage } from "./page.ts";

export function registerReport(program: Command): void {
  stackCommand(
    program,
    "report",
    "Write an HTML page on how the chips were used, from the watchdog's event log.",
    "tpu-fleet report -o december.html",
  )
    .option("-o, --output <file>", "where to write it", "report.html")
    .action(({ stack, output }: StackOption & { output: string }) => report(stack, resolve(output)));
}

async function report(given: string | undefined, file: string): Promise<void> {
  // By name, not through the ledger, which goes when the fleet does.
  const project = await projectName();
  const stack = given ?? (await selectedStack());
  const [{ openRuns }, { readSavedRows }] = await Promise.all([import("../runs/read.ts"), import("../jobs/read.ts")]);
  const source = await openRuns(stack);
  const { store, secrets } = source;
  const journal = new Journal(store, systemClock);
  const [stored, history] = await Promise.all([journal.readEvents(), journal.loadHistory()]);
  const jobs = await readSavedRows(source, [], { all: true }, history);
  if (stored.length + jobs.length === 0)
    throw new UserError(`There is no event log in ${store.location}. tpu-fleet watch keeps one.`);
  const points = Object.fromEntries(jobs.map(({ replica, point }) => [replica, point as Env]));
  const clean = (text: string): string => mask(namePoints(harmless(text), points), secrets);
  const events = stored.map((event) => ({
    ...event,
    message: clean(event.message),
    log: event.log && clean(event.log),
  }));
  // A watchdog with nothing to say has still seen everything up to now.
  if (events.length === 0 || (await readWatcher(store)))
    events.push({ version: 1, at: Date.now(), kind: "alive", message: "", log: undefined });

  const page = renderPage(
    `${project}/${basename(stack)}`,
    buildReport(events),
    jobs.map((job) => ({ ...job, replica: clean(job.replica), code: codeOf(job) })),
  );
  try {
    writeFileSync(file, page);
  } catch (error) {
    throw new UserError(`Cannot write the report: ${messageOf(error)}. Name another file with -o.`);
  }
  console.log(file);
}
