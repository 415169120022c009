import { type Command, Option } from "commander";
import { findFleet } from "../shared/open-fleet.ts";
import { type HostOptions, hostCommand, selectorHelp, selectorsOf } from "../shared/options.ts";
import { withProgress } from "../shared/terminal.ts";
import { csvOf, tableOf } from "./rows.ts";

interface JobsFlags extends HostOptions {
  readonly all?: boolean;
  readonly attempts?: boolean;
  readonly json?: boolean;
  readonly csv?: boolean;
}

export function registerJobs(program: Command): void {
  hostCommand(
    program,
    "jobs",
    "Show a row for each replica: its point, state, time, results and code. It works after down too.",
    "tpu-fleet jobs lab/sweep",
    "tpu-fleet jobs --csv > results.csv",
  )
    .argument("[selector...]", selectorHelp)
    .option("--all", "earlier runs too")
    .option("--attempts", "a row for each attempt")
    .option("--json", "print JSON")
    .addOption(new Option("--csv", "print CSV, for a spreadsheet").conflicts("json"))
    .action(jobs);
}

async function jobs(names: string[], flags: JobsFlags): Promise<void> {
  const [session, { readRows }] = await Promise.all([findFleet(flags.stack), import("./read.ts")]);
  const rows = await withProgress(
    readRows(session, selectorsOf(names, flags), flags),
    () => "reading the runs and their hosts",
  );
  if (flags.json) console.log(JSON.stringify({ version: 1, jobs: rows }, null, 2));
  else console.log(flags.csv ? csvOf(rows) : tableOf(rows, flags.all));
}
