// A slice is not released until its jobs' logs and outputs are safe. A log that a host cannot send is copied meanwhile.

import { lastReached } from "../../../fleet/applied.ts";
import { backoffMs, scatter } from "../../../fleet/backoff.ts";
import { groupBy } from "../../../fleet/collections.ts";
import { slicesInUse } from "../../../fleet/gangs.ts";
import type { Target } from "../../../fleet/host-status.ts";
import { isBeingSetUp, jobsOn, reportOf, targetsOn } from "../../../fleet/host-status.ts";
import { describeUnmatched, unmatchedIn, unsavedOn } from "../../../fleet/results.ts";
import { roleIdOf } from "../../../fleet/roles.ts";
import { parseToken } from "../../../fleet/runs.ts";
import { unsyncedIn } from "../../../fleet/sync.ts";
import type { SlicesDraft } from "./reducer.ts";

const copyEveryMs = 30_000;
/** A large fleet's logs are copied less often, which keeps that to ten hosts a second. */
const copyMsPerHost = 100;
const failuresTolerated = 2;

export function tendResults(draft: SlicesDraft): void {
  const { nodes, running, outcomes } = draft.seen;
  const saving = new Set(running.flatMap((action) => (action.kind === "save" ? action.slice : [])));
  for (const { action, error } of outcomes) {
    if (action.kind !== "save" || !nodes.has(action.slice)) continue;
    const past = draft.of(action.slice);
    past.saves = error ? { key: "", count: (past.saves?.count ?? 0) + 1, at: draft.seen.now, error } : undefined;
    // Its hosts are about to say what is left.
    saving.add(action.slice);
    draft.isDue(draft.seen.now + 1000);
  }
  const inUse = slicesInUse(draft.seen.ledger);
  for (const [slice, node] of nodes)
    tendSlice(draft, slice, targetsOn(node, slice), saving.has(slice), inUse.has(slice));
  for (const unmatched of unmatchedIn(draft.seen.statuses)) {
    const { replica, slices, leftMs } = unmatched;
    draft.isDue(draft.seen.now + leftMs);
    for (const slice of slices) draft.unsaved.add(slice);
    const next = draft.seen.ledger.isGoing
      ? "its slice is kept for an hour: copy the files with tpu-fleet cp, and run down --discard-results"
      : "its slice is kept for an hour: correct outputs and run up, or copy the files with tpu-fleet cp";
    const [key, reason] = [`unmatched/${roleIdOf(replica)}`, describeUnmatched(unmatched)];
    draft.troubles.push({ key, kind: "no-outputs", replica, reason, next });
  }
  for (const [role, [first]] of groupBy(unsyncedIn(draft.seen.statuses), ({ replica }) => roleIdOf(replica))) {
    if (!first) continue;
    const reason = `not all of the sync folders of ${first.replica} are saved: ${first.why}`;
    const next = "the job runs on; sync is for small files, and needs a bucket that the TPUs may write to";
    draft.troubles.push({ key: `unsynced/${role}`, kind: "unsynced", replica: first.replica, reason, next });
  }
}

function tendSlice(draft: SlicesDraft, slice: string, targets: Target[], isSaving: boolean, isInUse: boolean): void {
  const { statuses, settings, applied, ledger } = draft.seen;
  const past = draft.of(slice);
  const held = unsavedOn(targets, statuses);
  if (held.length > 0 || targets.every((target) => reportOf(target, statuses))) past.unsaved = held.length > 0;
  else past.unsaved = isInUse || (past.unsaved ?? lastReached(applied, targets[0]?.host) === past.node);
  if (past.unsaved) draft.unsaved.add(slice);

  const isRunning = (target: Target, replica: string, run: string | undefined): boolean =>
    jobsOn(target, statuses).some(
      (job) => job.replica === replica && parseToken(job.work ?? "")?.id === run && job.state === "running",
    );
  const jobs = held.flatMap(({ target, replica, run, needsCopy }) => {
    const withOutputs = isOver(draft, slice, target, replica);
    // A host saves a replica's earlier runs whole, whatever it is asked for.
    const isEarlier =
      ledger.runs[replica]?.slice(0, -1).some(({ id }) => id === run) && !isRunning(target, replica, run);
    return withOutputs || isEarlier || (needsCopy && isCopyDue(draft, slice, target, replica))
      ? { target, replica, withOutputs }
      : [];
  });
  // Nothing is tried again for a job that has started again and sends its own log, so earlier failures must not stand.
  if (held.every(({ target, replica, run, needsCopy }) => !needsCopy && isRunning(target, replica, run)))
    past.saves = undefined;
  const { count = 0, at = 0, error } = past.saves ?? {};
  if (count > failuresTolerated || (error && held.some(({ outputs }) => outputs === "partly"))) {
    const reason = `the results on ${slice} cannot be saved: ${error}`;
    const next = "it is not released until they are; copy them with tpu-fleet cp, and remove them there";
    draft.troubles.push({ key: `unsaved/${slice}`, kind: "unsaved", slice, reason, next });
  } else draft.expecting ||= jobs.some(({ withOutputs }) => withOutputs);
  if (jobs.length > 0 && !isSaving && draft.isDue(at + backoffMs(Math.max(1000, settings.backoff), count, slice)))
    draft.actions.push({ kind: "save", slice, jobs });
}

/** Whether it will write nothing more there, unless a person starts it again. */
function isOver({ seen, ending }: SlicesDraft, slice: string, target: Target, replica: string): boolean {
  const record = jobsOn(target, seen.statuses).find((job) => job.replica === replica);
  if (record?.state === "running") return false;
  const view = seen.gangs.get(replica);
  // One that is in `setup` has no record yet, and one that is only staged has no results.
  if (!view?.gang.hosts.includes(target.host)) return record?.attempt !== 0 && !isBeingSetUp(target, seen.statuses);
  return ending.has(slice) || view.state === "finished" || seen.before.jobs[replica]?.outage?.step === "give-up";
}

/** Each slice has its own moment in every period. A job that has had a notice, or has ended, cannot wait for that. */
function isCopyDue({ seen }: SlicesDraft, slice: string, target: Target, replica: string): boolean {
  const record = jobsOn(target, seen.statuses).find((job) => job.replica === replica);
  if (record?.state !== "running" || record.noticeAt !== null) return Boolean(record?.attempt);
  const periodMs = Math.max(copyEveryMs, copyMsPerHost * seen.statuses.size);
  const periodOf = (at: number): number => Math.floor(at / periodMs + scatter(slice));
  return periodOf(seen.now) !== periodOf(seen.lastRoundAt ?? 0);
}
