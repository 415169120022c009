import type { Command } from "commander";
import { lastAttemptOf, type Restart, restartInPlace } from "../../control/restart.ts";
import { groupBy } from "../../fleet/collections.ts";
import { UserError } from "../../fleet/errors.ts";
import { slicesOf } from "../../fleet/gangs.ts";
import { isPoint } from "../../fleet/matrix.ts";
import { withoutSecrets } from "../../fleet/secrets.ts";
import { foldNames, plural } from "../../fleet/text.ts";
import { harmless } from "../../host/terminal-text.ts";
import { lookOnce } from "../../watchdog/onlooker.ts";
import type { Round } from "../../watchdog/types.ts";
import { openFleet } from "../shared/open-fleet.ts";
import {
  exitCodes,
  type HostOptions,
  hostCommand,
  interruption,
  replicaNames,
  selectorHelp,
  selectorsOf,
} from "../shared/options.ts";
import { remember } from "../shared/remember.ts";
import { replicaStates } from "../shared/replicas.ts";
import { select } from "../shared/selection.ts";
import { withProgress } from "../shared/terminal.ts";
import { retryFailed } from "./retry.ts";

export function registerRestart(program: Command): void {
  hostCommand(
    program,
    "restart",
    "Stop jobs and start them again, each on all its hosts. This revives one that gave up.",
    "tpu-fleet restart selfplay/train",
    "tpu-fleet restart alpha-5..10",
    "tpu-fleet restart --failed lab/sweep",
  )
    .argument("[selector...]", selectorHelp)
    .option("--failed", "only those that were given up on, or timed out")
    .action(restart);
}

/** Patient, because giving up on a host leaves its gang as it is. */
const marginMs = 10_000;

async function restart(names: string[], flags: HostOptions & { failed?: boolean }): Promise<void> {
  const session = await openFleet(flags.stack);
  const { replicas, gangHosts } = select(session.ledger, selectorsOf(names, flags));
  if (replicas.length === 0) throw new UserError("No job is on those hosts. See tpu-fleet status.");
  const round = await withProgress(lookOnce(session, gangHosts, marginMs), () => "waiting for Google and the hosts");
  const states = replicaStates(round);
  const chosen = replicas.filter((each) => (flags.failed ? states.get(each) === "gave-up" : states.has(each)));
  if (chosen.length === 0 && flags.failed) return console.log("None of those has failed.");
  const finished = chosen.filter((replica) => states.get(replica) === "finished");
  const unseated = chosen.filter((replica) => replica in round.seen.ledger.failed);
  // A point that has yet to begin needs no restart.
  const restarts = chosen
    .filter((each) => states.get(each) !== "finished" && !(each in round.seen.ledger.failed))
    .filter((each) => !isPoint(each) || round.decision.gangs.has(each))
    .map((each) => restartOf(round, each));
  const over = `${foldNames(finished)}: finished. To run it again, change its runId and run tpu-fleet up.`;
  if (restarts.length + unseated.length === 0)
    throw new UserError(finished.length > 0 ? over : "None of those has begun.");

  const signal = interruption();
  signal.addEventListener("abort", () => console.error("Finishing the restarts that have begun."));
  const begun = restartInPlace(session.hosts, restarts, signal);
  const left = new Set(begun.keys());
  const ending = [...begun].map(async ([replica, outcome]) => {
    const why = await outcome.finally(() => left.delete(replica));
    const attempt = (round.decision.gangs.get(replica)?.attempt ?? 0) + 1;
    return { replica, attempt, why: why && withoutSecrets(harmless(why), session.ledger.desired) };
  });
  const outcomes = await withProgress(Promise.all(ending), () => `restarting ${foldNames([...left])}`);

  const [restarted, failed] = [outcomes.filter(({ why }) => !why), outcomes.filter(({ why }) => why)];
  await remember(session, round, Object.fromEntries(restarted.map(({ replica, attempt }) => [replica, { attempt }])));
  for (const [attempt, alike] of groupBy(restarted, ({ attempt }) => attempt))
    console.log(`Restarted ${replicaNames(alike)} (attempt ${attempt}).`);
  if (finished.length > 0) console.error(over);
  if (unseated.length > 0) await retryFailed(flags.stack, unseated, signal);
  if (failed.length === 0) return;
  if (signal.aborted) process.exitCode = exitCodes.interrupted;
  const reasons = [...groupBy(failed, ({ why }) => why)].map(([why, alike]) => `  ${replicaNames(alike)}: ${why}`);
  const all = plural(outcomes.length + finished.length, "replica");
  throw new UserError(`${failed.length} of ${all} did not restart:\n${reasons.join("\n")}`);
}

/**
 * Only a gang that was seen to have been started on all its hosts is restarted. One that is merely staged may be
 * waiting for its old hosts to confirm a stop, and starting it would run it twice.
 */
export function restartOf({ decision: { gangs, plan } }: Round, replica: string): Restart {
  const view = gangs.get(replica);
  const left = (obstacle: string): Restart => ({ replica, needs: [], obstacle });
  const hidden = plan?.slices.find(({ name, hiddenIn }) => hiddenIn && view && slicesOf(view.gang).includes(name));
  if (hidden) return left(`${hidden.reason}, so it was left as it is`);
  if (!view || view.state === "waiting") return left("it is waiting for a slice, or for a role that it needs");
  if (view.state === "unknown")
    return left(`not all of its hosts answer (${foldNames(view.gang.hosts)}), so it was left as it is`);
  const last = view.state === "pending" || view.state === "unset" ? undefined : lastAttemptOf(view);
  if (!last) return left("its hosts have yet to be set up for it, which tpu-fleet watch sees to");
  return { replica, needs: view.gang.needs, last };
}
