import type { Command } from "commander";
import { UserError } from "../../fleet/errors.ts";
import { span } from "../../fleet/text.ts";
import { keepLooking } from "../../watchdog/onlooker.ts";
import { openPinnedFleet } from "../shared/open-fleet.ts";
import { exitCodes, type HostOptions, hostCommand, selectorHelp, selectorsOf, timeoutOf } from "../shared/options.ts";
import { select } from "../shared/selection.ts";
import { trackWatcher } from "../shared/watcher.ts";
import { conclude, keepFinishes, progressLine } from "./ending.ts";
import { type Standing, standingOf } from "./standing.ts";

interface WaitFlags extends HostOptions {
  readonly timeout?: string;
}

const lookEveryMs = 500;
const remindEveryMs = 10 * 60_000;

export function registerWait(program: Command): void {
  hostCommand(
    program,
    "wait",
    "Wait until jobs have ended. Exits 0 if all finished, or else with the code of one that failed for good.",
    "tpu-fleet wait selfplay/train && tpu-fleet down --confirm",
    "tpu-fleet wait --timeout 12h",
  )
    .argument("[selector...]", selectorHelp)
    .option("--timeout <duration>", "give up after this long, with exit code 124")
    .action(wait);
}

async function wait(names: string[], flags: WaitFlags): Promise<void> {
  const began = Date.now();
  const timeoutMs = (await timeoutOf(flags.timeout)) ?? Number.POSITIVE_INFINITY;
  const session = await openPinnedFleet(flags.stack);
  // Chosen once: a replica is still the one to wait for after it has left the host that named it.
  const { replicas } = select(session.ledger, selectorsOf(names, flags));
  if (replicas.length === 0) throw new UserError("No job is on those hosts. Name a deployment or a role.");

  let said = { line: "", at: 0 };
  let standing: Standing | undefined;
  let looks = 0;
  const watcher = trackWatcher(session.store);
  for await (const round of keepLooking(session, { everyMs: lookEveryMs })) {
    const isWatched = Boolean(await watcher());
    if (!isWatched) await keepFinishes(session, round);
    standing = standingOf(round, replicas, isWatched, standing);
    if (standing.left.length === 0) return conclude(session, standing);
    const unread = round.decision.troubles.flatMap(({ kind, reason }) => (kind === "unreadable" ? reason : []));
    const line = round.seen.readFailure?.message ?? [progressLine(standing, isWatched), ...unread].join("; ");
    const dialling = looks++ < 6 && standing.left.some(({ state }) => state === "unknown");
    if (!dialling && Date.now() - began > timeoutMs) {
      process.exitCode = exitCodes.timedOut;
      throw new UserError(`Timed out after ${span(timeoutMs)}, ${line}`);
    }
    if (!dialling && round.at - said.at > (line === said.line ? remindEveryMs : 3000)) {
      console.error(`[${span(round.at - began)}] ${line}`);
      said = { line, at: round.at };
    }
  }
}
