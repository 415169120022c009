import { writeFileSync } from "node:fs";
import { basename, resolve } from "node:path";
import type { Command } from "commander";
import { messageOf, UserError } from "../fleet/errors.ts";
import { harmless } from "../host/terminal-text.ts";
import { watcherOf } from "../watchdog/claim.ts";
import { type StackOption, stackCommand } from "./common.ts";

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
  const [{ buildReport }, { renderPage }, { projectName }, { selectedStack }, { Journal }] = await Promise.all([
    import("../report/model.ts"),
    import("../report/page.ts"),
    import("../stack/project.ts"),
    import("../stack/pulumi.ts"),
    import("../watchdog/journal.ts"),
  ]);
  // By name, not through the ledger, which goes when the fleet does.
  const project = await projectName();
  const stack = basename(given ?? (await selectedStack()));
  const journal = new Journal(project, stack);
  const events = journal
    .readEvents()
    .map((event) => ({ ...event, message: harmless(event.message), log: event.log && harmless(event.log) }));
  if (events.length === 0)
    throw new UserError(`There is no event log in ${journal.home}. Run this where tpu-fleet watch has run.`);
  // A watchdog with nothing to say has still seen everything up to now.
  if (watcherOf(journal)) events.push({ version: 1, at: Date.now(), kind: "alive", message: "", log: undefined });

  const page = renderPage(`${project}/${stack}`, buildReport(events));
  try {
    writeFileSync(file, page);
  } catch (error) {
    throw new UserError(`Cannot write the report: ${messageOf(error)}. Name another file with -o.`);
  }
  console.log(file);
}
