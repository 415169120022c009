// The watchdog's lease, for real processes and real runs of Pulumi.

import { randomUUID } from "node:crypto";
import { hostname } from "node:os";
import { setTimeout as sleep } from "node:timers/promises";
import { systemClock } from "../control/clock.ts";
import type { Holder } from "../control/lease.ts";
import { isExpired, Lease, outliveLease, readLease } from "../control/lease.ts";
import type { Store } from "../control/ports.ts";
import { UserError } from "../fleet/errors.ts";
import { birthOf, endProcessesWith, mayBeAlive, thisMachine } from "./processes.ts";
import { endOrphanedRuns, runVariable } from "./run-folder.ts";

export const isHere = ({ machine }: Holder): boolean => machine === thisMachine();
const isDead = (holder: Holder): boolean => isHere(holder) && !mayBeAlive(holder.pid, holder.birth);

/** The watchdog that acts on the stack, wherever it runs. */
export async function readWatcher(store: Store): Promise<Holder | undefined> {
  const lease = await readLease(store);
  return lease.holder && !isExpired(lease) && !isDead(lease.holder) ? lease.holder : undefined;
}

/** Whether a watchdog will still be there when the commands that are running have ended. */
export async function isWatched(store: Store): Promise<boolean> {
  const watcher = await readWatcher(store);
  return watcher !== undefined && !watcher.isCommand;
}

export const describeWatcher = (holder: Holder): string =>
  isHere(holder) ? `pid ${holder.pid}` : `on ${holder.hostname}`;

/** Undefined while another has it. `home` is this machine's folder for the stack. */
export async function takeLease(store: Store, home: string, isCommand?: true): Promise<Lease | undefined> {
  const { pid, env } = process;
  const deployment = env.TPU_FLEET_DEPLOYED || undefined;
  const me = { id: randomUUID(), hostname: hostname(), machine: thisMachine(), pid, birth: birthOf(pid), deployment };
  const { holder: before } = await readLease(store);
  const lease = await Lease.take({ store, clock: systemClock }, { ...me, isCommand }, isDead);
  // One that was only suspended could wake with its run, and write the state over its successor's.
  if (lease) endOrphanedRuns(home, before && isHere(before) ? before.pid : undefined);
  return lease;
}

/** For a repair's program. Kills the whole run before a successor may act, since its watchdog may be dead. */
export async function bindRunToLease(store: Store, id: string): Promise<void> {
  // The watchdog may not have heard yet that an edit has moved the Store, and would be going by the old one's plan.
  if ((await readLease(store)).holder?.id !== id)
    throw new UserError(`Its watchdog has no lease in ${store.location}.`);
  // These timers must not keep a program alive that has done its work.
  const clock = { ...systemClock, now: Date.now, sleep: (ms: number) => sleep(ms, undefined, { ref: false }) };
  void outliveLease({ store, clock }, id).then(() => endProcessesWith(runVariable, process.env[runVariable] ?? ""));
}
