// Writes a run's results into a folder that holds that run's alone.

import { createWriteStream, existsSync, type Stats } from "node:fs";
import { mkdir, readFile, rename, writeFile } from "node:fs/promises";
import { join, normalize } from "node:path";
import { buffer } from "node:stream/consumers";
import { pipeline } from "node:stream/promises";
import { extract, ReadEntry } from "tar";
import { z } from "zod";
import type { ResultPart } from "../../cloud/storage/results.ts";
import { groupBy, parseJson } from "../../fleet/collections.ts";
import { fetchedMark } from "../../fleet/results.ts";
import { maskBytes } from "../../fleet/secrets.ts";
import type { Chain } from "../../fleet/sync.ts";
import { harmless } from "../../host/terminal-text.ts";
import type { Archive, Log, SavedRun } from "../runs/saved-runs.ts";
import { SyncedFiles } from "./synced-files.ts";

const longestHeld = 2 ** 20;
const mostNamed = 10;

const stampsOf = (parts: readonly ResultPart[]): string => parts.map(({ name, stamp }) => `${name} ${stamp}`).join();

/** It remembers what it has written, so that a later `update` downloads only the news. */
export class RunFolder {
  /** The paths of its outputs. */
  outputs: ReadonlySet<string> = new Set();
  readonly synced: SyncedFiles;
  private readonly written = new Map<string, string>();
  private readonly pieces = new Map<string, string>();

  /** `scratch` is a folder that is this one's alone, and need not exist yet. */
  constructor(
    readonly path: string,
    readonly runId: string,
    private readonly scratch: string,
  ) {
    this.synced = new SyncedFiles(path, scratch);
  }

  /** `about` is the text that says which run it is. Resolves to whether anything was new. */
  async update(
    run: SavedRun,
    chains: readonly Chain<ResultPart>[],
    about: string,
    secrets: readonly string[],
  ): Promise<boolean> {
    for (const folder of [this.path, this.scratch]) await mkdir(folder, { recursive: true });
    let hasNews = false;
    const renew = async (what: string, stamps: string, write: () => Promise<unknown>): Promise<void> => {
      if (this.written.get(what) === stamps) return;
      await write();
      this.written.set(what, stamps);
      hasNews = true;
    };
    const logs = groupBy(run.logs, ({ host, process }) => `${host}${process > 0 ? `.${process}` : ""}.log`);
    const ours = [fetchedMark, ...logs.keys()];
    await renew(fetchedMark, about, () => writeFile(join(this.path, fetchedMark), about));
    await renew("sync", stampsOf(chains.flatMap(({ parts }) => parts)), () => this.synced.update(chains, ours));
    await renew("outputs", stampsOf(run.archives.map(({ part }) => part)), async () => {
      this.outputs = await unpack(run, this.path, ours, this.synced);
    });
    for (const [name, alike] of logs)
      await renew(name, stampsOf(alike.flatMap(({ pieces }) => pieces)), () =>
        writeLog(alike, join(this.path, name), secrets, (piece) => this.read(piece)),
      );
    return hasNews;
  }

  /** Only the last piece of a log grows, so the others are downloaded once. */
  private async read(piece: ResultPart): Promise<Buffer> {
    const file = join(this.scratch, piece.name.split("/").slice(-2).join("+"));
    if (this.pieces.get(piece.name) === piece.stamp) return readFile(file);
    const bytes = await buffer(await piece.open());
    await writeFile(file, bytes);
    this.pieces.set(piece.name, piece.stamp);
    return bytes;
  }
}

/** What an earlier fetch has left there must not pass for this run's. */
export async function setAsideOtherRun(folder: string, id: string | undefined): Promise<void> {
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
 * One that only an earlier attempt has saved goes in a folder of that attempt's. Resolves to their paths.
 */
async function unpack(
  run: SavedRun,
  folder: string,
  ours: readonly string[],
  synced: SyncedFiles,
): Promise<Set<string>> {
  const owners = new Map(ours.map((path) => [path, -1]));
  const seen = new Set<string>();
  for (const archive of [...run.archives, ...(run.earlierArchives ?? [])]) {
    const { rank, attempt } = archive;
    const isEarlier = !run.archives.includes(archive);
    const own = new Set<string>();
    await extractAs(archive, folder, (name, mtimeMs) => {
      if (isEarlier && seen.has(`${rank} ${name}`)) return undefined;
      seen.add(`${rank} ${name}`);
      const within = isEarlier ? `attempt-${attempt}` : "";
      let path = join(within, name);
      if ((owners.get(path) ?? rank) !== rank) path = join(within, `rank-${rank}`, name);
      // Two names that are not UTF-8 may read alike.
      while (own.has(path)) path += "~";
      own.add(path);
      owners.set(path, rank);
      // To replace a file that `sync` has brought too would cut off whoever is reading it.
      return synced.has(path, mtimeMs) ? undefined : path;
    });
  }
  return new Set([...owners.keys()].filter((path) => !ours.includes(path)));
}

/** `pathOf` says where each file goes, or that it is left out. */
async function extractAs(
  { part }: Archive,
  cwd: string,
  pathOf: (name: string, mtimeMs: number) => string | undefined,
): Promise<void> {
  let [entries, isWhole] = [0, false];
  const filter = (name: string, entry: Stats | ReadEntry): boolean => {
    entries++;
    const path = entry instanceof ReadEntry && entry.type === "File" && pathOf(normalize(name), Number(entry.mtime));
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

/** One file for a host's name, with every machine that has had it, oldest first. */
async function writeLog(
  logs: readonly Log[],
  file: string,
  secrets: readonly string[],
  read: (piece: ResultPart) => Promise<Buffer>,
): Promise<void> {
  const content = async function* (): AsyncGenerator<Buffer> {
    // A piece may end in the middle of a secret, so its last line waits for the next.
    let rest = Buffer.alloc(0);
    for (const piece of logs.flatMap(({ pieces }) => pieces)) {
      const bytes = Buffer.concat([rest, await read(piece)]);
      const whole = Math.max(bytes.lastIndexOf("\n") + 1, bytes.length - longestHeld);
      yield maskBytes(bytes.subarray(0, whole), secrets);
      rest = bytes.subarray(whole);
    }
    yield maskBytes(rest, secrets);
  };
  await pipeline(content, createWriteStream(file));
}
