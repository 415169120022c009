// A run's attempts, from the records that their hosts have saved.
import { sortBy, sum } from "../../fleet/collections.ts";
import { memo } from "../../fleet/memo.ts";
import { type About, type AttemptRecord, byAttempt, type LastFleet } from "../../fleet/run-records.ts";
import type { SavedRun } from "./saved-runs.ts";

export interface Attempt {
  readonly attempt: number;
  readonly about: About & { readonly imageDigest?: string };
  readonly startedAt: number;
  readonly seconds: number;
  /** `unknown` if a host had not seen it end when it last saved anything. */
  readonly ending: "finished" | "failed" | "stopped" | "preempted" | "running" | "unknown";
  readonly exitCode: number | null;
}

/** `read` has each record's text, by its name. */
export function attemptsOf({ records, logs }: SavedRun, read: ReadonlyMap<string, AttemptRecord>): Attempt[] {
  return byAttempt(records).flatMap((names, i, all) => {
    const [attempt, next] = [names[0]?.attempt ?? 0, all[i + 1]?.[0]?.startedAt ?? Number.POSITIVE_INFINITY];
    const latestLast = sortBy(names, ({ isDone }) => [Number(isDone)]);
    const byRank = new Map(latestLast.map(({ hostRank, part }) => [hostRank, read.get(part.name)]));
    const parts = sortBy([...byRank], ([rank]) => [rank]).flatMap(([, record]) => record ?? []);
    const [first] = parts;
    if (!first) return [];
    // A host that died with no warning last wrote to its log then.
    const lastWordOf = ({ host, startedAt }: AttemptRecord): number => {
      const writes = logs.flatMap((log) => (log.host === host ? log.pieces.map(({ writtenAt }) => writtenAt) : []));
      return Math.max(startedAt, ...writes.filter((at) => at < next));
    };
    const ms = Math.max(...parts.map((part) => (part.endedAt ?? lastWordOf(part)) - part.startedAt));
    const about = { ...first.about, imageDigest: first.imageDigest || undefined };
    const isWhole = parts.length === names[0]?.hosts;
    return { attempt, about, startedAt: first.startedAt, seconds: ms / 1000, ...endingOf(parts, isWhole) };
  });
}

function endingOf(parts: readonly AttemptRecord[], isWhole: boolean): Pick<Attempt, "ending" | "exitCode"> {
  const failed = parts.filter(({ exitCode, stopped }) => exitCode && !stopped);
  const exitCode = sortBy(failed, ({ endedAt }) => [endedAt ?? 0])[0]?.exitCode ?? parts[0]?.exitCode ?? null;
  if (parts.some(({ noticeAt }) => noticeAt !== null)) return { ending: "preempted", exitCode };
  if (failed.length > 0) return { ending: "failed", exitCode };
  if (parts.some(({ stopped }) => stopped)) return { ending: "stopped", exitCode };
  return isWhole && parts.every((part) => part.exitCode === 0)
    ? { ending: "finished", exitCode }
    : { ending: "unknown", exitCode: null };
}

/** Which code made a run, who started it, on what, and for how long. */
export interface Provenance {
  readonly commit: string | null;
  /** The hash of its files. */
  readonly snapshot: string | null;
  /** Its attempts did not all have the same files and settings. */
  readonly changedCode: boolean;
  readonly by: string | null;
  readonly acceleratorType: string | null;
  readonly zone: string | null;
  readonly seconds: number | null;
  readonly chipHours: number | null;
  /** At list prices. */
  readonly dollars: number | null;
}

export function provenanceOf(attempts: readonly Attempt[]): Provenance {
  const { commit = null, snapshot = null, acceleratorType = null, zone = null } = attempts.at(-1)?.about ?? {};
  const codes = attempts.map(({ about: { snapshot, command, setup, image, imageDigest, env } }) =>
    JSON.stringify([snapshot, command, setup, image, imageDigest, env]),
  );
  const total = (digits: number, anHour: (about: About) => number | undefined): number | null =>
    attempts.length > 0
      ? +sum(attempts.map((each) => ((anHour(each.about) ?? 0) * each.seconds) / 3600)).toFixed(digits)
      : null;
  return {
    ...{
      commit,
      snapshot,
      changedCode: new Set(codes).size > 1,
      by: attempts[0]?.about.by ?? null,
      acceleratorType,
      zone,
    },
    seconds: total(0, () => 3600),
    chipHours: total(4, ({ chips }) => chips),
    dollars: total(4, ({ dollarsAnHour }) => dollarsAnHour),
  };
}

export const isStoppedIn = (fleet: LastFleet | undefined, replica: string): boolean =>
  fleet !== undefined && memo(fleet, "stopped", () => new Set(fleet.allStopped)).has(replica);

/** Of a run that no plan is working on. */
export function verdictOf(run: SavedRun, attempts: readonly Attempt[], fleet: LastFleet | undefined): string {
  const { replica, id, isFinished, isSaving } = run;
  if (isFinished === undefined) return "unknown";
  if (isSaving) return "saving";
  if (isFinished) return "finished";
  if (isStoppedIn(fleet, replica) && fleet?.runs[replica]?.at(-1)?.id === id) return "stopped";
  return attempts.at(-1)?.ending === "failed" ? "failed" : "unfinished";
}
