// `tpu-fleet stop`: marks runs as stopped in the plan, ends them on their hosts, and saves what they have.
import pLimit from "p-limit";
import { amendPlan } from "../../control/amend.ts";
import { targetsOf } from "../../control/session.ts";
import { groupBy } from "../../fleet/collections.ts";
import { messageOf, UserError } from "../../fleet/errors.ts";
import { enabledRoles, stoppedReplicas } from "../../fleet/gangs.ts";
import { jobsOn, reportOf, type Target } from "../../fleet/host-status.ts";
import type { Ledger } from "../../fleet/ledger.ts";
import { withStopped } from "../../fleet/plan/stopping.ts";
import type { Plan } from "../../fleet/plan/types.ts";
import { pointsIn, showText } from "../../fleet/points.ts";
import { unsavedOn } from "../../fleet/results.ts";
import { roleIdOf } from "../../fleet/roles.ts";
import { currentRun } from "../../fleet/runs.ts";
import { plural } from "../../fleet/text.ts";
import { harmless } from "../../host/terminal-text.ts";
import { localAuthor } from "../../stack/author.ts";
import type { LiveSession } from "../shared/connect.ts";
import { seeThrough } from "../shared/converge.ts";
import { migrated } from "../shared/open-fleet.ts";
import { interruption } from "../shared/options.ts";
import { printJson, say } from "../shared/output.ts";
import { foldHosts, selectOwn, showReplicas } from "../shared/selection.ts";
import { withProgress } from "../shared/terminal.ts";

const mostListed = 20;
const marginMs = 10_000;

export async function stop(opened: LiveSession, selectors: readonly string[], isConfirmed: boolean): Promise<void> {
  const { replicas, gangHosts } = selectOwn(opened.ledger, selectors, localAuthor().name);
  if (replicas.length === 0) throw new UserError("No job is on those hosts. See tpu-fleet status.");
  const session = isConfirmed && opened.state.needsMigrating ? await migrated(opened, interruption()) : opened;
  let before = session.ledger;
  const change = (latest: Ledger): Ledger => {
    before = latest;
    return withStopped(latest, replicas);
  };
  const plan = await amendPlan(session, { change, asks: gangHosts, isPreview: !isConfirmed });
  const { ledger } = plan;
  const [was, now, named] = [stoppedReplicas(before), stoppedReplicas(ledger), new Set(replicas)];
  const all = enabledRoles(ledger).flatMap((role) => role.replicas);
  // To name one that is stopped already goes on with a `stop` that was cut short.
  const stopped = all.filter((replica) => now.has(replica) && (named.has(replica) || !was.has(replica)));
  const rowOf = (replica: string): object => {
    const [runId = null, point = {}] = [currentRun(replica, ledger)?.id, pointsIn(ledger.desired)[replica]];
    return { replica, runId, point, hosts: before.placements[replica]?.hosts ?? [] };
  };
  printJson({ confirmed: isConfirmed, stopped: stopped.map(rowOf) });
  if (stopped.length === 0) return say(`Nothing to stop: ${showReplicas(ledger, replicas)} finished.`);
  say(`${isConfirmed ? "Stopping" : "Would stop"} ${plural(stopped.length, "replica")}:`);
  for (const line of describe(stopped, named, before)) say(`  ${line}`);
  if (!isConfirmed) return console.error("Nothing was changed. To do this, run again with --confirm.");

  const left = hostsLeft(new Set(stopped), plan);
  const ending = pLimit(256).map(left, ([target, own]) => endOn(session, ledger, target, own));
  const problems = (await withProgress(ending, () => "waiting for the jobs to save and end")).flat();
  if (problems.length === 0) say("Stopped. Only tpu-fleet restart starts those again.");
  await seeThrough(
    { ...session, ledger },
    [...left.keys()].map(({ host }) => host),
    interruption(),
  );
  if (problems.length === 0) return;
  const lines = ["Nothing starts those again, and a watchdog keeps trying to end and save them:", ...problems];
  throw new UserError(showText(harmless(lines.slice(0, mostListed).join("\n  ")), ledger.desired));
}

function describe(stopped: readonly string[], named: ReadonlySet<string>, before: Ledger): string[] {
  const whereIs = (replica: string): string => {
    const hosts = before.placements[replica]?.hosts;
    const place = hosts ? `on ${foldHosts(before, hosts)}` : replica in before.failed ? "failed" : "not running";
    return named.has(replica) ? place : `${place}, and cannot run without the others`;
  };
  if (stopped.length <= mostListed) return stopped.map((each) => `${showReplicas(before, [each])}: ${whereIs(each)}`);
  return [...groupBy(stopped, roleIdOf).values()].map((some) => {
    const seated = some.filter((replica) => replica in before.placements);
    return `${showReplicas(before, some)}: ${seated.length} on hosts`;
  });
}

/** The hosts that have yet to confirm that those replicas have left them, each with its own. */
function hostsLeft(replicas: ReadonlySet<string>, { ledger, slices }: Plan): Map<Target, string[]> {
  const stops = ledger.pendingStops.filter(({ replica }) => replicas.has(replica));
  const byHost = groupBy(
    stops.flatMap(({ replica, hosts }) => hosts.map((host) => ({ replica, host }))),
    ({ host }) => host,
  );
  const targets = targetsOf(ledger, { nodes: slices.flatMap(({ node }) => node ?? []), requests: [] });
  return new Map(
    targets.flatMap((target) => {
      const own = byHost.get(target.host)?.map(({ replica }) => replica);
      return own ? [[target, own] as const] : [];
    }),
  );
}

/** Resolves to what is not done there. */
async function endOn(
  { hosts }: LiveSession,
  plan: Ledger,
  target: Target,
  replicas: readonly string[],
): Promise<string[]> {
  try {
    await Promise.all(replicas.map((replica) => hosts.retire(target, replica, plan.generations[target.host] ?? 0)));
    const statuses = await hosts.ask([target], marginMs);
    if (!reportOf(target, statuses)) return [`${target.host} does not answer`];
    // A host that has heard of a later plan has ignored that call. Its own set-up is ending the job.
    const running = jobsOn(target, statuses).filter(({ replica }) => replicas.includes(replica));
    await Promise.all(running.map((job) => hosts.stop(target, job)));
    const unsaved = unsavedOn([target], statuses).filter(({ replica }) => replicas.includes(replica));
    for (const replica of new Set(unsaved.map((each) => each.replica))) await hosts.save(target, replica, true);
    return [];
  } catch (error) {
    if (!(error instanceof UserError)) throw error;
    return [`${target.host}: ${messageOf(error)}`];
  }
}
