// What `wait` and `up --follow` both do as jobs end.
import pLimit from "p-limit";
import { targetsOf } from "../../control/session.ts";
import { surveyOf } from "../../control/survey.ts";
import { groupBy } from "../../fleet/collections.ts";
import { messageOf, SshError } from "../../fleet/errors.ts";
import { poolNameOf, sliceOf } from "../../fleet/layout.ts";
import { unsavedOn } from "../../fleet/results.ts";
import { rolesOf } from "../../fleet/roles.ts";
import { withoutSecrets } from "../../fleet/secrets.ts";
import { foldNames } from "../../fleet/text.ts";
import { act } from "../../watchdog/act.ts";
import type { Round } from "../../watchdog/types.ts";
import type { LiveSession } from "../shared/connect.ts";
import { replicaNames } from "../shared/options.ts";
import { remember } from "../shared/remember.ts";
import type { Standing } from "./standing.ts";

/** States from which only a watchdog, or a person, brings a replica back. */
const stalled = ["crashed", "hung", "interrupted", "waiting"];

/** As a watchdog would, so that a finish and its results outlast the slice. */
export async function keepFinishes(session: LiveSession, round: Round): Promise<void> {
  const { actions, events, history } = round.decision;
  const finishes = events.filter(({ kind }) => kind === "finished");
  if (finishes.length === 0) return;
  const marks = finishes.map(({ replica = "" }) => [replica, { finished: history.jobs[replica]?.finished }]);
  await remember(session, round, Object.fromEntries(marks));
  await session.journal.append(finishes);
  const saves = actions.flatMap((action) =>
    action.kind === "save" ? act(action, session, new AbortController().signal) : [],
  );
  for (const { error } of await Promise.all(saves)) if (error) warn(session, error);
}

export function progressLine({ left, failed }: Standing, watched: boolean): string {
  const parts = [...groupBy(left, ({ state }) => state)].map(([state, alike]) => `${replicaNames(alike)} (${state})`);
  const unaided = !watched && left.some(({ state }) => stalled.includes(state));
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

const warn = ({ ledger }: LiveSession, error: unknown): void =>
  console.error(`warning: results are not saved: ${withoutSecrets(messageOf(error), ledger.desired)}`);

export async function conclude(session: LiveSession, { finished, failed }: Standing): Promise<void> {
  const ended = new Set([...finished, ...failed.map(({ replica }) => replica)]);
  await saveResults(session, ended).catch((error: unknown) => warn(session, error));
  if (finished.length > 0) console.log(`Finished: ${foldNames(finished)}`);
  for (const [why, alike] of groupBy(failed, ({ why }) => why))
    console.log(withoutSecrets(`Failed: ${replicaNames(alike)}: ${why}`, session.ledger.desired));
  process.exitCode = failed[0]?.exitCode ?? 0;
}
