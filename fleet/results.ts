// A replica's results are its logs and outputs. host/results.sh names their parts, and this reads those names.
import { groupBy, sortBy } from "./collections.ts";
import type { Statuses, Target } from "./host-status.ts";
import { reportOf } from "./host-status.ts";
import type { HostReport } from "./job.ts";
import type { Ledger } from "./ledger.ts";

/** `BUCKET/FOLDER`, to which hosts send them. Without a bucket they are copied to the store. */
export function resultsFolder({ desired: { config }, owner }: Ledger): string | undefined {
  return (
    config.bucket && [...config.bucket.replace("gs://", "").split("/").filter(Boolean), "tpu-fleet", owner].join("/")
  );
}

export const folderName = (replica: string): string => replica.replaceAll("/", ".");

/** What a host says that it holds. A runner from 0.1.0 does not say, and has saved nothing. */
export function unsavedOn(target: Target, statuses: Statuses): NonNullable<HostReport["unsaved"]> {
  const report = reportOf(target, statuses);
  if (typeof report !== "object") return [];
  return report.unsaved ?? report.jobs.map(({ replica }) => ({ replica, needsCopy: true }));
}

interface Part {
  readonly name: string;
}

/** One process's log on one machine, through all its attempts there. */
export interface SavedLog<P> {
  readonly replica: string;
  readonly host: string;
  readonly node: string;
  readonly process: number;
  /** In order. */
  readonly pieces: readonly P[];
}

/** Oldest first. */
export function savedLogs<P extends Part>(parts: readonly P[]): SavedLog<P>[] {
  const pieces = parts.flatMap((part) => {
    const [, folder, at, host = "", node = "", ...numbers] =
      /^logs\/([\w.-]+)\/(\d+)_([a-z\d-]+)_(\w*)\/(\d+)-(\d+)-(\d+)\.log$/.exec(part.name) ?? [];
    return folder
      ? { part, replica: folder.replaceAll(".", "/"), host, node, order: [at, ...numbers].map(Number) }
      : [];
  });
  const logs = groupBy(
    sortBy(pieces, ({ order }) => order),
    ({ replica, host, order: [at, process] }) => `${replica} ${host} ${at} ${process}`,
  );
  return [...logs.values()].flatMap((all) => {
    const [first] = all;
    if (!first) return [];
    const { replica, host, node, order } = first;
    return { replica, host, node, process: order[1] ?? 0, pieces: all.map(({ part }) => part) };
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
}

/** By replica, the archives of its latest attempt that has any, in rank order. */
export function latestArchives<P extends Part>(parts: readonly P[]): Map<string, SavedArchive<P>[]> {
  const archives = parts.flatMap((part) => {
    const [, folder, at, attempt, rank, run = ""] =
      /^\w+\/([\w.-]+)\/(\d+)_(\d+)_(\d+)_([\w.-]*)\.tar\.gz$/.exec(part.name) ?? [];
    return folder
      ? { part, replica: folder.replaceAll(".", "/"), at: Number(at), attempt, rank: Number(rank), run }
      : [];
  });
  const byReplica = groupBy(
    sortBy(archives, ({ at }) => [at]),
    ({ replica }) => replica,
  );
  return new Map(
    [...byReplica].map(([replica, all]) => {
      const last = all.at(-1);
      const together = all.filter(({ attempt, run }) => attempt === last?.attempt && run === last?.run);
      const byRank = new Map(together.map((each) => [each.rank, each]));
      return [replica, sortBy([...byRank.values()], ({ rank }) => [rank])];
    }),
  );
}
