// The top-level values of the small JSON files among a replica's outputs. Its host packs those by themselves.
import { pipeline } from "node:stream/promises";
import pLimit from "p-limit";
import { Parser, type ReadEntry } from "tar";
import { listResults, type ResultPart } from "../../cloud/storage/results.ts";
import { isRecord, parseJson } from "../../fleet/collections.ts";
import { latestArchives } from "../../fleet/results.ts";
import type { LiveSession } from "../shared/connect.ts";
import type { Values } from "./rows.ts";

const mostValues = 50;
const mostBytes = 65 * 1024;

export async function readValues(
  { store, slices }: LiveSession,
  replicas: readonly string[],
): Promise<Map<string, Values>> {
  const archives = latestArchives(await listResults({ store, google: slices.google }, "values"));
  const read = async (replica: string): Promise<[string, Values]> => {
    // Usually only one rank writes any, and it is the lowest that does.
    for (const { part } of archives.get(replica) ?? []) {
      const values = valuesIn(await filesIn(part));
      if (Object.keys(values).length > 0) return [replica, values];
    }
    return [replica, {}];
  };
  return new Map(await pLimit(32).map(replicas, read));
}

async function filesIn(part: ResultPart): Promise<Map<string, string>> {
  const files = new Map<string, Buffer[]>();
  const onReadEntry = (entry: ReadEntry): void => {
    const chunks: Buffer[] = [];
    if (entry.size <= mostBytes) files.set(entry.path, chunks);
    entry.on("data", (chunk) => entry.size <= mostBytes && chunks.push(chunk));
  };
  await pipeline(await part.open(), new Parser({ onReadEntry }));
  return new Map([...files].map(([path, chunks]) => [path, Buffer.concat(chunks).toString()]));
}

/** By path. A name that an earlier file has too gets its own file's in front. */
export function valuesIn(files: ReadonlyMap<string, string>): Values {
  const values = new Map<string, Values[string]>();
  for (const path of [...files.keys()].sort()) {
    // Python writes these bare, and a loss that has diverged is just what a sweep is to find.
    const text = files
      .get(path)
      ?.replace(/"(?:[^"\\]|\\.)*"|(-?Infinity|NaN)/g, (all, bare) => (bare ? `"${bare}"` : all));
    const content = parseJson((value) => value, text);
    for (const [key, value] of Object.entries(isRecord(content) ? content : {}))
      if (value === null || typeof value === "string" || typeof value === "number" || typeof value === "boolean")
        values.set(values.has(key) ? `${path.replace("./", "")}:${key}` : key, value);
  }
  return Object.fromEntries([...values].slice(0, mostValues));
}
