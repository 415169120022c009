// What `wait` and `up --follow` both do as jobs end.
import { groupBy } from "../../fleet/collections.ts";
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
  for (const { error } of await Promise.all(saves))
    if (error) console.error(`warning: results are not saved: ${error}`);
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

export function conclude({ finished, failed }: Standing): void {
  if (finished.length > 0) console.log(`Finished: ${foldNames(finished)}`);
  for (const [why, alike] of groupBy(failed, ({ why }) => why)) console.log(`Failed: ${replicaNames(alike)}: ${why}`);
  process.exitCode = failed[0]?.exitCode ?? 0;
}
