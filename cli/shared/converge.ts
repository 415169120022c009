// The one loop in which commands wait for the fleet.

import { sum } from "../../fleet/collections.ts";
import { UserError } from "../../fleet/errors.ts";
import type { FleetEvent } from "../../fleet/events.ts";
import { bySlice } from "../../fleet/layout.ts";
import type { Ledger } from "../../fleet/ledger.ts";
import { rolesOf } from "../../fleet/roles.ts";
import { foldNames, namesOf, span } from "../../fleet/text.ts";
import { isWatched, readWatcher, takeLease } from "../../stack/watcher.ts";
import { keepLooking } from "../../watchdog/onlooker.ts";
import { isSettled } from "../../watchdog/settled.ts";
import type { Observation, Outcome, Round } from "../../watchdog/types.ts";
import { watchFleet } from "../../watchdog/watch.ts";
import type { LiveSession } from "./connect.ts";
import { eventLine } from "./event-line.ts";
import { exitCodes } from "./options.ts";
import { withProgress } from "./terminal.ts";

export interface Wait {
  readonly until: (round: Round) => boolean | Promise<boolean>;
  readonly signal?: AbortSignal;
  /** Between two looks, while it does not lead. */
  readonly everyMs?: number;
  /** How it takes the lack of a watchdog, if it never leads. */
  readonly unwatched?: Observation["unwatched"];
  /** The hosts that it need listen to, while it does not lead. By default, all. */
  readonly only?: (plan: Ledger) => readonly string[];
  /** It waits for a job to end, and not for the fleet to settle, so it never gives up. */
  readonly isPatient?: boolean;
  /** With this, it does the watchdog's work whenever the lease is free, and gives up in the end. */
  readonly leads?: {
    readonly onEvent: (event: FleetEvent) => void;
    /** What came of the command's own change. It then deletes no slice that merely looks sick. */
    readonly afterUp?: Outcome;
  };
}

/** Its roles may get ready one after another, which adds to this. */
const patienceMs = 90 * 60_000;

/** Returns the round in which `until` came true, or undefined on `signal`. */
export async function converge(session: LiveSession, wait: Wait): Promise<Round | undefined> {
  const { until, leads, signal = new AbortController().signal } = wait;
  const began = session.clock.now();
  const withinMs = patienceMs + sum(rolesOf(session.ledger.desired.config).map(({ readyTimeout = 0 }) => readyTimeout));
  for await (const { round, isBusy } of roundsOf(session, { ...wait, signal })) {
    if ((await until(round)) && !isBusy) return round;
    if (leads && !wait.isPatient && round.at - began > withinMs)
      throw new UserError(`The fleet has not settled after ${span(withinMs)}. See tpu-fleet status.`);
  }
  return undefined;
}

/** A leader `isBusy` while it has actions that its leaving would cut short. */
async function* roundsOf(
  session: LiveSession,
  { leads, signal, only, everyMs = 250, unwatched = "for now" }: Wait & { readonly signal: AbortSignal },
): AsyncGenerator<{ round: Round; isBusy?: boolean }> {
  const { store, home } = session;
  const absence = async (): Promise<Observation["unwatched"]> => ((await readWatcher(store)) ? undefined : unwatched);
  while (!signal.aborted) {
    const lease = leads && (await takeLease(store, home.location, true));
    if (lease)
      try {
        for await (const round of watchFleet(session, { ...leads, signal, lease }))
          yield { round, isBusy: round.seen.running.length + round.decision.actions.length > 0 };
        if (!signal.aborted && !lease.over.aborted) throw new UserError("The fleet has been destroyed.");
      } finally {
        await lease.release();
      }
    // The lease may be free and yet be kept for a deployed watchdog, so it is not asked for at every look.
    const tryAgainAt = session.clock.now() + 1000;
    for await (const round of keepLooking(session, { everyMs, signal, only, absence })) {
      if (leads && round.seen.unwatched && round.at > tryAgainAt) break;
      yield { round };
    }
  }
}

/** For a command whose results go to stdout, and that leads only on the side. */
export function showEvent(event: FleetEvent): void {
  const line = event.kind === "started" || event.kind === "stopped" ? undefined : eventLine(event);
  if (line) console.error(line);
}

/** How a command that has run no Pulumi leads, or one whose run has come to this. */
export const onTheSide = (ran: Omit<Outcome, "action"> = {}): Wait["leads"] => ({
  onEvent: showEvent,
  afterUp: { ...ran, action: { kind: "repair", scope: [], nodes: [], at: Date.now() } },
});

/** For a command that has changed the plan, as it ends. `last` is the latest round that it has seen. */
export async function warnIfUnwatched({ store }: LiveSession, last: Round | undefined): Promise<void> {
  if (await isWatched(store)) return;
  const billing = last?.decision.plan?.slices.filter(({ node }) => node && node.phase !== "deleting") ?? [];
  const hasWork = !last || [...last.decision.replicas.values()].some(({ isOver }) => !isOver);
  const bills = billing.length > 0 ? `, and ${namesOf(billing)} bills` : "";
  if (hasWork || bills)
    console.error(`No watchdog runs, so nothing more is started, restarted or released${bills}. Run: tpu-fleet watch`);
}

/** With no watchdog, nothing else would act on a change to the plan. */
export async function seeThrough(session: LiveSession, hosts: readonly string[], signal: AbortSignal): Promise<void> {
  if (await isWatched(session.store)) return;
  const slices = bySlice(hosts);
  const until = (round: Round): boolean => isSettled(round, session.ledger, (slice) => slices.has(slice));
  const settling = converge(session, { until, signal, leads: onTheSide() });
  const last = await withProgress(
    settling,
    () => `no watchdog runs, so this command sees to ${foldNames([...slices.keys()])}`,
  );
  if (!last) process.exitCode = exitCodes.interrupted;
  await warnIfUnwatched(session, last);
}
