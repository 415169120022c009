// A workdir's copy in Cloud Storage, which is named by the hash of its files.

import { createHash } from "node:crypto";
import { createReadStream, readlinkSync } from "node:fs";
import { mkdtemp, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import pLimit from "p-limit";
import { create } from "tar";
import { z } from "zod";
import { parseJson } from "../../fleet/collections.ts";
import { UserError } from "../../fleet/errors.ts";
import type { Snapshot } from "../../fleet/job.ts";
import { codeOf } from "../../fleet/roles.ts";
import type { Google } from "../google.ts";
import { Bucket } from "../storage/bucket.ts";
import type { Files } from "../storage/files.ts";
import type { File } from "./contents.ts";

export async function hashFiles(root: string, files: readonly File[]): Promise<string> {
  const hash = createHash("sha256");
  for (const { path, bytes, kind } of files) {
    hash.update(JSON.stringify([path, bytes, kind]));
    if (kind === "link") hash.update(readlinkSync(join(root, path)));
    else for await (const chunk of createReadStream(join(root, path))) hash.update(chunk);
  }
  return hash.digest("hex").slice(0, 32);
}

/** Where the folder's snapshot belongs. It reads the folder and stores nothing. */
export async function nameSnapshot(root: string, files: readonly File[], bucketPath: string): Promise<Snapshot> {
  const [bucket = "", ...folders] = bucketPath.replace("gs://", "").split("/").filter(Boolean);
  return { bucket, object: [...folders, "tpu-fleet", `${await hashFiles(root, files)}.tar.gz`].join("/") };
}

export async function storeSnapshot(
  google: Google,
  root: string,
  files: readonly File[],
  snapshot: Snapshot,
): Promise<void> {
  const bucket = new Bucket(google, snapshot.bucket);
  if (await bucket.has(snapshot.object)) return;
  await storeArchive(bucket, snapshot.object, root, files);
}

/** `name` ends in the files' hash and `.tar.gz`. */
export async function storeArchive(store: Files, name: string, root: string, files: readonly File[]): Promise<void> {
  const scratch = await mkdtemp(join(tmpdir(), "tpu-fleet-"));
  try {
    const file = join(scratch, "archive.tar.gz");
    // To tar, a name that starts with @ is an archive to merge.
    await create(
      { file, cwd: root, gzip: true, portable: true },
      files.map(({ path }) => `./${path}`),
    );
    if (!name.endsWith(`${await hashFiles(root, files)}.tar.gz`))
      throw new UserError("it changed while it was being packed; run up again");
    await store.upload(name, file);
  } finally {
    await rm(scratch, { recursive: true, force: true });
  }
}

/** By path, the start of each file's hash. */
type Manifest = Record<string, string>;

const manifestName = (snapshot: Snapshot): string => `code/${codeOf(snapshot)?.replace(".tar.gz", "")}.json`;

export async function manifestOf(root: string, files: readonly File[]): Promise<Manifest> {
  const entry = async (file: File): Promise<string[]> => [file.path, (await hashFiles(root, [file])).slice(0, 12)];
  return Object.fromEntries(await pLimit(8).map(files, entry));
}

export async function storeManifest(store: Files, snapshot: Snapshot, make: () => Promise<Manifest>): Promise<void> {
  const name = manifestName(snapshot);
  if (!(await store.stampOf(name))) await store.put(name, JSON.stringify(await make()));
}

/** The paths that have been added, changed or removed. Undefined if that snapshot was stored with no manifest. */
export async function differencesFrom(store: Files, snapshot: Snapshot, now: Manifest): Promise<string[] | undefined> {
  const was = parseJson(z.record(z.string(), z.string()).parse, (await store.get(manifestName(snapshot)))?.text);
  return was && Object.keys({ ...was, ...now }).filter((path) => was[path] !== now[path]);
}
