// A replica's results are its logs and outputs. host/results.sh names their parts, and this reads those names.
import { groupBy, sortBy } from "./collections.ts";
import type { Statuses, Target } from "./host-status.ts";
import { reportOf } from "./host-status.ts";
import type { Unsaved } from "./job.ts";
import { bySlice } from "./layout.ts";
import type { Ledger } from "./ledger.ts";
import type { Run } from "./runs.ts";

/** `BUCKET/FOLDER`, to which hosts send them. Without a bucket they are copied to the store. */
export function resultsFolder({ desired: { config }, owner }: Ledger): string | undefined {
  return (
    config.bucket && [...config.bucket.replace("gs://", "").split("/").filter(Boolean), "tpu-fleet", owner].join("/")
  );
}

/** By these, a `workdir` knows a folder that `fetch` has written, and a page that `report` has. */
export const fetchedMark = "tpu-fleet-run.json";
export const reportMark = '<!doctype html>\n<html lang="en" data-by="tpu-fleet">';

export const folderName = (replica: string): string => replica.replaceAll("/", ".");

export type Held = Unsaved & { readonly target: Target };

/** What these hosts say that they hold. A runner from 0.1.0 does not say, and has saved nothing. */
export const unsavedOn = (targets: readonly Target[], statuses: Statuses): Held[] =>
  targets.flatMap((target) => {
    const report = reportOf(target, statuses);
    if (typeof report !== "object") return [];
    const logs = report.jobs.map(({ replica }): Unsaved => ({ replica, needsCopy: true, outputs: "none" }));
    return (report.unsaved ?? logs).map((each) => ({ ...each, target }));
  });

export const isUnsent = (held: Unsaved, replica: string, { id }: Run): boolean =>
  held.replica === replica && (held.run || id) === id && held.outputs === "unsent";

/** For a person to correct the pattern, or to copy the files. */
export const unmatchedKeepsMs = 3_600_000;

export interface Unmatched {
  readonly replica: string;
  readonly patterns: readonly string[];
  readonly slices: readonly string[];
  readonly leftMs: number;
}

/** Patterns of finished runs that have matched nothing on any of their hosts. */
export function unmatchedIn(statuses: Statuses): Unmatched[] {
  const said = [...statuses].flatMap(([host, status]) => {
    const { unmatched = [], now = 0 } = status.kind === "report" ? status.report : {};
    return unmatched.map((each) => ({ ...each, host, leftMs: each.at + unmatchedKeepsMs - now }));
  });
  return [...groupBy(said, ({ replica }) => replica)].flatMap(([replica, all]) => {
    const [first] = sortBy(all, ({ leftMs }) => [-leftMs]);
    const isEverywhere = (pattern: string): boolean =>
      all.filter(({ patterns }) => patterns.includes(pattern)).length >= (first?.hosts ?? 1);
    const patterns = first?.patterns.filter(isEverywhere) ?? [];
    const slices = [...bySlice(all.map(({ host }) => host)).keys()];
    return first && first.leftMs > 0 && patterns.length > 0 ? { replica, patterns, slices, leftMs: first.leftMs } : [];
  });
}

export const describeUnmatched = ({ replica, patterns }: Unmatched): string =>
  `${replica} has finished, and wrote nothing that matches ${patterns.join(" or ")} of its outputs`;

interface Part {
  readonly name: string;
}

/** One process's log on one machine, through all its attempts there. */
export interface SavedLog<P> {
  readonly replica: string;
  readonly host: string;
  readonly node: string;
  readonly process: number;
  /** Absent if an earlier release began the log, which may then be of several runs. */
  readonly run?: string;
  /** In order. */
  readonly pieces: readonly P[];
}

/** Oldest first. */
export function savedLogs<P extends Part>(parts: readonly P[]): SavedLog<P>[] {
  const pieces = parts.flatMap((part) => {
    const [, folder, at, host = "", node = "", run, ...numbers] =
      /^logs\/([\w.-]+)\/(\d+)_([a-z\d-]+)_([^_/]*)(?:_([\w.-]+))?\/(\d+)-(\d+)-(\d+)\.log$/.exec(part.name) ?? [];
    return folder
      ? { part, replica: folder.replaceAll(".", "/"), host, node, run, order: [at, ...numbers].map(Number) }
      : [];
  });
  const logs = groupBy(
    sortBy(pieces, ({ order }) => order),
    ({ replica, host, order: [at, process] }) => `${replica} ${host} ${at} ${process}`,
  );
  return [...logs.values()].flatMap((all) => {
    const [first] = all;
    if (!first) return [];
    const { replica, host, node, run, order } = first;
    return { replica, host, node, run, process: order[1] ?? 0, pieces: all.map(({ part }) => part) };
  });
}

/** One host's archive from one attempt. */
export interface SavedArchive<P> {
  readonly part: P;
  readonly replica: string;
  /** Of its first process. */
  readonly rank: number;
  /** Its `FLEET_RUN_ID`. */
  readonly run: string;
  readonly attempt: number;
  readonly startedAt: number;
  /** When it was packed, if it adds to an earlier archive of that attempt and rank; else 0. */
  readonly addedAt: number;
  /** An earlier release saved it, and may have given that id to several runs. */
  readonly isOld: boolean;
}

/** Oldest first. */
export function savedArchives<P extends Part>(parts: readonly P[]): SavedArchive<P>[] {
  const archives = parts.flatMap((part) => {
    const [, folder, run, at, attempt, rank, suffix = ""] =
      /^\w+\/([\w.-]+)\/(?:([\w.-]+)\/)?(\d+)_(\d+)_(\d+)(?:_([\w.-]*))?\.tar\.gz$/.exec(part.name) ?? [];
    const numbers = { startedAt: Number(at), attempt: Number(attempt), rank: Number(rank) };
    const origin = run ? { run, addedAt: Number(suffix), isOld: false } : { run: suffix, addedAt: 0, isOld: true };
    return folder ? { part, replica: folder.replaceAll(".", "/"), ...origin, ...numbers } : [];
  });
  return sortBy(archives, ({ startedAt }) => [startedAt]);
}

/** Of one run's archives, those of its latest attempt that has any, in rank order. */
export function latestOf<P>(archives: readonly SavedArchive<P>[]): SavedArchive<P>[] {
  const together = archives.filter(({ attempt }) => attempt === archives.at(-1)?.attempt);
  const unique = new Map(together.map((each) => [`${each.rank} ${each.addedAt}`, each]));
  return sortBy([...unique.values()], ({ rank, addedAt }) => [rank, addedAt]);
}
