import type { Command } from "commander";
import { groupBy } from "../fleet/collections.ts";
import { UserError } from "../fleet/errors.ts";
import { foldNames, plural } from "../fleet/text.ts";
import {
  exitCodes,
  type HostOptions,
  hostCommand,
  interruption,
  replicaNames,
  selectorHelp,
  selectorsOf,
} from "./common.ts";
import { openFleet } from "./open-fleet.ts";
import { withProgress } from "./terminal.ts";

export function registerRestart(program: Command): void {
  hostCommand(
    program,
    "restart",
    "Stop jobs and start them again, each on all its hosts. This revives one that gave up.",
    "tpu-fleet restart selfplay/train",
    "tpu-fleet restart alpha-5..10",
  )
    .argument("[selector...]", selectorHelp)
    .action(restart);
}

async function restart(names: string[], flags: HostOptions): Promise<void> {
  const { operator, session } = await openFleet(flags.stack);
  const { lookOnce, Reach, restartGangs, select } = operator;
  const { replicas, gangHosts } = select(session.ledger, selectorsOf(names, flags));
  if (replicas.length === 0) throw new UserError("No job is on those hosts. See tpu-fleet status.");
  // Patient, because giving up on a host refuses its gang, or between the stop and the start leaves the job down.
  const reach = new Reach(session.dialer, 10_000);
  const look = await withProgress(lookOnce(session, gangHosts, reach), () => "waiting for Google and the hosts");

  const signal = interruption();
  signal.addEventListener("abort", () => console.error("Finishing the restarts that have begun."));
  const begun = restartGangs(session, reach, look, replicas, signal);
  const left = new Set(begun.keys());
  const ending = [...begun].map(([replica, verdict]) => verdict.finally(() => left.delete(replica)));
  const verdicts = await withProgress(Promise.all(ending), () => `restarting ${foldNames([...left])}`);

  const restarted = verdicts.filter((verdict) => verdict.outcome === "restarted");
  const finished = verdicts.filter((verdict) => verdict.outcome === "finished");
  const failed = verdicts.filter((verdict) => verdict.outcome === "failed");
  for (const [attempt, alike] of groupBy(restarted, ({ attempt }) => attempt))
    console.log(`Restarted ${replicaNames(alike)} (attempt ${attempt}).`);
  const over = `${replicaNames(finished)}: finished. To run it again, change its runId and run tpu-fleet up.`;
  if (finished.length === verdicts.length) throw new UserError(over);
  if (finished.length > 0) console.error(over);
  if (failed.length === 0) return;
  if (signal.aborted) process.exitCode = exitCodes.interrupted;
  const reasons = [...groupBy(failed, ({ why }) => why)].map(([why, alike]) => `  ${replicaNames(alike)}: ${why}`);
  throw new UserError(
    `${failed.length} of ${plural(verdicts.length, "replica")} did not restart:\n${reasons.join("\n")}`,
  );
}
