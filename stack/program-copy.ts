// Each `up` leaves a copy of the Pulumi program in the store, so that a repair runs that one wherever its watchdog is.
import { execFile } from "node:child_process";
import {
  existsSync,
  mkdirSync,
  readdirSync,
  readFileSync,
  renameSync,
  rmSync,
  symlinkSync,
  writeFileSync,
} from "node:fs";
import { dirname, join } from "node:path";
import { pipeline } from "node:stream/promises";
import { promisify } from "node:util";
import { extract } from "tar";
import type { Files } from "../cloud/storage/files.ts";
import type { FolderStore } from "../cloud/storage/folder.ts";
import { filesAt } from "../cloud/workdir/contents.ts";
import { hashFiles, storeArchive } from "../cloud/workdir/snapshot.ts";
import { digest, sortBy } from "../fleet/collections.ts";
import { UserError } from "../fleet/errors.ts";
import type { Desired } from "../fleet/ledger.ts";
import { secretsOf } from "../fleet/secrets.ts";
import { type LocalProgram, localProgram } from "./program-files.ts";
import { projectRoot } from "./project.ts";
import { manifests } from "./project-filter.ts";

const copiesKept = 20;

export const copyName = (id: string): string => `programs/${id}.tar.gz`;

/** Returns how many earlier copies it has deleted to keep no more than `kept` of those. */
export async function storeProgram(store: Files, { id, files }: LocalProgram, kept = copiesKept): Promise<number> {
  const copies = sortBy(await store.list("programs/"), ({ writtenAt }) => [-writtenAt]);
  const others = copies.filter(({ name }) => name !== copyName(id));
  for (const { name } of others.slice(kept)) await store.remove(name);
  if (others.length === copies.length) await storeArchive(store, copyName(id), projectRoot(), files);
  return others.slice(kept).length;
}

/** A folder in which the last `up`'s program can run: the project's own if that still has it, or else a copy. */
export async function programFolder(store: Files, home: FolderStore, desired: Desired): Promise<string> {
  const root = projectRoot();
  if (!desired.program?.id) return root;
  const { id, privateFiles = {} } = desired.program;
  const version = digest([id, privateFiles]);
  // A folder that cannot be listed is no reason not to use the copy.
  const local = await localProgram(desired.config, secretsOf(desired)).catch(() => undefined);
  if (local && digest([local.id, local.privateFiles]) === version) return root;
  const folder = join(home.location, "programs", version);
  if (existsSync(folder)) return folder;

  rmSync(dirname(folder), { recursive: true, force: true });
  const draft = dirname(home.prepare("programs/draft/package.json"));
  await pipeline(await store.open(copyName(id)), extract({ cwd: draft }));
  // A `bucket` that stands in for the backend's can be written by the jobs. The id is from the state.
  const paths = readdirSync(draft, { recursive: true, encoding: "utf8" });
  if ((await hashFiles(draft, filesAt(draft, paths))) !== id)
    throw new UserError(`${store.location}${copyName(id)} is not what the last up stored`);
  for (const [path, content] of Object.entries(privateFiles)) {
    mkdirSync(dirname(join(draft, path)), { recursive: true });
    writeFileSync(join(draft, path), content, { encoding: "base64", mode: 0o600, flag: "wx" });
  }
  await install(draft, root);
  renameSync(draft, folder);
  return folder;
}

async function install(folder: string, root: string): Promise<void> {
  const textIn = (within: string, name: string): string =>
    existsSync(join(within, name)) ? readFileSync(join(within, name), "utf8") : "";
  if (manifests.every((name) => textIn(folder, name) === textIn(root, name)))
    return symlinkSync(join(root, "node_modules"), join(folder, "node_modules"));
  const args = ["install", "--ignore-scripts", "--no-audit", "--no-fund", "--loglevel=error"];
  await promisify(execFile)("npm", args, { cwd: folder, timeout: 15 * 60_000 });
}
