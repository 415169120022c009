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
import { describeUnmatched, unmatchedIn, unsavedOn } from "../../fleet/results.ts";
import { isNews, type Run, type Runs, withNews } from "../../fleet/runs.ts";
import { withoutSecrets } from "../../fleet/secrets.ts";
import { foldNames } from "../../fleet/text.ts";
import type { FinalFailure, ReplicaState } from "../../watchdog/replicas.ts";
import type { Round } from "../../watchdog/types.ts";
import type { LiveSession } from "../shared/connect.ts";
import { replicaNames } from "../shared/options.ts";
import { say } from "../shared/output.ts";

export interface Standing {
  readonly finished: readonly string[];
  readonly failed: readonly (FinalFailure & { readonly replica: string })[];
  readonly left: readonly { readonly replica: string; readonly state: ReplicaState }[];
}

export function standingOf({ seen, decision }: Round, replicas: readonly string[]): Standing {
  const configured = new Set(enabledRoles(seen.ledger).flatMap((role) => role.replicas));
  // A script must not take a job that someone has switched off for one that finished.
  const removed = { why: "it was removed or switched off", exitCode: 1 };
  const all = replicas.map((replica) => ({ replica, ...decision.replicas.get(replica) }));
  return {
    finished: all.flatMap(({ replica, state }) => (state === "finished" ? replica : [])),
    failed: all.flatMap(({ replica, failure = configured.has(replica) ? undefined : removed }) =>
      failure ? { replica, ...failure } : [],
    ),
    left: all.flatMap(({ replica, state, isOver }) => (state && !isOver ? { replica, state } : [])),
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

export function progressLine({ seen }: Round, { left, failed }: Standing): string {
  const parts = [...groupBy(left, ({ state }) => state)].map(([state, alike]) => `${replicaNames(alike)} (${state})`);
  const unaided = seen.unwatched && left.some(({ state }) => stalled.includes(state));
  return [
    `waiting for ${parts.join("; ")}`,
    ...(failed.length > 0 ? [`${replicaNames(failed)} failed`] : []),
    ...(unaided ? ["no watchdog runs"] : []),
  ].join("; ");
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

export async function conclude(session: LiveSession, round: Round, { finished, failed }: Standing): Promise<void> {
  const ended = new Set([...finished, ...failed.map(({ replica }) => replica)]);
  const { ledger, cloud } = round.seen;
  const pools = new Set(
    enabledRoles(ledger).flatMap((role) => (role.replicas.some((each) => ended.has(each)) ? role.pools : [])),
  );
  const targets = (cloud ? targetsOf(ledger, cloud) : []).filter(({ host }) => pools.has(poolNameOf(sliceOf([host]))));
  const statuses = await session.hosts.ask(targets, 1000);
  await saveResults(session, { ...round, seen: { ...round.seen, statuses } }, ended);
  for (const each of unmatchedIn(statuses)
    .filter(({ replica }) => ended.has(replica))
    .slice(0, 5))
    console.error(`warning: ${describeUnmatched(each)}`);
  if (finished.length > 0) say(`Finished: ${foldNames(finished)}`);
  for (const [why, alike] of groupBy(failed, ({ why }) => why))
    say(withoutSecrets(`Failed: ${replicaNames(alike)}: ${why}`, session.ledger.desired));
  process.exitCode = failed[0]?.exitCode ?? 0;
}
