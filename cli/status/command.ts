import { stripVTControlCharacters } from "node:util";
import type { Command } from "commander";
import type { Holder } from "../../control/lease.ts";
import { selectedStack } from "../../stack/pulumi.ts";
import { readWatcher } from "../../stack/watcher.ts";
import { lookOnce } from "../../watchdog/onlooker.ts";
import type { Round } from "../../watchdog/types.ts";
import type { LiveSession } from "../shared/connect.ts";
import { converge } from "../shared/converge.ts";
import { openFleet, openPinnedFleet } from "../shared/open-fleet.ts";
import {
  type HostOptions,
  hostCommand,
  interruption,
  readerGone,
  selectorHelp,
  selectorsOf,
} from "../shared/options.ts";
import { select, selectIn } from "../shared/selection.ts";
import { isTerminal, paint, withProgress } from "../shared/terminal.ts";
import type { Status } from "./format.ts";
import { essenceOf, narrowed } from "./format.ts";
import { readLock } from "./lock.ts";
import { statusOf, withWatchdog } from "./status.ts";
import { statusText } from "./text.ts";

interface StatusFlags extends HostOptions {
  readonly json?: boolean;
  readonly watch?: boolean;
}

/** Short, because a wrong "no answer" costs no more than another look. */
const marginMs = 1000;
const redrawMs = 1000;

export function registerStatus(program: Command): void {
  hostCommand(
    program,
    "status",
    "Show what is wrong, and what each host is doing.",
    "tpu-fleet status",
    "tpu-fleet status selfplay/train --json",
    "tpu-fleet status --watch",
  )
    .argument("[selector...]", selectorHelp)
    .option("--json", "print every slice, host and replica, for scripts")
    .option("-w, --watch", "keep a live map of the fleet on the screen")
    .action((names: string[], flags: StatusFlags) => (flags.watch ? watch : show)(selectorsOf(names, flags), flags));
}

const textOf = (status: Status, map: boolean): string =>
  statusText(status, { columns: process.stdout.columns || 80, paint, map });

async function show(selectors: readonly string[], flags: StatusFlags): Promise<void> {
  const stack = flags.stack ?? (await selectedStack());
  const { readView } = await import("./view.ts");
  const view = await readView(stack);
  const status = view ? narrowed(view.status, selectIn(view.roster, selectors)) : await lookAt(stack, selectors);
  console.log(flags.json ? JSON.stringify(status, null, 2) : textOf(status, false));
}

async function lookAt(stack: string, selectors: readonly string[]): Promise<Status> {
  const session = await openFleet(stack);
  const selection = select(session.ledger, selectors);
  // At every host, whichever are shown: the watchdog judges a slice by how the others fare.
  const looking = lookOnce(session, select(session.ledger, []).hosts, marginMs);
  const round = await withProgress(looking, () => "waiting for Google and the hosts");
  const status = await withLock(narrowed(statusOf(round), selection), session);
  return withWatchdog(status, session.store, await readWatcher(session.store));
}

/** A look learns only who holds the lock. The rest is read when there is a holder. */
async function withLock(status: Status, { engine }: LiveSession): Promise<Status> {
  return status.lockedBy ? { ...status, ...(await readLock(await engine.backend()).catch(() => {})) } : status;
}

async function watch(selectors: readonly string[], { stack, json }: StatusFlags): Promise<void> {
  const session = await openPinnedFleet(stack);
  const signal = AbortSignal.any([interruption(), readerGone()]);
  const redraws = isTerminal(process.stdout) && !json;
  let shown = "";
  let frames = 0;
  let watcher: Holder | undefined;
  const until = async (round: Round): Promise<boolean> => {
    watcher = await readWatcher(session.store).catch(() => watcher);
    const selected = narrowed(statusOf(round), select(round.seen.ledger, selectors));
    const status = await withWatchdog(await withLock(selected, session), session.store, watcher);
    const essence = essenceOf(status);
    const dialling = frames < 3 && status.hosts.some(({ state }) => state === "unknown");
    if (redraws) redraw(textOf(status, true), frames === 0);
    else if (essence !== shown && !dialling) {
      console.log(json ? JSON.stringify(status) : `${status.at}\n${textOf(status, true)}\n`);
      shown = essence;
    }
    frames++;
    return false;
  };
  await converge(session, { until, signal, everyMs: redrawMs });
}

/** Over the last frame, which does not flicker as clearing the screen would. What does not fit is cut off. */
function redraw(text: string, first: boolean): void {
  const [home, clearLine, clearBelow] = ["H", "K", "J"].map((code) => `\x1b[${code}`);
  const [rows, columns] = [process.stdout.rows || 24, process.stdout.columns || 80];
  let used = 0;
  const frame = text.split("\n").filter((line) => {
    used += 1 + Math.floor(stripVTControlCharacters(line).length / columns);
    return used < rows;
  });
  // Scrolls what was on the screen away, where it can still be read.
  if (first) process.stdout.write("\n".repeat(rows - 1));
  // The space keeps a line that just fills its row from losing its last character to the clearing.
  process.stdout.write(`${home}${frame.map((line) => `${line} ${clearLine}\n`).join("")}${clearBelow}`);
}
