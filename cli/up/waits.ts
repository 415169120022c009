// How `up` waits for hosts while someone else acts, or no one does.

import type { RunResult } from "../../control/run.ts";
import type { TpuNode } from "../../fleet/cloud.ts";
import { UserError } from "../../fleet/errors.ts";
import type { GangView } from "../../fleet/gang-state.ts";
import { hostStatus } from "../../fleet/host-status.ts";
import { hasTrialEnded, lacksReadyReceipt } from "../../fleet/tasks.ts";
import { foldNames } from "../../fleet/text.ts";
import { keepLooking } from "../../watchdog/onlooker.ts";
import type { Round, Trouble } from "../../watchdog/types.ts";
import { settleDeadlineMs, type WatchOptions } from "../../watchdog/watch.ts";
import { watcherOf } from "../shared/claim.ts";
import type { LiveSession } from "../shared/connect.ts";

/** Troubles that are no failure of this `up`. */
const passedOver = ["grant", "disk", "failing", "stalled", "no-heartbeat", "looping", "protected", "stale"];

export const isProblem = ({ kind }: Trouble): boolean => !passedOver.includes(kind);

/** Looks on until `isOver`, and returns the last look. */
async function lookUntil(
  session: LiveSession,
  { signal, onRound }: WatchOptions,
  isOver: (round: Round) => boolean,
): Promise<Round | undefined> {
  const deadline = Date.now() + settleDeadlineMs;
  try {
    for await (const round of keepLooking(session, { everyMs: 250, signal })) {
      if (isOver(round) || round.at > deadline) return round;
      onRound?.(round);
    }
    return undefined;
  } finally {
    session.hosts.close();
  }
}

/** With the lock free, so that repairs go on. */
export async function awaitTrial(session: LiveSession, { failures }: RunResult, options: WatchOptions): Promise<void> {
  const slices = failures.flatMap(({ slice }) => slice ?? []);
  console.error(`Trying the edit on ${foldNames(slices)} first.`);
  await lookUntil(session, options, ({ seen, decision }) => {
    const nodeOf = (slice: string): TpuNode | undefined =>
      decision.plan?.slices.find(({ name }) => name === slice)?.node;
    return hasTrialEnded(new Map(slices.map((slice) => [slice, nodeOf(slice)])), seen.statuses);
  });
}

/** Until the watchdog has started the work of these slices and all that needs it, or has met trouble there, or is gone. */
export async function awaitWatchdog(session: LiveSession, slices: string[], options: WatchOptions): Promise<Trouble[]> {
  const troublesOf = ({ decision }: Round): Trouble[] =>
    decision.troubles.filter((each) => isProblem(each) && !each.provisional && slices.includes(each.slice ?? ""));
  const last = await lookUntil(session, options, (round) => {
    const { applied, statuses } = round.seen;
    const troubled = new Set(troublesOf(round).map(({ slice }) => slice));
    const views = [...round.decision.gangs.values()];
    const isUnderWay = (view: GangView): boolean =>
      ["pending", "unset"].includes(view.state) ||
      lacksReadyReceipt(view, applied) ||
      Boolean(view.targets?.some((target) => !hostStatus(target, statuses)));
    // What needs a role that is in trouble will not start.
    const awaited = views.filter(({ gang }) =>
      gang.needs.length > 0 && troubled.size > 0 ? false : slices.includes(gang.slice.name) || gang.needs.length > 0,
    );
    return (
      !watcherOf(session.store) || !awaited.some((view) => !troubled.has(view.gang.slice.name) && isUnderWay(view))
    );
  });
  if (!last) throw new UserError("Interrupted. The watchdog goes on with what was begun.");
  return troublesOf(last);
}
