import { appendFileSync, mkdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import type { Command } from "commander";
import { messageOf, UserError } from "../../fleet/errors.ts";
import { plural } from "../../fleet/text.ts";
import { selectedStack } from "../../stack/pulumi.ts";
import { findRun } from "../runs/saved-runs.ts";
import { findFleet, openFleet, openPinnedFleet } from "../shared/open-fleet.ts";
import {
  type HostOptions,
  hostCommand,
  interruption,
  readerGone,
  selectorHelp,
  selectorsOf,
  wholeNumber,
} from "../shared/options.ts";
import { select } from "../shared/selection.ts";
import { labeller, paint, withProgress } from "../shared/terminal.ts";
import { followLogs } from "./follow.ts";
import { type Reader, showEvidence, showLogs } from "./read.ts";
import { showSavedLogs } from "./saved.ts";

interface LogsFlags extends HostOptions {
  readonly follow?: boolean;
  readonly evidence?: boolean;
  readonly run?: string;
  readonly tail?: number;
  readonly output?: string;
}

const mostLines = 1_000_000;

export function registerLogs(program: Command): void {
  hostCommand(
    program,
    "logs",
    "Show or follow the jobs' output.",
    "tpu-fleet logs selfplay/train -f",
    "tpu-fleet logs alpha-7 --evidence",
    "tpu-fleet logs pod -o logs/",
  )
    .argument("[selector...]", selectorHelp)
    .option("-f, --follow", "carry on, across restarts and replacements")
    .option(
      "--tail <lines>",
      "how many of each log's last lines (default: 20; with -o, all)",
      wholeNumber(0, mostLines),
    )
    .option("-o, --output <folder>", "write HOST.log there for each host")
    .option("--run <id>", "that run's saved log, and not the latest; see tpu-fleet jobs --all")
    .option("--evidence", "show what the watchdog saved at the latest failure or finish")
    .action(logs);
}

async function logs(names: string[], flags: LogsFlags): Promise<void> {
  if (flags.follow && flags.evidence) throw new UserError("Saved evidence does not grow: give --follow or --evidence.");
  const selectors = selectorsOf(names, flags);
  const lines = flags.tail ?? (flags.output ? mostLines : 20);
  if (flags.run && (flags.follow || flags.evidence))
    throw new UserError("--run shows a saved log: give it with neither --follow nor --evidence.");
  const open = flags.follow ? openPinnedFleet : flags.evidence ? openFleet : findFleet;
  const session = flags.run ? undefined : await open(flags.stack);
  const selection = session && select(session.ledger, selectors);

  const print = labeller(selection?.hosts ?? []);
  const files = flags.output === undefined ? undefined : new LogFiles(flags.output);
  let shown = false;
  const reader: Reader = {
    onLines(host, some, values) {
      shown = true;
      return files ? files.append(host, some) : print(process.stdout, host, some, values);
    },
    onNote: (host, note) => console.error(paint("yellow", `${host}: ${note}`, process.stderr)),
  };

  if (session && flags.follow)
    return followLogs(session, selectors, lines, reader, AbortSignal.any([interruption(), readerGone()]));
  readerGone().addEventListener("abort", () => process.exit());
  try {
    if (!session || !selection) await showRuns(flags, selectors, lines, reader);
    else if (flags.evidence) await showEvidence(session, selection, reader);
    else
      await withProgress(showLogs(session, selection, lines, reader), () =>
        shown && !files ? undefined : "reading the hosts' logs",
      );
  } finally {
    if (files?.hosts.size) console.log(`Wrote ${plural(files.hosts.size, "file")} in ${files.folder}.`);
  }
  if (!shown && lines > 0)
    console.error(flags.evidence ? "No evidence for that has been saved." : "There is no output yet.");
}

/** From what has been saved alone, which needs no fleet. */
async function showRuns(
  { stack, run }: LogsFlags,
  selectors: readonly string[],
  lines: number,
  reader: Reader,
): Promise<void> {
  const { chooseSaved, listRuns, openRuns } = await import("../runs/read.ts");
  const source = await openRuns(stack ?? (await selectedStack()));
  const saved = await listRuns(source, "values");
  if (saved.size === 0)
    throw new UserError("This stack has no fleet, and no saved logs. Launch one with: tpu-fleet up --confirm");
  const { replicas, points } = await chooseSaved(source, saved, selectors);
  const runs = run ? [findRun(saved, replicas, run)] : replicas.map((each) => saved.get(each)?.current);
  await showSavedLogs(
    runs.flatMap((each) => each?.logs ?? []),
    lines,
    { secrets: source.secrets, points },
    reader,
  );
}

class LogFiles {
  readonly hosts = new Set<string>();

  constructor(readonly folder: string) {
    try {
      mkdirSync(folder, { recursive: true });
    } catch (error) {
      throw new UserError(`Cannot write logs there: ${messageOf(error)}. Name another folder with -o.`);
    }
  }

  append(host: string, lines: readonly string[]): void {
    try {
      (this.hosts.has(host) ? appendFileSync : writeFileSync)(
        join(this.folder, `${host}.log`),
        `${lines.join("\n")}\n`,
      );
      this.hosts.add(host);
    } catch (error) {
      // This runs inside a connection's handler, where an exception would be taken for the host's fault.
      console.error(`error: Cannot write logs there: ${messageOf(error)}.`);
      process.exit(1);
    }
  }
}
