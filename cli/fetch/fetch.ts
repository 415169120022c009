// Brings runs' results home, once or for as long as it is left running.

import { once } from "node:events";
import { mkdtemp, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import pLimit from "p-limit";
import { listResults } from "../../cloud/storage/results.ts";
import { systemClock } from "../../control/clock.ts";
import { groupBy, sum } from "../../fleet/collections.ts";
import { ApiError, messageOf, UserError } from "../../fleet/errors.ts";
import type { Env } from "../../fleet/job.ts";
import { namePoints, type Points } from "../../fleet/points.ts";
import { folderName } from "../../fleet/results.ts";
import { mask } from "../../fleet/secrets.ts";
import { latestChains } from "../../fleet/sync.ts";
import { foldNames, plural } from "../../fleet/text.ts";
import { attemptsOf, provenanceOf, verdictOf } from "../runs/attempts.ts";
import { chooseSaved, listRuns, openRuns, type RunSource, readContents } from "../runs/read.ts";
import { findRun, type SavedReplica, type SavedRun } from "../runs/saved-runs.ts";
import { interruption } from "../shared/options.ts";
import { printJson, say } from "../shared/output.ts";
import { folderNamer, renameFolders } from "./folder-names.ts";
import { RunFolder, setAsideOtherRun } from "./run-folder.ts";

const mostNamed = 10;
const watchMs = 10_000;
const lastRoundMs = 3000;
/** Reading the plan takes a call of Pulumi's. New runs and points show in the listings without it. */
const planMs = 60_000;

export interface FetchOptions {
  readonly run?: string;
  readonly watch?: boolean;
  readonly json?: boolean;
}

interface Request extends FetchOptions {
  readonly selectors: readonly string[];
  readonly dir: string;
  /** A temporary folder. */
  readonly scratch: string;
}

/** A row of `--json`. */
interface Fetched {
  readonly replica: string;
  readonly runId: string;
  readonly point: Env;
  readonly folder: string;
  readonly state: string;
  /** Its outputs and its `sync` files, each counted once. */
  readonly files: number;
  readonly outputs: number;
  readonly synced: number;
}

interface Round {
  readonly saved: ReadonlyMap<string, SavedReplica>;
  readonly replicas: readonly string[];
  readonly points: Points;
  readonly runs: ReadonlyMap<string, SavedRun>;
  /** Those that had news. */
  readonly fetched: readonly Fetched[];
}

const hasAny = ({ logs, archives }: SavedRun): boolean => logs.length + archives.length > 0;

export async function fetchResults(
  stack: string,
  selectors: readonly string[],
  dir: string,
  options: FetchOptions,
): Promise<void> {
  const source = await openRuns(stack);
  const request = { ...options, selectors, dir, scratch: await mkdtemp(join(tmpdir(), "tpu-fleet-")) };
  try {
    if (options.watch) {
      const signal = interruption();
      // A round may be waiting for a bucket that does not answer.
      const overdue = once(signal, "abort").then(() => systemClock.sleep(lastRoundMs));
      return await Promise.race([watch(stack, source, request, signal), overdue]);
    }
    const round = await fetchRound(source, request, new Map());
    show(round.fetched, request);
    warnOfGaps(round, dir);
  } finally {
    await rm(request.scratch, { recursive: true, force: true });
  }
}

/** Only the first round can fail the command, which is where a wrong selector or folder shows. */
async function watch(stack: string, first: RunSource, request: Request, signal: AbortSignal): Promise<void> {
  const folders = new Map<string, RunFolder>();
  let [source, openedAt, lastWarning] = [first, Date.now(), ""];
  console.error(`Keeping ${request.dir} fresh, until Ctrl-C.`);
  for (let rounds = 0; !signal.aborted; rounds++) {
    const began = Date.now();
    try {
      if (began - openedAt > planMs) [source, openedAt] = [await openRuns(stack), began];
      const { fetched } = await fetchRound(source, request, folders);
      if (fetched.length > 0) show(fetched, request);
      lastWarning = "";
    } catch (error) {
      if (rounds === 0) throw error;
      if (messageOf(error) !== lastWarning) console.error(`warning: ${messageOf(error)}; trying again`);
      lastWarning = messageOf(error);
    }
    // Listings are billed, and those of a large sweep take many pages.
    await systemClock.sleep(Math.min(planMs, Math.max(watchMs, 4 * (Date.now() - began))), signal);
  }
}

/** `folders` is what earlier rounds have fetched, by replica. */
async function fetchRound(source: RunSource, request: Request, folders: Map<string, RunFolder>): Promise<Round> {
  const { selectors, dir, scratch } = request;
  const [saved, parts] = await Promise.all([listRuns(source, "outputs"), listResults(source, "sync")]);
  const chains = groupBy(latestChains(parts), ({ replica, run }) => `${replica} ${run}`);
  const isFetchable = (run: SavedRun): boolean => hasAny(run) || chains.has(`${run.replica} ${run.id}`);
  if (!request.watch && ![...saved.values()].some(({ runs }) => runs.some(isFetchable)))
    throw new UserError(
      "Nothing has been saved yet. Logs are sent every 30 s, sync folders every minute, and outputs when a job ends.",
    );
  const { replicas: named, points } = await chooseSaved(source, saved, selectors);
  const asked = request.run ? findRun(saved, named, request.run) : undefined;
  const replicas = asked ? [asked.replica] : named;
  const chosen = asked ? [asked] : replicas.flatMap((replica) => saved.get(replica)?.current ?? []).filter(isFetchable);
  const runs = new Map(chosen.map((run) => [run.replica, run]));
  const { records } = await readContents(source, chosen, false);
  const nameOf = folderNamer(points);
  const unfetched = chosen.filter(({ replica }) => !folders.has(replica));
  await renameFolders(dir, new Map(unfetched.map(({ replica }) => [replica, nameOf(replica)])));

  const fetchOne = async (replica: string): Promise<Fetched[]> => {
    const [run, known] = [runs.get(replica), folders.get(replica)];
    const path = known?.path ?? join(dir, nameOf(replica));
    const own = join(scratch, folderName(replica));
    if (!known || known.runId !== run?.id) {
      await setAsideOtherRun(path, run?.id);
      if (folders.delete(replica)) await rm(own, { recursive: true, force: true });
    }
    if (!run) return [];
    const folder = folders.get(replica) ?? new RunFolder(path, run.id, own);
    folders.set(replica, folder);
    const attempts = attemptsOf(run, records);
    const [point, state] = [points[replica], verdictOf(run, attempts, source.fleet)];
    const about = JSON.stringify(
      { version: 1, runId: run.id, replica, point, state, ...provenanceOf(attempts), attempts },
      (_, value: unknown) => (typeof value === "string" ? mask(value, source.secrets) : value),
      2,
    );
    const update = (all = chains.get(`${replica} ${run.id}`) ?? []): Promise<boolean> =>
      folder.update(run, all, `${about}\n`, source.secrets);
    const hasNews = await update().catch(async (error: unknown) => {
      if (!(error instanceof ApiError && error.status === 404)) throw error;
      // A host has just replaced its parts with a new base.
      const fresh = latestChains(await listResults(source, "sync", replica));
      return update(fresh.filter((chain) => chain.replica === replica && chain.run === run.id));
    });
    if (!request.watch) await rm(own, { recursive: true, force: true });
    const [outputs, synced] = [folder.outputs, folder.synced.placed];
    const counts = { files: new Set([...outputs, ...synced.keys()]).size, outputs: outputs.size, synced: synced.size };
    return hasNews ? [{ replica, runId: run.id, point: point ?? {}, folder: path, state, ...counts }] : [];
  };
  // Each is left to end, so that no round overlaps the next.
  const limit = pLimit(8);
  const results = await Promise.allSettled(replicas.map((replica) => limit(fetchOne, replica)));
  const fetched = results.flatMap((result) => {
    if (result.status === "fulfilled") return result.value;
    throw new UserError(`The results were not all fetched into ${dir}: ${messageOf(result.reason)}`);
  });
  return { saved, replicas, points, runs, fetched };
}

function show(fetched: readonly Fetched[], { dir, json, watch: isWatching }: Request): void {
  const [outputs, synced] = [sum(fetched.map((each) => each.outputs)), sum(fetched.map((each) => each.synced))];
  const files = `${synced > 0 ? `, ${plural(synced, "sync file")}` : ""} and ${plural(outputs, "output file")}`;
  const into = (fetched.length === 1 && fetched[0]?.folder) || dir;
  const said = `Fetched the logs of ${plural(fetched.length, "replica")}${files} into ${into}.`;
  say(said);
  if (!isWatching) printJson({ fetched });
  else if (json) console.log(JSON.stringify({ version: 1, fetched }));
}

function warnOfGaps({ saved, replicas, points, runs, fetched }: Round, dir: string): void {
  const byReplica = new Map(fetched.map((each) => [each.replica, each]));
  const names = (some: readonly string[]): string => namePoints(foldNames(some), points).slice(0, 600);
  const partial = replicas.filter((each) => byReplica.get(each)?.outputs && runs.get(each)?.isFinished === false);
  if (partial.length > 0) console.error(`Not finished, so these outputs are not final: ${names(partial)}`);
  const without = replicas.filter((each) => !byReplica.get(each)?.files && saved.get(each)?.runs.some(hasAny));
  if (without.length > 0)
    console.error(`No outputs of ${names(without)} are saved. A role's outputs are saved when it ends.`);
  const earlier = without.flatMap((replica) => earlierOutputs(saved.get(replica), runs.get(replica), dir));
  for (const line of earlier.slice(0, mostNamed)) console.error(namePoints(line, points));
}

/** An archive with no file in it is smaller than this. */
const emptyBytes = 100;

function earlierOutputs(saved: SavedReplica | undefined, fetched: SavedRun | undefined, dir: string): string[] {
  const hasFiles = ({ archives }: SavedRun): boolean => archives.some(({ part }) => part.size > emptyBytes);
  const run = saved?.runs.findLast((each) => each !== fetched && hasFiles(each));
  return run ? [`Another run of ${run.replica} has some: tpu-fleet fetch --run ${run.id} ${run.replica} ${dir}`] : [];
}
