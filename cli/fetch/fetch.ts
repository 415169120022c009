// It goes by the names of what was saved, since the fleet may be gone.

import { createWriteStream } from "node:fs";
import { mkdir } from "node:fs/promises";
import { join } from "node:path";
import { buffer } from "node:stream/consumers";
import { pipeline } from "node:stream/promises";
import pLimit from "p-limit";
import { extract, type ReadEntry } from "tar";
import type { ResultPart } from "../../cloud/storage/results.ts";
import { listResults } from "../../cloud/storage/results.ts";
import { groupBy, sum } from "../../fleet/collections.ts";
import { messageOf, UserError } from "../../fleet/errors.ts";
import { bySlice, poolNameOf } from "../../fleet/layout.ts";
import type { SavedArchive, SavedLog } from "../../fleet/results.ts";
import { folderName, latestArchives, savedLogs } from "../../fleet/results.ts";
import { maskBytes } from "../../fleet/secrets.ts";
import { selectHosts } from "../../fleet/selector.ts";
import { foldNames, naturalOrder, plural } from "../../fleet/text.ts";
import { storeByName } from "../../stack/store-by-name.ts";
import { knownSecrets } from "../shared/known-secrets.ts";

const longestHeld = 2 ** 20;

type Log = SavedLog<ResultPart>;

export async function fetchResults(stack: string, selectors: readonly string[], dir: string): Promise<void> {
  const [source, secrets] = await Promise.all([storeByName(stack), knownSecrets(stack)]);
  const [logParts, outputParts] = await Promise.all([listResults(source, "logs"), listResults(source, "outputs")]);
  const [logs, outputs] = [groupBy(savedLogs(logParts), ({ replica }) => replica), latestArchives(outputParts)];
  if (logs.size === 0)
    throw new UserError("Nothing has been saved yet. Logs are sent every 30 s, and outputs when a job ends.");
  const replicas = selectSaved(logs, selectors);
  const fetchOne = async (replica: string): Promise<number> => {
    const folder = join(dir, folderName(replica));
    await mkdir(folder, { recursive: true });
    const files = await unpack(outputs.get(replica) ?? [], folder);
    await writeLogs(logs.get(replica) ?? [], folder, secrets);
    return files;
  };
  const counts = await pLimit(8)
    .map(replicas, fetchOne)
    .catch((error: unknown) => {
      throw new UserError(`The results were not all fetched into ${dir}: ${messageOf(error)}`);
    });
  const into = replicas.length === 1 ? join(dir, folderName(replicas[0] ?? "")) : dir;
  console.log(
    `Fetched the logs of ${plural(replicas.length, "replica")} and ${plural(sum(counts), "output file")} into ${into}.`,
  );
  const without = replicas.filter((_, i) => counts[i] === 0);
  if (without.length > 0)
    console.error(
      `No outputs of ${foldNames(without).slice(0, 300)} are saved. A role's outputs are saved when it ends.`,
    );
}

/** A host, slice or pool stands for every replica that has ever been there. */
function selectSaved(logs: ReadonlyMap<string, readonly Log[]>, selectors: readonly string[]): string[] {
  const replicas = [...logs.keys()].sort(naturalOrder());
  const hosts = [...new Set([...logs.values()].flat().map(({ host }) => host))].sort(naturalOrder());
  const slices = [...bySlice(hosts)].map(
    ([name, hosts]) => [name, { name, hosts, poolName: poolNameOf(name) }] as const,
  );
  const named = new Set(selectHosts(new Map(slices), selectors, new Map(replicas.map((each) => [each, [each]]))));
  return replicas.filter((replica) => named.has(replica) || logs.get(replica)?.some(({ host }) => named.has(host)));
}

/** The hosts' files are put together. One whose path a lower rank has too goes in a folder of its rank's. */
async function unpack(archives: readonly SavedArchive<ResultPart>[], folder: string): Promise<number> {
  const taken = new Set<string>();
  let files = 0;
  for (const { part, rank } of archives) {
    const own = new Set<string>();
    const onReadEntry = (entry: ReadEntry): void => {
      if (entry.type !== "File") return;
      own.add(entry.path);
      if (taken.has(entry.path)) entry.path = join(`rank-${rank}`, entry.path);
    };
    const unpacker = extract({ cwd: folder, strict: true, preserveOwner: false, onReadEntry });
    let isWhole = false;
    unpacker.on("eof", () => {
      isWhole = true;
    });
    await pipeline(await part.open(), unpacker).catch((error: { tarCode?: string }) => {
      // A rank that wrote no output sends an archive with no entry, which this library takes for a bad one.
      if (!isWhole || error.tarCode !== "TAR_BAD_ARCHIVE") throw error;
    });
    for (const path of own) taken.add(path);
    files += own.size;
  }
  return files;
}

/** One file for each host's name, with every machine that has had it, oldest first. */
async function writeLogs(logs: readonly Log[], folder: string, secrets: readonly string[]): Promise<void> {
  for (const [name, alike] of groupBy(logs, ({ host, process }) => `${host}${process > 0 ? `.${process}` : ""}.log`)) {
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
