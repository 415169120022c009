// Up to 0.2.0 a snapshot also held the Pulumi project's own files, which an upgrade changes.
import { createHash } from "node:crypto";
import { realpathSync } from "node:fs";
import { join } from "node:path";
import { pipeline } from "node:stream/promises";
import { Parser, type ReadEntry } from "tar";
import type { Snapshot } from "../../fleet/job.ts";
import { Google } from "../google.ts";
import { Bucket } from "../storage/bucket.ts";
import type { Filter } from "./contents.ts";

/**
 * What `hashFiles` would give for a stored snapshot of `folder` without those files. Undefined if the snapshot is gone.
 * The archive is read and not unpacked, since unpacking drops links that lead out of the folder.
 */
export async function hashWithoutProject(
  cloudProject: string,
  stored: Snapshot,
  folder: string,
  { isProjectFile }: Filter,
): Promise<string | undefined> {
  const bucket = new Bucket(new Google(cloudProject), stored.bucket);
  if (!(await bucket.has(stored.object))) return undefined;
  const [root, hash] = [realpathSync(folder), createHash("sha256")];
  const onReadEntry = (entry: ReadEntry): void => {
    const { type, size, mode = 0, linkpath = "" } = entry;
    const path = entry.path.replace(/^\.\//, "");
    if (isProjectFile?.(join(root, path))) entry.resume();
    else if (type === "SymbolicLink") {
      hash.update(JSON.stringify([path, Buffer.byteLength(linkpath), "link"]) + linkpath);
      entry.resume();
    } else {
      hash.update(JSON.stringify([path, size, mode & 0o100 ? "program" : "file"]));
      entry.on("data", (chunk) => hash.update(chunk));
    }
  };
  await pipeline(await bucket.open(stored.object), new Parser({ onReadEntry }));
  return hash.digest("hex").slice(0, 32);
}
