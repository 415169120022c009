// A launch that is not detached: starts it, shows its output, and ends as it does.
import { Reconciler } from "../../control/reconcile.ts";
import { patienceOf } from "../../control/run.ts";
import { targetsOf } from "../../control/session.ts";
import { updatePlan } from "../../control/stored-plan.ts";
import { messageOf, UserError } from "../../fleet/errors.ts";
import { type Statuses, withoutReport } from "../../fleet/host-status.ts";
import { launchReplica } from "../../fleet/launches.ts";
import { bySlice } from "../../fleet/layout.ts";
import type { Ledger } from "../../fleet/ledger.ts";
import { withLaunchesSeen } from "../../fleet/plan/launching.ts";
import { withRuns } from "../../fleet/plan/runs.ts";
import type { Plan } from "../../fleet/plan/types.ts";
import { parseToken, withNews } from "../../fleet/runs.ts";
import { isWatched } from "../../stack/watcher.ts";
import { isSettled } from "../../watchdog/settled.ts";
import type { Round } from "../../watchdog/types.ts";
import type { LiveSession } from "../shared/connect.ts";
import { converge, onTheSide, warnIfUnwatched } from "../shared/converge.ts";
import { exitCodes, readerGone } from "../shared/options.ts";
import { AttemptLogs, attemptsOn } from "../up/attempts.ts";
import { showHostProgress } from "../up/progress.ts";
import { conclude, showWaiting, standingOf } from "../wait/ending.ts";

const marginMs = 3000;

/** With no watchdog, it does a watchdog's work meanwhile, up to the release of the slice that it has used. */
export async function attach(
  session: LiveSession,
  { name, runId: run }: { readonly name: string; readonly runId: string },
  plan: Plan,
  interrupted: AbortSignal,
): Promise<void> {
  const replica = launchReplica(name);
  const signal = AbortSignal.any([interrupted, readerGone()]);
  // A watchdog reads the plan only every few seconds. It also tries again, and tells of, whatever fails here.
  const starting = { ledger: plan.ledger, findings: plan.slices, statuses: new Map(), waitMs: patienceOf.plain.hostMs };
  new Reconciler(session, starting).settle(replica).catch(() => {});

  const [logs, showProgress, remind] = [new AttemptLogs(), showHostProgress(), showWaiting()];
  const used = new Set<string>();
  const only = ({ placements }: Ledger): string[] => {
    for (const host of placements[replica]?.hosts ?? []) used.add(host);
    return [...used];
  };
  let isConcluded = false;
  let last: Round | undefined;
  const until = async (round: Round): Promise<boolean> => {
    const { ledger, cloud, statuses, duringUp: isLeading } = round.seen;
    const hosts = only(ledger);
    const live = { ...session, ledger };
    const targets = cloud ? targetsOf(ledger, cloud).filter(({ host }) => used.has(host)) : [];
    const show = (heard: Statuses): void =>
      logs.show(
        live,
        attemptsOn(targets, heard).filter(({ record }) => parseToken(record.work ?? "")?.id === run),
      );
    last = round;
    if (!isConcluded) {
      if (ledger.desired.launches?.[name]?.at !== plan.ledger.desired.launches?.[name]?.at)
        throw new UserError(
          `${name} has ended, and its name has gone to other work. See run ${run} in tpu-fleet jobs --all.`,
        );
      show(statuses);
      logs.hangUp(({ target }) => !targets.some(({ node }) => node.id === target.node.id));
      const standing = standingOf(round, [replica]);
      if (!isLeading) showProgress(round);
      remind(round, standing);
      if (standing.left.length > 0) return false;
      // A short job may be over, and its slice gone, before this command has reached its hosts.
      show(await session.hosts.ask(withoutReport(targets, statuses), marginMs));
      await logs.drain(live);
      logs.hangUp(() => true);
      await logs.showSaved(live, replica, run);
      await conclude(live, round, standing, hosts);
      if (!ledger.isGoing) await noteSeen(live, round, name);
      isConcluded = true;
    }
    // Another command that leads may end before it has released that slice.
    if (!isLeading && (await isWatched(session.store))) return true;
    return isSettled(round, plan.ledger, (slice) => bySlice(hosts).has(slice));
  };
  await converge(session, { until, only, signal, everyMs: 50, isPatient: true, leads: onTheSide() });
  if (!isConcluded) {
    process.exitCode = interrupted.aborted ? exitCodes.interrupted : exitCodes.readerGone;
    const standing = last?.decision.replicas.get(replica)?.state === "running" ? "running" : "in the plan";
    console.error(
      `${name} is left ${standing}. To see to it: tpu-fleet logs -f ${name}, wait ${name}, or stop ${name}`,
    );
  }
  await warnIfUnwatched(session, last);
}

/** With its finish, which a watchdog may not have stored by the time of the next launch. */
async function noteSeen(session: LiveSession, { decision }: Round, name: string): Promise<void> {
  const replica = launchReplica(name);
  const news = { [replica]: decision.plan?.ledger.runs[replica] ?? [] };
  await updatePlan(session, session.ledger, (latest) =>
    withLaunchesSeen(withRuns(latest, withNews(latest.runs, news)), [name]),
  ).catch((error: unknown) => console.error(`warning: ${messageOf(error)}`));
}
