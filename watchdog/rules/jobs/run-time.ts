// How long each replica has run, through all its attempts, and the `timeout` that ends it.

import type { GangView } from "../../../fleet/gang-state.ts";
import { type ReplicaHistory, runTimeOf } from "../../../fleet/history.ts";
import { span } from "../../../fleet/text.ts";
import { outageKey } from "./blame.ts";
import type { JobsDraft } from "./reducer.ts";

/** `view` is absent if it has no seat. */
export function noteRunTime({ seen }: JobsDraft, view: GangView | undefined, past: ReplicaHistory): void {
  const { run } = past;
  const isAlive = view?.state === "running" || view?.state === "draining" || view?.state === "hung";
  if (view?.state === "unknown" || (isAlive && run?.attempt === view.attempt && run.since !== undefined)) return;
  // Where its hosts are gone, it counts only for as long as it was seen.
  const lastSeenAt = Math.max(seen.lastRoundAt ?? 0, run?.since ?? 0);
  if (view?.ageMs === undefined) {
    if (run?.since !== undefined) past.run = { ...run, since: undefined, lastMs: lastSeenAt - run.since };
    return;
  }
  const earlierMs = run?.attempt === view.attempt ? run.earlierMs : runTimeOf(past, lastSeenAt);
  const latest = isAlive ? { since: seen.now - view.ageMs } : { lastMs: view.ageMs };
  past.run = { attempt: view.attempt, earlierMs, ...latest };
}

export function noteTimeout(draft: JobsDraft, view: GangView, past: ReplicaHistory): void {
  const { now } = draft.seen;
  const { timeout } = view.gang.role;
  if (!timeout || view.state !== "running" || past.outage || !draft.isDue(now + timeout - runTimeOf(past, now))) return;
  const why = `it has run for its timeout of ${span(timeout)}`;
  past.outage = { key: outageKey(view), kind: "timed-out", why, at: now, dueAt: now };
}
