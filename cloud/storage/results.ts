// Reads results from wherever they were saved: the buckets that hosts have sent them to, and the store.
import type { Readable } from "node:stream";
import { z } from "zod";
import type { Store } from "../../control/ports.ts";
import { parseJson, sortBy } from "../../fleet/collections.ts";
import { folderName } from "../../fleet/results.ts";
import { type Google, undefinedOn } from "../google.ts";
import { Bucket } from "./bucket.ts";
import type { Files } from "./files.ts";

/** In the store. It outlasts the ledger, so results can be fetched after `down`. */
const foldersFile = "result-folders.json";
const foldersKept = 10;
export const resultsInStore = "results/";

export interface ResultPart {
  readonly name: string;
  readonly size: number;
  readonly stamp: string;
  readonly writtenAt: number;
  open(): Promise<Readable>;
}

export interface ResultSource {
  readonly store: Files;
  readonly google: Google;
}

async function readFolders(store: Store): Promise<string[]> {
  return parseJson(z.array(z.string()).parse, (await store.get(foldersFile))?.text) ?? [];
}

export async function noteResultsFolder(store: Store, folder: string | undefined): Promise<void> {
  const known = folder ? await readFolders(store) : [];
  if (folder && !known.includes(folder))
    await store.put(foldersFile, JSON.stringify([...known, folder].slice(-foldersKept)));
}

/** The parts of that kind, of the replicas whose names start so. */
export async function listResults(
  { store, google }: ResultSource,
  kind: "logs" | "outputs" | "values" | "runs" | "sync",
  replicaPrefix = "",
): Promise<ResultPart[]> {
  const buckets = (await readFolders(store)).map((folder) => ({ files: new Bucket(google, folder), within: "" }));
  const listings = [{ files: store, within: resultsInStore }, ...buckets].map(async ({ files, within }) => {
    // A bucket that has been deleted holds nothing.
    const listed = await files.list(`${within}${kind}/${folderName(replicaPrefix)}`).catch(undefinedOn(404));
    return (listed ?? []).map(({ name, ...facts }) => ({
      ...facts,
      name: name.slice(within.length),
      open: () => files.open(name),
    }));
  });
  // A piece of a log that was saved by both ways is longer where it was saved last.
  const parts = sortBy((await Promise.all(listings)).flat(), ({ size }) => [size]);
  return [...new Map(parts.map((part) => [part.name, part])).values()];
}
