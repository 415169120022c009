import type { Command } from "commander";
import { UserError } from "../../fleet/errors.ts";
import { span } from "../../fleet/text.ts";
import type { Round } from "../../watchdog/types.ts";
import { converge } from "../shared/converge.ts";
import { openPinnedFleet } from "../shared/open-fleet.ts";
import { exitCodes, type HostOptions, hostCommand, selectorHelp, selectorsOf, timeoutOf } from "../shared/options.ts";
import { select } from "../shared/selection.ts";
import { conclude, keepFinishes, progressLine, standingOf } from "./ending.ts";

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
  let looks = 0;
  const until = async (round: Round): Promise<boolean> => {
    await keepFinishes(session, round);
    const standing = standingOf(round, replicas);
    if (standing.left.length === 0) return true;
    const unread = round.decision.troubles.flatMap(({ kind, reason }) => (kind === "unreadable" ? reason : []));
    const line = round.seen.readFailure?.message ?? [progressLine(round, standing), ...unread].join("; ");
    const dialling = looks++ < 6 && standing.left.some(({ state }) => state === "unknown");
    if (!dialling && Date.now() - began > timeoutMs) {
      process.exitCode = exitCodes.timedOut;
      throw new UserError(`Timed out after ${span(timeoutMs)}, ${line}`);
    }
    if (!dialling && round.at - said.at > (line === said.line ? remindEveryMs : 3000)) {
      console.error(`[${span(round.at - began)}] ${line}`);
      said = { line, at: round.at };
    }
    return false;
  };
  const last = await converge(session, { until, everyMs: lookEveryMs });
  if (last) await conclude(session, standingOf(last, replicas));
}
