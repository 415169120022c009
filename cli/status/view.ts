// The watchdog's latest status, kept in the store. Reading it takes no Pulumi run, no API and no host.
import { z } from "zod";
import { Google } from "../../cloud/google.ts";
import type { Lease } from "../../control/lease.ts";
import { Paced } from "../../control/paced.ts";
import { parseJson } from "../../fleet/collections.ts";
import { Backend } from "../../stack/backend.ts";
import { projectName } from "../../stack/project.ts";
import { storeBesideState } from "../../stack/store.ts";
import { readWatcher } from "../../stack/watcher.ts";
import type { Round } from "../../watchdog/types.ts";
import type { LiveSession } from "../shared/connect.ts";
import { rosterOf, rosterSchema, select } from "../shared/selection.ts";
import { essenceOf, statusSchema } from "./format.ts";
import { readLock } from "./lock.ts";
import { statusOf, withWatchdog } from "./status.ts";

const file = "view.json";
/** When nothing has changed. */
const refreshMs = 10_000;
const oldestMs = 30_000;
/** A large fleet is always changing somewhere, and its view is long. */
const gapMsPerHost = 2;

const viewSchema = z.object({
  /** Of the lease that it was written under, and of the state that it was judged by. */
  lease: z.string(),
  stamp: z.string(),
  roster: rosterSchema,
  status: statusSchema,
});

/** Returns what takes each round. A view that cannot be written only makes `status` look for itself. */
export function viewPublisher({ store, clock, engine, ledger }: LiveSession, lease: Lease): (round: Round) => void {
  let latest: { round: Round; stamp?: string };
  let written = { at: 0, essence: "" };
  const write = async (): Promise<void> => {
    const { round, stamp = "" } = latest;
    const status = statusOf(round);
    const essence = stamp + essenceOf(status);
    // Until they have been dialled, a watchdog that has just begun knows less of its hosts than `status` would find.
    const isDialling =
      round.at - round.seen.awakeSince < oldestMs && status.hosts.some(({ state }) => state === "unknown");
    if (isDialling || !lease.isValid || (essence === written.essence && round.at - written.at < refreshMs)) return;
    written = { at: round.at, essence };
    const view = { lease: lease.holder.id, stamp, roster: rosterOf(round.seen.ledger), status };
    await store.put(file, JSON.stringify(view satisfies z.infer<typeof viewSchema>));
  };
  const gapMs = Math.max(store.writeGapMs, gapMsPerHost * select(ledger, []).hosts.length);
  const writes = new Paced(clock, gapMs, () => write().catch(() => {}));
  return (round) => {
    latest = { round, stamp: engine.lastStamp };
    if (round.decision.plan) void writes.request();
  };
}

/** Undefined unless a live watchdog has lately judged the state as it is now. */
export async function readView(
  stack: string,
): Promise<Pick<z.infer<typeof viewSchema>, "status" | "roster"> | undefined> {
  const project = await projectName();
  const google = new Google(project);
  const store = await storeBesideState(google, project, stack);
  const watcher = store && (await readWatcher(store));
  if (!watcher) return undefined;
  const backend = await Backend.open(project, stack, google);
  const [stored, stamp, lock] = await Promise.all([store.get(file), backend.stamp(), readLock(backend)]);
  const view = parseJson(viewSchema.parse, stored?.text);
  if (!stored || view?.lease !== watcher.id || view.stamp !== stamp || stored.ageMs > oldestMs) return undefined;
  const viewAgeSeconds = Math.max(0, Math.round(stored.ageMs / 1000));
  return { ...view, status: await withWatchdog({ ...view.status, ...lock, viewAgeSeconds }, store, watcher) };
}
