// Sorts what has been saved into runs. It goes by names, since the fleet may be gone.
import type { ResultPart } from "../../cloud/storage/results.ts";
import { groupBy, sortBy } from "../../fleet/collections.ts";
import { UserError } from "../../fleet/errors.ts";
import { bySlice, poolNameOf } from "../../fleet/layout.ts";
import { latestOf, type SavedArchive, type SavedLog, savedArchives, savedLogs } from "../../fleet/results.ts";
import { type LastFleet, parseRecordName, type RecordName, runsRecorded } from "../../fleet/run-records.ts";
import { withNews } from "../../fleet/runs.ts";
import { selectHosts } from "../../fleet/selector.ts";
import { naturalOrder, suggest } from "../../fleet/text.ts";

export type Archive = SavedArchive<ResultPart>;
export type Log = SavedLog<ResultPart>;

export interface SavedRun {
  readonly replica: string;
  readonly id: string;
  /** Undefined if an earlier release has saved it, and no plan knows of it. */
  readonly isFinished?: boolean;
  /** It has exited 0, and a host has yet to store its outputs. */
  readonly isSaving?: boolean;
  readonly records: readonly (RecordName & { readonly part: ResultPart })[];
  readonly logs: readonly Log[];
  /** Of its latest attempt that has any, in rank order. */
  readonly archives: readonly Archive[];
  /** Of its attempts before that, the latest first. */
  readonly earlierArchives?: readonly Archive[];
}

export interface SavedReplica {
  /** Oldest first. */
  readonly runs: readonly SavedRun[];
  /** Absent while it waits for a run. */
  readonly current?: SavedRun;
}

export type Parts = Readonly<Record<"records" | "logs" | "archives", readonly ResultPart[]>>;

/** `fleet` is what the plan knows, or last knew. */
export function savedReplicas(parts: Parts, fleet: LastFleet | undefined): Map<string, SavedReplica> {
  const named = parts.records.flatMap((part) => {
    const name = parseRecordName(part.name);
    return name ? { ...name, part } : [];
  });
  const known = withNews(fleet?.runs ?? {}, runsRecorded(named));
  const byReplica = <T extends { replica: string }>(all: T[]): Map<string, T[]> => groupBy(all, (each) => each.replica);
  const [records, logs] = [byReplica(named), byReplica(savedLogs(parts.logs))];
  const archives = byReplica(savedArchives(parts.archives));
  const names = new Set([...Object.keys({ ...fleet?.current, ...known }), ...logs.keys(), ...archives.keys()]);
  const replicaOf = (replica: string): SavedReplica => {
    const [own = [], ownLogs = [], ownArchives = []] = [known[replica], logs.get(replica), archives.get(replica)];
    const oldLogs = ownLogs.filter(({ run }) => !run);
    const batches = batchesOf(ownArchives.filter(({ isOld }) => isOld));
    const lastOf = (id: string): Archive[] | undefined => batches.findLast(([first]) => first?.run === id);
    const runs = sortBy(own, ({ serial }) => [serial]).map(({ id, serial, finished, savingOn }) => {
      const all = [...((serial === 0 && lastOf(id)) || []), ...ownArchives.filter((a) => !a.isOld && a.run === id)];
      return {
        ...{ replica, id, isFinished: Boolean(finished && !savingOn), isSaving: Boolean(savingOn) },
        records: records.get(replica)?.filter(({ run }) => run.id === id) ?? [],
        logs: [...(serial === 0 ? oldLogs : []), ...ownLogs.filter(({ run }) => run === id)],
        archives: latestOf(all),
        earlierArchives: all.filter(({ attempt }) => attempt !== all.at(-1)?.attempt).reverse(),
      };
    });
    // An earlier release kept one id through edits, and one log through runs.
    const old = batches.flatMap((batch, i) => {
      const id = batch[0]?.run ?? "";
      const holder = own.find((run) => run.id === id);
      if (batch === lastOf(id) && holder?.serial === 0) return [];
      const isOnly = batch === lastOf(id) && !holder && id;
      return { replica, id: isOnly ? id : `${id}.old${i + 1}`, records: [], logs: oldLogs, archives: latestOf(batch) };
    });
    if (oldLogs.length > 0 && old.length === 0 && !own.some(({ serial }) => serial === 0))
      old.push({ replica, id: `${replica.replaceAll("/", "-")}.old`, records: [], logs: oldLogs, archives: [] });
    const all = [...old, ...runs];
    const isOutdated = own.length > (fleet?.runs[replica]?.length ?? 0);
    const id = isOutdated ? undefined : fleet?.current[replica];
    return {
      runs: all,
      current: id === null ? undefined : (all.find((run) => run.id === (id ?? own.at(-1)?.id)) ?? all.at(-1)),
    };
  };
  return new Map([...names].sort(naturalOrder()).map((replica) => [replica, replicaOf(replica)]));
}

/** One for each attempt, oldest first. */
function batchesOf(archives: readonly Archive[]): Archive[][] {
  const batches: Archive[][] = [];
  for (const archive of archives) {
    const last = batches.at(-1);
    const isOfLast = last?.every(
      ({ run, attempt, rank }) => run === archive.run && attempt === archive.attempt && rank !== archive.rank,
    );
    if (last && isOfLast) last.push(archive);
    else batches.push([archive]);
  }
  return batches;
}

/** A host, slice or pool stands for every replica that has ever been there. */
export function selectSaved(saved: ReadonlyMap<string, SavedReplica>, selectors: readonly string[]): string[] {
  const replicas = [...saved.keys()];
  if (selectors.length === 0 || selectors.includes("*")) return replicas;
  const hostsOf = (replica: string): string[] =>
    saved.get(replica)?.runs.flatMap(({ logs }) => logs.map(({ host }) => host)) ?? [];
  const hosts = [...new Set(replicas.flatMap(hostsOf))].sort(naturalOrder());
  const slices = [...bySlice(hosts)].map(
    ([name, hosts]) => [name, { name, hosts, poolName: poolNameOf(name) }] as const,
  );
  const named = new Set(selectHosts(new Map(slices), selectors, new Map(replicas.map((each) => [each, [each]]))));
  return replicas.filter((replica) => named.has(replica) || hostsOf(replica).some((host) => named.has(host)));
}

export function findRun(saved: ReadonlyMap<string, SavedReplica>, replicas: readonly string[], id: string): SavedRun {
  const runs = replicas.flatMap((replica) => saved.get(replica)?.runs ?? []);
  const run = runs.find((each) => each.id === id);
  if (run) return run;
  const near = suggest(
    id,
    runs.slice(-200).map((each) => each.id),
  );
  throw new UserError(`There is no run "${id}" among those: ${near.endsWith("?") ? near : "see tpu-fleet jobs --all"}`);
}
