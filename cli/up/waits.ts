// How `up` waits for hosts while someone else acts, or no one does.

import type { RunResult } from "../../control/run.ts";
import { UserError } from "../../fleet/errors.ts";
import type { GangView } from "../../fleet/gang-state.ts";
import { locate } from "../../fleet/layout.ts";
import type { Ledger } from "../../fleet/ledger.ts";
import { withoutSecrets } from "../../fleet/secrets.ts";
import { hasTrialEnded, lacksReadyReceipt } from "../../fleet/tasks.ts";
import { span } from "../../fleet/text.ts";
import { keepLooking } from "../../watchdog/onlooker.ts";
import type { Round, Trouble } from "../../watchdog/types.ts";
import { type Audience, hasFailedSetUp, settleDeadlineMs } from "../../watchdog/watch.ts";
import type { LiveSession } from "../shared/connect.ts";
import { isDialling } from "../shared/replicas.ts";
import { trackWatcher } from "../shared/watcher.ts";

/** Troubles that are no failure of this `up`. */
const passedOver = ["grant", "disk", "failing", "stalled", "no-heartbeat", "looping", "protected", "stale"];
const stopsRepairs = ["repair-failed", "blind"];

const isProblem = ({ kind }: Trouble): boolean => !passedOver.includes(kind);

/** By slice; one of the whole fleet's has none. */
export function problemsOf(
  { seen, decision }: Round,
  troubles = decision.troubles,
): { slice?: string; text: string }[] {
  const neverReady = [...decision.gangs.values()].filter(
    ({ gang, state }) => gang.role.ready && state === "crashed" && !seen.applied.attempts.has(gang.replica),
  );
  return [
    ...troubles.filter(isProblem).map(({ slice, reason, next }) => ({ slice, text: `${reason}; ${next}` })),
    ...neverReady.map(({ gang, why }) => ({
      slice: gang.slice.name,
      text: withoutSecrets(`${gang.replica} ended before it was ready: ${why}`, seen.ledger.desired),
    })),
  ];
}

/** For a wait that may have been cut short. */
export function refuseIfCutShort(signal: AbortSignal, wait?: { began: number; ledger: Ledger }): void {
  if (signal.aborted) throw new UserError("Interrupted. Run up again to finish what was begun.");
  if (wait && Date.now() - wait.began > settleDeadlineMs(wait.ledger))
    throw new UserError(`The fleet is not up after ${span(settleDeadlineMs(wait.ledger))}. See tpu-fleet status.`);
}

async function lookUntil<T>(
  session: LiveSession,
  options: Audience,
  answer: (round: Round) => Promise<T | undefined> | T | undefined,
): Promise<T> {
  const began = Date.now();
  try {
    for await (const round of keepLooking(session, { everyMs: 250 })) {
      refuseIfCutShort(options.signal, { began, ledger: session.ledger });
      const found = await answer(round);
      if (found) return found;
      options.onRound?.(round);
    }
    throw new Error("The looks have ended");
  } finally {
    session.hosts.close();
  }
}

/** With the lock free, so that repairs go on. */
export async function awaitTrial(session: LiveSession, { failures }: RunResult, options: Audience): Promise<void> {
  const slices = failures.flatMap(({ slice }) => slice ?? []);
  await lookUntil(session, options, ({ at, seen, decision }) => {
    const nodes = new Map(
      slices.map((slice) => [slice, decision.plan?.slices.find(({ name }) => name === slice)?.node]),
    );
    if (hasTrialEnded(nodes, seen.statuses)) return true;
    const { silence } = seen.ledger.desired.config.watchdog;
    for (const [host, status] of seen.statuses)
      if (nodes.has(locate(host).slice) && "since" in status && at - status.since > silence)
        throw new UserError(
          `${host} has stopped answering while the edit was tried there, so it went no further, and the fleet keeps its last config.`,
        );
    return undefined;
  });
}

/** Until the watchdog has started the work of these slices and all that needs it, or has met a problem there, or is gone. */
export function awaitWatchdog(session: LiveSession, slices: string[], options: Audience): Promise<string[]> {
  const watcher = trackWatcher(session.store);
  return lookUntil(session, options, async (round) => {
    const { seen, decision } = round;
    // An incident may be left from before this `up`.
    const isCurrent = ({ kind, slice = "", provisional }: Trouble): boolean =>
      !provisional && (kind !== "set-up-failed" || hasFailedSetUp(decision, slice));
    const troubles = decision.troubles.filter((each) =>
      each.slice ? isCurrent(each) : stopsRepairs.includes(each.kind),
    );
    const all = problemsOf(round, troubles);
    const problems = all.filter(({ slice }) => !slice || slices.includes(slice));
    const troubled = new Set(problems.map(({ slice }) => slice));
    const isAwaited = (view: GangView): boolean => {
      const { slice, needs } = view.gang;
      // What needs a role that is in trouble may never start.
      const isOurs = needs.length > 0 ? all.length === 0 : slices.includes(slice.name) && !troubled.has(slice.name);
      const isUnheard = view.state === "unknown" && (slices.includes(slice.name) || isDialling(round, view));
      return (
        isOurs && (isUnheard || ["pending", "unset"].includes(view.state) || lacksReadyReceipt(view, seen.applied))
      );
    };
    const isOver = troubled.has(undefined) || !(await watcher()) || ![...decision.gangs.values()].some(isAwaited);
    return isOver ? problems.map(({ text }) => text) : undefined;
  });
}
