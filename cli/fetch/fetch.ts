// Brings a run's results home, into a folder that holds that run's alone.

import { createWriteStream, existsSync, type Stats } from "node:fs";
import { mkdir, readFile, rename, writeFile } from "node:fs/promises";
import { join, normalize } from "node:path";
import { buffer } from "node:stream/consumers";
import { pipeline } from "node:stream/promises";
import pLimit from "p-limit";
import { extract, ReadEntry } from "tar";
import { z } from "zod";
import { groupBy, parseJson, sum } from "../../fleet/collections.ts";
import { messageOf, UserError } from "../../fleet/errors.ts";
import { fetchedMark, folderName } from "../../fleet/results.ts";
import { mask, maskBytes } from "../../fleet/secrets.ts";
import { foldNames, plural } from "../../fleet/text.ts";
import { harmless } from "../../host/terminal-text.ts";
import { attemptsOf, provenanceOf, verdictOf } from "../runs/attempts.ts";
import { listRuns, openRuns, readContents } from "../runs/read.ts";
import { type Archive, findRun, type Log, type SavedReplica, type SavedRun, selectSaved } from "../runs/saved-runs.ts";

const longestHeld = 2 ** 20;
const mostNamed = 10;

export async function fetchResults(
  stack: string,
  selectors: readonly string[],
  dir: string,
  runId?: string,
): Promise<void> {
  const source = await openRuns(stack);
  const saved = await listRuns(source, "outputs");
  const hasAny = ({ logs, archives }: SavedRun): boolean => logs.length + archives.length > 0;
  if (![...saved.values()].some(({ runs }) => runs.some(hasAny)))
    throw new UserError("Nothing has been saved yet. Logs are sent every 30 s, and outputs when a job ends.");
  const asked = runId ? findRun(saved, selectSaved(saved, selectors), runId) : undefined;
  const replicas = asked ? [asked.replica] : selectSaved(saved, selectors);
  const runs = asked ? [asked] : replicas.flatMap((replica) => saved.get(replica)?.current ?? []).filter(hasAny);
  const { records } = await readContents(source, runs, false);
  const folderOf = (replica: string): string => join(dir, folderName(replica));
  const fetchOne = async (replica: string): Promise<number> => {
    const [run, folder] = [byReplica.get(replica), folderOf(replica)];
    await setAsideOtherRun(folder, run?.id);
    if (!run) return 0;
    const attempts = attemptsOf(run, records);
    const point = source.fleet?.points[replica] ?? attempts[0]?.about.point;
    const facts = {
      version: 1,
      runId: run.id,
      replica,
      point,
      state: verdictOf(run, attempts),
      ...provenanceOf(attempts),
      attempts,
    };
    await mkdir(folder, { recursive: true });
    const text = JSON.stringify(
      facts,
      (_, value: unknown) => (typeof value === "string" ? mask(value, source.secrets) : value),
      2,
    );
    await writeFile(join(folder, fetchedMark), `${text}\n`);
    const logs = groupBy(run.logs, ({ host, process }) => `${host}${process > 0 ? `.${process}` : ""}.log`);
    const files = await unpack(run, folder, [fetchedMark, ...logs.keys()]);
    await writeLogs(logs, folder, source.secrets);
    return files;
  };
  const byReplica = new Map(runs.map((run) => [run.replica, run]));
  const counts = await pLimit(8)
    .map(replicas, fetchOne)
    .catch((error: unknown) => {
      throw new UserError(`The results were not all fetched into ${dir}: ${messageOf(error)}`);
    });
  const into = runs.length === 1 ? folderOf(runs[0]?.replica ?? "") : dir;
  console.log(
    `Fetched the logs of ${plural(runs.length, "replica")} and ${plural(sum(counts), "output file")} into ${into}.`,
  );
  const partial = replicas.filter((replica, i) => counts[i] && byReplica.get(replica)?.isFinished === false);
  if (partial.length > 0)
    console.error(`Not finished, so these outputs are not final: ${foldNames(partial).slice(0, 300)}`);
  const without = replicas.filter((replica, i) => counts[i] === 0 && saved.get(replica)?.runs.some(hasAny));
  if (without.length > 0)
    console.error(
      `No outputs of ${foldNames(without).slice(0, 300)} are saved. A role's outputs are saved when it ends.`,
    );
  for (const line of without
    .flatMap((replica) => earlierOutputs(saved.get(replica), byReplica.get(replica), dir))
    .slice(0, mostNamed))
    console.error(line);
}

/** An archive with no file in it is smaller than this. */
const emptyBytes = 100;

function earlierOutputs(saved: SavedReplica | undefined, fetched: SavedRun | undefined, dir: string): string[] {
  const hasFiles = ({ archives }: SavedRun): boolean => archives.some(({ part }) => part.size > emptyBytes);
  const run = saved?.runs.findLast((each) => each !== fetched && hasFiles(each));
  return run ? [`Another run of ${run.replica} has some: tpu-fleet fetch --run ${run.id} ${run.replica} ${dir}`] : [];
}

/** What an earlier fetch has left there must not pass for this run's. */
async function setAsideOtherRun(folder: string, id: string | undefined): Promise<void> {
  const text = await readFile(join(folder, fetchedMark), "utf8").catch(() => undefined);
  const other = parseJson(z.object({ runId: z.string().regex(/^[\w.-]+$/) }).parse, text)?.runId;
  if (!other || other === id) return;
  let aside = `${folder}@${other}`;
  while (existsSync(aside)) aside += "~";
  await rename(folder, aside);
  console.error(`${folder} held run ${other}, and has been moved to ${aside}.`);
}

/**
 * The hosts' files are put together. One whose path is `ours`, or a lower rank's too, goes in a folder of its rank's.
 * One that only an earlier attempt has saved goes in a folder of that attempt's. Resolves to how many there are.
 */
async function unpack(run: SavedRun, folder: string, ours: readonly string[]): Promise<number> {
  const owners = new Map(ours.map((path) => [path, -1]));
  const seen = new Set<string>();
  for (const archive of [...run.archives, ...(run.earlierArchives ?? [])]) {
    const { rank, attempt } = archive;
    const isEarlier = !run.archives.includes(archive);
    const own = new Set<string>();
    await extractAs(archive, folder, (name) => {
      if (isEarlier && seen.has(`${rank} ${name}`)) return undefined;
      seen.add(`${rank} ${name}`);
      const within = isEarlier ? `attempt-${attempt}` : "";
      let path = join(within, name);
      if ((owners.get(path) ?? rank) !== rank) path = join(within, `rank-${rank}`, name);
      // Two names that are not UTF-8 may read alike.
      while (own.has(path)) path += "~";
      own.add(path);
      owners.set(path, rank);
      return path;
    });
  }
  return owners.size - ours.length;
}

/** `pathOf` says where each file goes, or that it is left out. */
async function extractAs({ part }: Archive, cwd: string, pathOf: (name: string) => string | undefined): Promise<void> {
  let [entries, isWhole] = [0, false];
  const filter = (name: string, entry: Stats | ReadEntry): boolean => {
    entries++;
    const path = entry instanceof ReadEntry && entry.type === "File" && pathOf(normalize(name));
    if (path) entry.path = path;
    return path !== undefined;
  };
  const failures: string[] = [];
  // A name that this disk cannot hold costs that file, and no other.
  const onwarn = (code: string, message: string): void => {
    if (code !== "TAR_ENTRY_INFO") failures.push(harmless(`${part.name}: ${message}`));
  };
  const unpacker = extract({ cwd, preserveOwner: false, filter, onwarn });
  unpacker.on("eof", () => {
    isWhole = true;
  });
  // The library takes an archive with no entry for a bad one.
  await pipeline(await part.open(), unpacker).catch((error) => (isWhole && entries === 0) || Promise.reject(error));
  for (const failure of failures.slice(0, mostNamed)) console.error(`error: not fetched: ${failure}`);
  if (failures.length > 0) process.exitCode = 1;
}

/** One file for each host's name, with every machine that has had it, oldest first. */
async function writeLogs(logs: ReadonlyMap<string, Log[]>, folder: string, secrets: readonly string[]): Promise<void> {
  for (const [name, alike] of logs) {
    const content = async function* (): AsyncGenerator<Buffer> {
      // A piece may end in the middle of a secret, so its last line waits for the next.
      let rest = Buffer.alloc(0);
      for (const piece of alike.flatMap(({ pieces }) => pieces)) {
        const bytes = Buffer.concat([rest, await buffer(await piece.open())]);
        const whole = Math.max(bytes.lastIndexOf("\n") + 1, bytes.length - longestHeld);
        yield maskBytes(bytes.subarray(0, whole), secrets);
        rest = bytes.subarray(whole);
      }
      yield maskBytes(rest, secrets);
    };
    await pipeline(content, createWriteStream(join(folder, name)));
  }
}
