import type { Command } from "commander";
import { amendPlan } from "../../control/amend.ts";
import { Reconciler } from "../../control/reconcile.ts";
import { patienceOf } from "../../control/run.ts";
import { groupBy } from "../../fleet/collections.ts";
import { UserError } from "../../fleet/errors.ts";
import { slicesOf, stoppedReplicas } from "../../fleet/gangs.ts";
import { isPoint } from "../../fleet/matrix.ts";
import { withResumed } from "../../fleet/plan/stopping.ts";
import { showText } from "../../fleet/points.ts";
import { roleIdOf, rolesOf } from "../../fleet/roles.ts";
import { plural } from "../../fleet/text.ts";
import { harmless } from "../../host/terminal-text.ts";
import { localAuthor } from "../../stack/author.ts";
import { lookOnce } from "../../watchdog/onlooker.ts";
import type { Round } from "../../watchdog/types.ts";
import type { LiveSession } from "../shared/connect.ts";
import { seeThrough } from "../shared/converge.ts";
import { migrated, openPinnedFleet } from "../shared/open-fleet.ts";
import {
  exitCodes,
  type HostOptions,
  hostCommand,
  interruption,
  selectorHelp,
  selectorsOf,
} from "../shared/options.ts";
import { selectOwn, showReplicas } from "../shared/selection.ts";
import { withProgress } from "../shared/terminal.ts";

export function registerRestart(program: Command): void {
  hostCommand(
    program,
    "restart",
    "Stop jobs and start them again, each on all its hosts. This revives one that gave up or was stopped.",
    "tpu-fleet restart selfplay/train",
    "tpu-fleet restart alpha-5..10",
    "tpu-fleet restart --failed lab/sweep",
  )
    .argument("[selector...]", `${selectorHelp} (default: your own jobs)`)
    .option("--failed", "only those that were given up on, or timed out")
    .action(restart);
}

/** Patient, because giving up on a host leaves its gang as it is. */
const marginMs = 10_000;

async function restart(names: string[], flags: HostOptions & { failed?: boolean }): Promise<void> {
  const session = await openPinnedFleet(flags.stack);
  const { replicas, gangHosts } = selectOwn(session.ledger, selectorsOf(names, flags), localAuthor().name);
  const show = (some: readonly string[]): string => showReplicas(session.ledger, some);
  if (replicas.length === 0) throw new UserError("No job is on those hosts. See tpu-fleet status.");
  const round = await withProgress(lookOnce(session, gangHosts, marginMs), () => "waiting for Google and the hosts");
  const stateOf = (replica: string): string | undefined => round.decision.replicas.get(replica)?.state;
  const chosen = replicas.filter((each) => (flags.failed ? stateOf(each) === "gave-up" : stateOf(each)));
  if (chosen.length === 0 && flags.failed) return console.log("None of those has failed.");
  const finished = chosen.filter((replica) => ["finished", "saving"].includes(stateOf(replica) ?? ""));
  const unseated = chosen.filter((replica) => replica in round.seen.ledger.failed || stateOf(replica) === "stopped");
  const isAside = new Set([...finished, ...unseated]);
  // A point that has yet to begin needs no restart.
  const restarts = chosen.filter((each) => !isAside.has(each) && (!isPoint(each) || round.decision.gangs.has(each)));
  const role = rolesOf(session.ledger.desired.config).find(({ id }) => id === roleIdOf(finished[0] ?? ""));
  const again = role?.launch ? "launch" : `up ${finished.length === 1 ? show(finished) : role?.id} --rerun`;
  const over = `${show(finished)}: finished. To run it again: tpu-fleet ${again}`;
  if (restarts.length + unseated.length === 0)
    throw new UserError(finished.length > 0 ? over : "None of those has begun.");

  const signal = interruption();
  signal.addEventListener("abort", () => console.error("Finishing the restarts that have begun."));
  const outcomes = await restartAll(session, round, restarts, signal);
  const [restarted, failed] = [outcomes.filter(({ why }) => !why), outcomes.filter(({ why }) => why)];
  for (const [attempt, alike] of groupBy(restarted, ({ attempt }) => attempt))
    console.log(`Restarted ${show(alike.map(({ replica }) => replica))} (attempt ${attempt}).`);
  if (finished.length > 0) console.error(over);
  if (unseated.length > 0) await resume(await migrated(session, signal), unseated, signal);
  if (failed.length === 0) return;
  if (signal.aborted) process.exitCode = exitCodes.interrupted;
  const reasons = [...groupBy(failed, ({ why }) => why)].map(
    ([why, alike]) => `  ${show(alike.map(({ replica }) => replica))}: ${why}`,
  );
  const all = plural(outcomes.length + finished.length, "replica");
  throw new UserError(`${failed.length} of ${all} did not restart:\n${reasons.join("\n")}`);
}

/** `why` says that it was left as it is. */
async function restartAll(
  session: LiveSession,
  { seen: { ledger, statuses, applied }, decision: { gangs, plan } }: Round,
  replicas: readonly string[],
  signal: AbortSignal,
): Promise<{ replica: string; attempt: number; why?: string }[]> {
  const restarts = new Map(replicas.map((replica) => [replica, gangs.get(replica)?.attempt ?? 0]));
  const [findings, waitMs] = [plan?.slices ?? [], patienceOf.plain.hostMs];
  const reconciler = new Reconciler(session, { ledger, findings, statuses, restarts, waitMs, signal });
  const left = new Set(replicas);
  const ending = [...restarts].map(async ([replica]) => {
    const { gang } = gangs.get(replica) ?? {};
    const hidden = findings.find(({ name, hiddenIn }) => hiddenIn && gang && slicesOf(gang).includes(name));
    const why = hidden?.reason ?? (gang ? await reconciler.settle(replica) : "it is waiting for a slice");
    left.delete(replica);
    const { attempt = 0 } = reconciler.viewOf(replica) ?? {};
    return { replica, attempt, why: why && showText(harmless(why), ledger.desired) };
  });
  const outcomes = await withProgress(Promise.all(ending), () => `restarting ${showReplicas(ledger, [...left])}`);
  if (!applied.needsMigrating) await reconciler.noteRestarts();
  return outcomes;
}

/** One that has given up its seat goes on once the plan has it neither as failed nor as stopped. */
async function resume(session: LiveSession, replicas: readonly string[], signal: AbortSignal): Promise<void> {
  const { ledger } = await amendPlan(session, { change: (latest) => withResumed(latest, replicas) });
  const [held, freed] = [true, false].map((is) => replicas.filter((each) => stoppedReplicas(ledger).has(each) === is));
  if (freed?.length) console.log(`Trying again, as seats come free: ${showReplicas(ledger, freed)}`);
  const hosts = replicas.flatMap((replica) => ledger.placements[replica]?.hosts ?? []);
  await seeThrough({ ...session, ledger }, hosts, signal);
  if (held?.length)
    throw new UserError(
      `${showReplicas(ledger, held)} cannot run without a role that is stopped. Restart that too: see tpu-fleet jobs.`,
    );
}
