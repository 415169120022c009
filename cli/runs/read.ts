// Reads a stack's runs, with or without a fleet.
import { text } from "node:stream/consumers";
import pLimit from "p-limit";
import { z } from "zod";
import { listResults, type ResultPart, type ResultSource } from "../../cloud/storage/results.ts";
import { readLastFleet } from "../../control/records.ts";
import { groupBy, parseJson } from "../../fleet/collections.ts";
import { messageOf } from "../../fleet/errors.ts";
import type { Ledger } from "../../fleet/ledger.ts";
import { isPoint } from "../../fleet/matrix.ts";
import { memo } from "../../fleet/memo.ts";
import { narrowTo, type Points, splitSelectors } from "../../fleet/points.ts";
import { roleIdOf } from "../../fleet/roles.ts";
import { type AttemptRecord, attemptRecordSchema, type LastFleet, lastFleetOf } from "../../fleet/run-records.ts";
import { secretsOf } from "../../fleet/secrets.ts";
import { undefinedIfNoStack } from "../../stack/pulumi.ts";
import { readState } from "../../stack/state.ts";
import { storeByName } from "../../stack/store-by-name.ts";
import { type SavedReplica, type SavedRun, savedReplicas, selectSaved } from "./saved-runs.ts";
import { readValues, safeValues, type Values, valuesSchema } from "./values.ts";

export interface RunSource extends ResultSource {
  /** What the plan knows, or last knew. */
  readonly fleet?: LastFleet;
  /** What was saved was masked by what was known then. */
  readonly secrets: readonly string[];
}

export const sourceOf = ({ store, google }: ResultSource, ledger: Ledger): RunSource => ({
  store,
  google,
  fleet: lastFleetOf(ledger),
  secrets: secretsOf(ledger.desired),
});

/** It needs neither a fleet nor the stack's passphrase. */
export async function openRuns(stack: string): Promise<RunSource> {
  const warn = (error: unknown): undefined =>
    void console.error(`warning: only the secrets that were known when this was saved are masked: ${messageOf(error)}`);
  const { ledger } = (await readState(stack).catch(undefinedIfNoStack).catch(warn)) ?? {};
  const source = await storeByName(stack, ledger);
  return ledger ? sourceOf(source, ledger) : { ...source, fleet: await readLastFleet(source.store), secrets: [] };
}

/** `archives` says which kind of archive the caller will read. */
export async function listRuns(source: RunSource, archives: "outputs" | "values"): Promise<Map<string, SavedReplica>> {
  const [records = [], logs = [], found = []] = await Promise.all(
    (["runs", "logs", archives] as const).map((kind) => listResults(source, kind)),
  );
  return savedReplicas({ records, logs, archives: found }, source.fleet);
}

/** The replicas that the selectors name, and the points of their sweeps. Only its record has a point that has left the config. */
export async function chooseSaved(
  source: RunSource,
  saved: ReadonlyMap<string, SavedReplica>,
  selectors: readonly string[],
): Promise<{ replicas: string[]; points: Points }> {
  const { names, conditions } = splitSelectors(selectors);
  const named = selectSaved(saved, names);
  const [roles, known] = [new Set(named.map(roleIdOf)), source.fleet?.points ?? {}];
  const others = [...saved].flatMap(([replica, { runs }]) =>
    isPoint(replica) && roles.has(roleIdOf(replica)) && !known[replica]
      ? (runs.find(({ records }) => records[0]) ?? [])
      : [],
  );
  const { records } = await readContents(source, others, false);
  const recorded = others.flatMap((run) => {
    const point = records.get(run.records[0]?.part.name ?? "")?.about.point;
    return point ? [[run.replica, point]] : [];
  });
  const points = { ...known, ...Object.fromEntries(recorded) };
  return { replicas: narrowTo(named, conditions, points), points };
}

/** What has been read before, by each part's name and stamp. Anyone may rewrite it, and it is only ever a short cut. */
const indexFile = "runs-index.json";
const indexSchema = z.object({
  records: z.record(z.string(), attemptRecordSchema),
  values: z.record(z.string(), valuesSchema),
});
/** Fewer than this are as quick to read as the index. */
const worthIndexing = 100;

const keyOf = ({ name, stamp }: ResultPart): string => `${name} ${stamp}`;

export interface Contents {
  /** By the record's name. */
  readonly records: ReadonlyMap<string, AttemptRecord>;
  readonly values: ReadonlyMap<SavedRun, Values>;
}

/** Their records, and with `withValues` the values in their archives, which must have been listed as `values`. */
export async function readContents(
  source: RunSource,
  runs: readonly SavedRun[],
  withValues: boolean,
): Promise<Contents> {
  const parts = runs.flatMap(({ records }) => records.map(({ part }) => part));
  const stored = parts.length >= worthIndexing ? await source.store.get(indexFile) : undefined;
  const index = parseJson(indexSchema.parse, stored?.text) ?? { records: {}, values: {} };
  let misses = 0;
  const inTurn = pLimit(64);
  const lookUp = async <T>(
    known: Record<string, T>,
    part: ResultPart,
    read: () => Promise<T | undefined>,
  ): Promise<T | undefined> => {
    if (keyOf(part) in known) return known[keyOf(part)];
    const value = await inTurn(read);
    misses++;
    if (value) known[keyOf(part)] = value;
    return value;
  };
  const recordOf = async (part: ResultPart): Promise<[string, AttemptRecord][]> => {
    const record = await lookUp(index.records, part, async () =>
      parseJson(attemptRecordSchema.parse, await text(await part.open())),
    );
    return record ? [[part.name, record]] : [];
  };
  const valuesOf = async (run: SavedRun): Promise<[SavedRun, Values][]> => {
    // Usually only one rank writes any, and it is the lowest that does.
    for (const archives of groupBy(run.archives, ({ rank }) => rank).values()) {
      const values: Record<string, Values[string]> = {};
      for (const { part } of archives)
        Object.assign(
          values,
          await lookUp(index.values, part, async () => safeValues(await readValues(part), source.secrets)),
        );
      if (Object.keys(values).length > 0) return [[run, values]];
    }
    return [];
  };
  const [records, values] = await Promise.all([
    Promise.all(parts.map(recordOf)),
    Promise.all(withValues ? runs.map(valuesOf) : []),
  ]);
  // Someone who may only read the stack leaves that to the next.
  if (misses >= worthIndexing) await source.store.put(indexFile, JSON.stringify(index)).catch(() => {});
  return { records: new Map(records.flat()), values: new Map(values.flat()) };
}

/** Each costs a listing of every run. A reader fetches what has finished since, which takes it under a second. */
const finishesBetweenIndexing = 500;

/** For the watchdog to call with each plan, so that the first reader after a long sweep finds the index filled. */
export function indexKeeper(source: ResultSource, first: Ledger): (ledger: Ledger) => void {
  const finishesIn = ({ finished }: Ledger): number => memo(finished, "count", () => Object.keys(finished).length);
  let [indexed, isBusy] = [finishesIn(first), false];
  const index = async (runs: RunSource): Promise<unknown> =>
    readContents(
      runs,
      [...(await listRuns(runs, "values")).values()].flatMap((each) => each.runs),
      true,
    );
  return (ledger) => {
    indexed = Math.min(indexed, finishesIn(ledger));
    if (isBusy || finishesIn(ledger) < indexed + finishesBetweenIndexing) return;
    [indexed, isBusy] = [finishesIn(ledger), true];
    // A failure costs the next reader time, and nothing else.
    void Promise.allSettled([index(sourceOf(source, ledger))]).then(() => {
      isBusy = false;
    });
  };
}
