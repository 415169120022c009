// What `wait` and `up --follow` both do as jobs end.

import pLimit from "p-limit";
import { targetsOf } from "../../control/session.ts";
import { updatePlan } from "../../control/stored-plan.ts";
import { surveyOf } from "../../control/survey.ts";
import { groupBy } from "../../fleet/collections.ts";
import { messageOf, SshError } from "../../fleet/errors.ts";
import { enabledRoles } from "../../fleet/gangs.ts";
import { poolNameOf, sliceOf } from "../../fleet/layout.ts";
import type { Ledger } from "../../fleet/ledger.ts";
import { once } from "../../fleet/memo.ts";
import { markOf } from "../../fleet/plan/memory.ts";
import { unsavedOn } from "../../fleet/results.ts";
import { roleIdOf, rolesOf } from "../../fleet/roles.ts";
import { withoutSecrets } from "../../fleet/secrets.ts";
import { foldNames } from "../../fleet/text.ts";
import type { FinalFailure, ReplicaState } from "../../watchdog/replicas.ts";
import type { Round } from "../../watchdog/types.ts";
import type { LiveSession } from "../shared/connect.ts";
import { replicaNames } from "../shared/options.ts";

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

/** With no watchdog, records finishes as one would, so that they and their results outlast the slice. */
export async function keepFinishes(session: LiveSession, { seen, decision }: Round): Promise<void> {
  const { events, facts, plan } = decision;
  const finishes = Object.entries(facts?.finished ?? {});
  if (!seen.unwatched || seen.applied.needsMigrating || seen.ledger.isRebuilt || finishes.length === 0) return;
  let news = finishes;
  const withFinishes = (latest: Ledger): Ledger => {
    // Someone may have recorded one since, or have given the replica other work.
    news = finishes.filter(
      ([each, mark]) => !(each in latest.finished) && mark === markOf(roleIdOf(each), latest.desired),
    );
    const attemptOf = (replica: string): number =>
      Math.max(facts?.attempts[replica] ?? 0, latest.past[replica]?.attempt ?? 0);
    return {
      ...latest,
      finished: { ...latest.finished, ...Object.fromEntries(news) },
      past: { ...latest.past, ...Object.fromEntries(news.map(([each]) => [each, { attempt: attemptOf(each) }])) },
      lastEndpoints: { ...plan?.ledger.lastEndpoints, ...latest.lastEndpoints },
    };
  };
  await updatePlan(session, seen.ledger, withFinishes).catch((error: unknown) => warn(session, error));
  if (news.length === 0) return;
  const isNews = new Set(news.map(([replica]) => replica));
  await session.journal.append(events.filter(({ kind, replica = "" }) => kind === "finished" && isNews.has(replica)));
  await saveResults({ ...session, ledger: seen.ledger }, isNews).catch((error: unknown) => warn(session, error));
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
async function saveResults(session: LiveSession, replicas: ReadonlySet<string>): Promise<void> {
  const { ledger, hosts } = session;
  const roles = rolesOf(ledger.desired.config).filter((role) => role.replicas.some((each) => replicas.has(each)));
  const pools = new Set(roles.flatMap((role) => role.pools));
  const targets = targetsOf(ledger, await surveyOf(session)).filter(({ host }) =>
    pools.has(poolNameOf(sliceOf([host]))),
  );
  const statuses = await hosts.ask(targets, 1000);
  const unsaved = targets.flatMap((target) =>
    unsavedOn(target, statuses).flatMap(({ replica }) => (replicas.has(replica) ? { target, replica } : [])),
  );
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

export async function conclude(session: LiveSession, { finished, failed }: Standing): Promise<void> {
  const ended = new Set([...finished, ...failed.map(({ replica }) => replica)]);
  await saveResults(session, ended).catch((error: unknown) => warn(session, error));
  if (finished.length > 0) console.log(`Finished: ${foldNames(finished)}`);
  for (const [why, alike] of groupBy(failed, ({ why }) => why))
    console.log(withoutSecrets(`Failed: ${replicaNames(alike)}: ${why}`, session.ledger.desired));
  process.exitCode = failed[0]?.exitCode ?? 0;
}
