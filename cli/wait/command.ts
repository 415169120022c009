import type { Command } from "commander";
import { readPlan } from "../../control/stored-plan.ts";
import { isSameJson } from "../../fleet/collections.ts";
import { UserError } from "../../fleet/errors.ts";
import { desiredDigest, type Ledger } from "../../fleet/ledger.ts";
import { isPoint } from "../../fleet/matrix.ts";
import { memo } from "../../fleet/memo.ts";
import { span } from "../../fleet/text.ts";
import { selectedStack } from "../../stack/pulumi.ts";
import type { Round } from "../../watchdog/types.ts";
import type { LiveSession } from "../shared/connect.ts";
import { converge } from "../shared/converge.ts";
import { findFleet } from "../shared/open-fleet.ts";
import { exitCodes, type HostOptions, hostCommand, selectorHelp, selectorsOf, timeoutOf } from "../shared/options.ts";
import { namedReplicas, select } from "../shared/selection.ts";
import { conclude, finishKeeper, progressLine, type Standing, standingOf } from "./ending.ts";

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
    .option("--json", "print what finished, was stopped and failed")
    .action(wait);
}

async function wait(names: string[], flags: WaitFlags): Promise<void> {
  const began = Date.now();
  const timeoutMs = (await timeoutOf(flags.timeout)) ?? Number.POSITIVE_INFINITY;
  const stack = flags.stack ?? (await selectedStack());
  const [session, selectors] = [await findFleet(stack), selectorsOf(names, flags)];
  if (!session) return (await import("./past.ts")).concludePast(stack, selectors);
  // A replica is still one to wait for after it has left the host that named it, and one that is added is waited for too.
  const chosen = new Set(select(session.ledger, selectors).replicas);
  if (chosen.size === 0) throw new UserError("No job is selected. Name a deployment or a role that has replicas.");
  const standingIn = (round: Round): Standing => {
    const { ledger } = round.seen;
    const choose = (): string[] => {
      for (const replica of namedReplicas(ledger, selectors)) chosen.add(replica);
      // A point that has been taken out of its sweep was never promised, unless nothing else is left.
      const left = [...chosen].filter((replica) => !isPoint(replica) || round.decision.replicas.has(replica));
      return left.length > 0 ? left : [...chosen];
    };
    return standingOf(round, memo(ledger.desired, "awaited", choose));
  };
  const keepFinishes = finishKeeper(session);

  let said = { line: "", at: 0 };
  let looks = 0;
  const until = async (round: Round): Promise<boolean> => {
    await keepFinishes(round);
    const standing = standingIn(round);
    // The plan is read only now and then, and an edit may have added work since.
    if (standing.left.length === 0 && (await hasSameWork(session, round.seen.ledger))) return true;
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
  if (last) await conclude(session, last, standingIn(last));
}

async function hasSameWork({ store }: LiveSession, seen: Ledger): Promise<boolean> {
  const latest = await readPlan(store, seen).catch(() => seen);
  const workOf = (plan: Ledger): unknown => [
    desiredDigest(plan.desired),
    plan.desired.launches,
    plan.stopped,
    lastRerun(plan),
  ];
  return isSameJson(workOf(latest), workOf(seen));
}

const lastRerun = ({ runs }: Ledger): number =>
  Object.values(runs)
    .flat()
    .reduce((last, { by, serial }) => (by ? Math.max(last, serial) : last), 0);
