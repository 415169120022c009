// What `wait` and `up --follow` both do as jobs end.

import pLimit from "p-limit";
import { targetsOf } from "../../control/session.ts";
import { updatePlan } from "../../control/stored-plan.ts";
import { groupBy } from "../../fleet/collections.ts";
import { messageOf, SshError } from "../../fleet/errors.ts";
import { enabledRoles } from "../../fleet/gangs.ts";
import { poolNameOf, sliceOf } from "../../fleet/layout.ts";
import { once } from "../../fleet/memo.ts";
import { withRuns } from "../../fleet/plan/runs.ts";
import { namePoints, type Points, pointsIn, showText } from "../../fleet/points.ts";
import { describeUnmatched, unmatchedIn, unsavedOn } from "../../fleet/results.ts";
import { currentRun, isNews, type Run, type Runs, withNews } from "../../fleet/runs.ts";
import { withoutSecrets } from "../../fleet/secrets.ts";
import { foldNames } from "../../fleet/text.ts";
import { harmless } from "../../host/terminal-text.ts";
import type { FinalFailure, ReplicaState } from "../../watchdog/replicas.ts";
import type { Round } from "../../watchdog/types.ts";
import type { LiveSession } from "../shared/connect.ts";
import { printJson, say } from "../shared/output.ts";

export interface Standing {
  readonly finished: readonly string[];
  readonly stopped: readonly string[];
  readonly failed: readonly (FinalFailure & { readonly replica: string })[];
  readonly left: readonly { readonly replica: string; readonly state: ReplicaState; readonly waitsFor?: string }[];
}

export function standingOf({ seen, decision }: Round, replicas: readonly string[]): Standing {
  const configured = new Set(enabledRoles(seen.ledger).flatMap((role) => role.replicas));
  // A script must not take a job that someone has switched off for one that finished.
  const removed = { why: "it was removed or switched off", exitCode: 1 };
  const all = replicas.map((replica) => ({ replica, ...decision.replicas.get(replica) }));
  return {
    finished: all.flatMap(({ replica, state }) => (state === "finished" ? replica : [])),
    stopped: all.flatMap(({ replica, state }) => (state === "stopped" ? replica : [])),
    failed: all.flatMap(({ replica, failure = configured.has(replica) ? undefined : removed }) =>
      failure ? { replica, ...failure } : [],
    ),
    left: all.flatMap(({ replica, state, isOver, waitsFor }) => (state && !isOver ? { replica, state, waitsFor } : [])),
  };
}

/** States from which only a watchdog, or a person, brings a replica back. */
const stalled = ["crashed", "hung", "interrupted", "waiting"];

/** With no watchdog, records finishes and saves their results as one would, so that both outlast the slice. */
export function finishKeeper(session: LiveSession): (round: Round) => Promise<void> {
  let savedAt = 0;
  return async (round) => {
    const { seen, decision } = round;
    if (!seen.unwatched || !decision.plan) return;
    const { runs } = decision.plan.ledger;
    const finishes = Object.entries(runs).flatMap(([replica, all]) => {
      const news = all.filter((run) => run.finished && isNews(run, seen.ledger.runs[replica]));
      return news.length > 0 ? [[replica, news] as const] : [];
    });
    await recordFinishes(session, round, Object.fromEntries(finishes)).catch((error: unknown) => warn(session, error));
    if (round.at < savedAt + saveAgainMs) return;
    const saving = [...decision.replicas].flatMap(([replica, { state }]) => (state === "saving" ? replica : []));
    if (saving.length === 0) return;
    await saveResults(session, round, new Set(saving));
    savedAt = session.clock.now();
  };
}

const saveAgainMs = 2000;

async function recordFinishes(session: LiveSession, { seen, decision }: Round, finishes: Runs): Promise<void> {
  if (seen.applied.needsMigrating || seen.ledger.isRebuilt || Object.keys(finishes).length === 0) return;
  let first: string[] = [];
  await updatePlan(session, seen.ledger, (latest) => {
    // Someone may have recorded one since.
    const isFirst = ([replica, all]: [string, Run[]]): boolean =>
      all.some(({ id }) => !latest.runs[replica]?.some((run) => run.id === id && run.finished));
    first = Object.entries(finishes).flatMap((entry) => (isFirst(entry) ? entry[0] : []));
    return withRuns(latest, withNews(latest.runs, finishes));
  });
  const events = decision.events.filter(({ kind, replica = "" }) => kind === "finished" && first.includes(replica));
  await session.journal.append(events);
}

const replicaNames = (some: readonly { replica: string }[]): string => foldNames(some.map(({ replica }) => replica));

export function progressLine({ seen }: Round, { left, failed }: Standing): string {
  const alike = groupBy(left, ({ state, waitsFor }) => (waitsFor ? `waiting for ${waitsFor}` : state));
  const parts = [...alike].map(([state, some]) => `${replicaNames(some)} (${state})`);
  const unaided = seen.unwatched && left.some(({ state }) => stalled.includes(state));
  const clauses = [
    `waiting for ${parts.join("; ")}`,
    ...(failed.length > 0 ? [`${replicaNames(failed)} failed`] : []),
    ...(unaided ? ["no watchdog runs"] : []),
  ];
  return showText(harmless(clauses.join("; ")), seen.ledger.desired);
}

const remindEveryMs = 10_000;

/** Returns what takes each look while output is followed, and says now and then why a replica has none. */
export function showWaiting(): (round: Round, standing: Standing) => void {
  let said: { line: string; at: number } | undefined;
  return (round, standing) => {
    const left = standing.left.filter(({ state }) => state !== "running");
    const line = left.length > 0 ? progressLine(round, { ...standing, left }) : "";
    if (!said || line === said.line) said = { line: said?.line ?? "", at: round.at };
    else if (round.at > said.at + remindEveryMs) {
      if (line) console.error(line);
      said = { line, at: round.at };
    }
  };
}

/** A `fetch` or `jobs` may come next, before the host or the watchdog has got round to it. */
async function saveResults(session: LiveSession, { seen }: Round, replicas: ReadonlySet<string>): Promise<void> {
  const { hosts } = session;
  const targets = seen.cloud ? targetsOf(seen.ledger, seen.cloud) : [];
  const unsaved = unsavedOn(targets, seen.statuses).filter(({ replica }) => replicas.has(replica));
  await pLimit(16).map(unsaved, ({ target, replica }) =>
    // Its slice is released as soon as another has saved them.
    hosts.save(target, replica, true).catch((error: unknown) => {
      if (!(error instanceof SshError)) warn(session, error);
    }),
  );
}

const sayOnce = once((line: string) => console.error(line));
const warn = ({ ledger }: LiveSession, error: unknown): void =>
  sayOnce(`warning: results are not saved: ${withoutSecrets(messageOf(error), ledger.desired)}`);

/** `hosts` are all that may hold their results, where that is known. */
export async function conclude(
  session: LiveSession,
  round: Round,
  standing: Standing,
  hosts?: readonly string[],
): Promise<void> {
  const ended = new Set([...standing.finished, ...standing.stopped, ...standing.failed.map(({ replica }) => replica)]);
  const { ledger, cloud } = round.seen;
  const pools = new Set(
    enabledRoles(ledger).flatMap((role) => (role.replicas.some((each) => ended.has(each)) ? role.pools : [])),
  );
  const targets = (cloud ? targetsOf(ledger, cloud) : []).filter(({ host }) =>
    hosts ? hosts.includes(host) : pools.has(poolNameOf(sliceOf([host]))),
  );
  const statuses = await session.hosts.ask(targets, 1000);
  await saveResults(session, { ...round, seen: { ...round.seen, statuses } }, ended);
  for (const each of unmatchedIn(statuses)
    .filter(({ replica }) => ended.has(replica))
    .slice(0, 5))
    console.error(`warning: ${showText(describeUnmatched(each), ledger.desired)}`);
  const runIdOf = (replica: string): string | undefined =>
    currentRun(replica, round.decision.plan?.ledger ?? ledger)?.id;
  const failed = standing.failed.map((each) => ({ ...each, why: showText(harmless(each.why), ledger.desired) }));
  tellEnding({ ...standing, failed }, pointsIn(ledger.desired), runIdOf);
}

/** Prints the ending, and sets the exit code. A replica that was stopped is no failure. */
export function tellEnding(
  { finished, stopped, failed }: Omit<Standing, "left">,
  points: Points,
  runIdOf: (replica: string) => string | null | undefined,
): void {
  if (finished.length > 0) say(`Finished: ${namePoints(foldNames(finished), points)}`);
  if (stopped.length > 0) say(`Stopped: ${namePoints(foldNames(stopped), points)}`);
  for (const [why, alike] of groupBy(failed, ({ why }) => why))
    say(`Failed: ${namePoints(replicaNames(alike), points)}: ${why}`);
  const rowOf = (replica: string): object => ({
    replica,
    runId: runIdOf(replica) ?? null,
    point: points[replica] ?? {},
  });
  const exitCode = failed[0]?.exitCode ?? 0;
  printJson({
    exitCode,
    finished: finished.map(rowOf),
    stopped: stopped.map(rowOf),
    failed: failed.map((each) => ({ ...rowOf(each.replica), ...each })),
  });
  process.exitCode = exitCode;
}
