import { type Command, Option } from "commander";
import { lookOnce } from "../../watchdog/onlooker.ts";
import { openFleet } from "../shared/open-fleet.ts";
import { type HostOptions, hostCommand, selectorHelp, selectorsOf } from "../shared/options.ts";
import { select } from "../shared/selection.ts";
import { withProgress } from "../shared/terminal.ts";
import { csvOf, rowsOf, tableOf } from "./rows.ts";

interface JobsFlags extends HostOptions {
  readonly json?: boolean;
  readonly csv?: boolean;
}

export function registerJobs(program: Command): void {
  hostCommand(
    program,
    "jobs",
    "Show a row for each replica: its point, state, attempts, time, last error and results.",
    "tpu-fleet jobs lab/sweep",
    "tpu-fleet jobs --csv > results.csv",
  )
    .argument("[selector...]", selectorHelp)
    .option("--json", "print JSON")
    .addOption(new Option("--csv", "print CSV, for a spreadsheet").conflicts("json"))
    .action(jobs);
}

async function jobs(names: string[], flags: JobsFlags): Promise<void> {
  const session = await openFleet(flags.stack);
  const { replicas, gangHosts } = select(session.ledger, selectorsOf(names, flags));
  const { readValues } = await import("./values.ts");
  const reading = Promise.all([lookOnce(session, gangHosts, 1000), readValues(session, replicas)]);
  const [round, values] = await withProgress(reading, () => "waiting for Google and the hosts");
  const rows = rowsOf(round, replicas, values);
  console.log(flags.json ? JSON.stringify({ version: 1, jobs: rows }, null, 2) : (flags.csv ? csvOf : tableOf)(rows));
}
