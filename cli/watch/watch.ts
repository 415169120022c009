// A watchdog's life: it waits for a fleet, stands by until it has the lease, and watches for as long as it has both.

import { systemClock } from "../../control/clock.ts";
import type { Lease } from "../../control/lease.ts";
import { tries } from "../../control/retry.ts";
import { longestBackoffMs } from "../../fleet/backoff.ts";
import { messageOf, UserError } from "../../fleet/errors.ts";
import type { FleetEvent } from "../../fleet/events.ts";
import { once } from "../../fleet/memo.ts";
import { span } from "../../fleet/text.ts";
import { describeWatcher, readWatcher, takeLease } from "../../stack/watcher.ts";
import { isSettled } from "../../watchdog/settled.ts";
import { troubleKinds } from "../../watchdog/trouble-kinds.ts";
import type { Round } from "../../watchdog/types.ts";
import { type WatchOptions, watchFleet } from "../../watchdog/watch.ts";
import { indexKeeper } from "../runs/read.ts";
import type { LiveSession } from "../shared/connect.ts";
import { converge } from "../shared/converge.ts";
import { eventLine } from "../shared/event-line.ts";
import { findFleet } from "../shared/open-fleet.ts";
import { interruption } from "../shared/options.ts";
import { unsharedStore } from "../shared/watcher.ts";
import { viewPublisher } from "../status/view.ts";

const standByEveryMs = 3000;

function print(event: FleetEvent): void {
  const line = eventLine(event);
  if (line) console.log(line);
}

export async function watch(stack: string, isOnce: boolean): Promise<void> {
  const signal = interruption();
  if (isOnce) return watchOnce(stack, signal);
  // It is kept between two fleets, so that no one takes this watchdog for dead after a `down`.
  let lease: Lease | undefined;
  try {
    for (let session = await awaitFleet(stack, signal); session; session = await awaitFleet(stack, signal)) {
      if (lease?.over.aborted || lease?.store.location !== session.store.location) {
        await lease?.release();
        lease = await standBy(session, signal);
      }
      if (lease) await watchForGood(session, { signal, lease, onEvent: print });
    }
  } finally {
    await lease?.release();
  }
}

async function watchOnce(stack: string, signal: AbortSignal): Promise<void> {
  const session = await findFleet(stack);
  if (!session) return console.log(`Stack ${stack} has no fleet, so there is nothing to repair.`);
  const watcher = await readWatcher(session.store);
  if (watcher) throw new UserError(`A watchdog is already running for stack ${stack} (${describeWatcher(watcher)}).`);
  // A job that keeps failing would otherwise hold this up for as long as its restarts last.
  const patientUntil = Date.now() + longestBackoffMs(session.ledger.desired.config.watchdog.backoff) + 60_000;
  const until = (round: Round): boolean => {
    const isExpecting = round.decision.expecting || backingOff(round).some(({ dueAt }) => dueAt <= patientUntil);
    return (
      isSettled(round, session.ledger) && (!isExpecting || round.decision.troubles.some(({ kind }) => kind === "blind"))
    );
  };
  const last = await converge(session, { until, signal, leads: { onEvent: print } });
  if (!last) return;
  const failure = last.decision.troubles.find(({ kind }) => troubleKinds[kind].haltsRepairs || kind === "unreadable");
  if (failure) throw new UserError(failure.reason);
  const [down] = backingOff(last);
  if (down)
    throw new UserError(
      `${down.replica} is still down: ${down.why}. Its next try is due in ${span(down.dueAt - last.at)}, if a watchdog runs.`,
    );
}

/** The replicas that are down, and that wait out a back-off before the next step. */
function backingOff({ at, decision }: Round): { replica: string; dueAt: number; why: string }[] {
  return Object.entries(decision.history.jobs).flatMap(([replica, { outage }]) =>
    outage && outage.step !== "give-up" && outage.dueAt > at && decision.gangs.has(replica)
      ? { replica, ...outage }
      : [],
  );
}

async function watchForGood(session: LiveSession, options: WatchOptions): Promise<void> {
  if (await session.slices.google.expires())
    console.error("warning: these Google credentials will expire. To walk away, use tpu-fleet watch --deploy.");
  const unshared = unsharedStore(session.store);
  if (unshared) console.error(`warning: ${unshared.reason}; ${unshared.next}`);
  const publish = viewPublisher(session, options.lease);
  const keepIndex = indexKeeper({ store: session.store, google: session.slices.google }, session.ledger);
  const { bucket } = session.ledger.desired.config;
  for await (const round of watchFleet(session, options)) {
    publish(round);
    keepIndex(round.seen.ledger);
    // On some backends the store is there.
    if (round.seen.ledger.desired.config.bucket !== bucket) return;
  }
}

async function standBy({ store, home }: LiveSession, signal: AbortSignal): Promise<Lease | undefined> {
  const sayOnce = once((line: string) => console.log(line));
  for await (const _ of tries(systemClock, { firstMs: 500, mostMs: standByEveryMs, signal })) {
    try {
      const lease = await takeLease(store, home.location);
      if (lease) return lease;
      const watcher = await readWatcher(store);
      if (watcher) sayOnce(`A watchdog is already running (${describeWatcher(watcher)}), so this one stands by.`);
    } catch (error) {
      sayOnce(`The lease in ${store.location} cannot be taken, and is tried again: ${messageOf(error)}`);
    }
  }
  return undefined;
}

/** With no ledger there is nothing to repair: the fleet was never launched, or is being destroyed. */
async function awaitFleet(stack: string, signal: AbortSignal): Promise<LiveSession | undefined> {
  if (signal.aborted) return undefined;
  for await (const count of tries(systemClock, { firstMs: 1000, mostMs: 15_000, signal })) {
    const session = await findFleet(stack);
    if (session) return session;
    if (count === 0) console.log(`Stack ${stack} has no fleet, so there is nothing to repair until the next up.`);
  }
  return undefined;
}
