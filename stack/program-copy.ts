// Each `up` leaves a copy of the Pulumi program in the store, so that a repair runs that one wherever its watchdog is.
import { execFile } from "node:child_process";
import { type Dirent, existsSync, readdirSync, readFileSync, renameSync, rmSync, symlinkSync } from "node:fs";
import { homedir } from "node:os";
import { dirname, join, resolve } from "node:path";
import { pipeline } from "node:stream/promises";
import { promisify } from "node:util";
import { extract } from "tar";
import type { Files } from "../cloud/storage/files.ts";
import type { FolderStore } from "../cloud/storage/folder.ts";
import type { File } from "../cloud/workdir/contents.ts";
import { harmlessFiles } from "../cloud/workdir/contents.ts";
import { hashFiles, storeArchive } from "../cloud/workdir/snapshot.ts";
import { sortBy } from "../fleet/collections.ts";
import type { Config } from "../fleet/config/schema.ts";
import { UserError } from "../fleet/errors.ts";
import type { Desired } from "../fleet/ledger.ts";
import { rolesOf } from "../fleet/roles.ts";
import { projectRoot } from "./project.ts";

const mostFiles = 2000;
const copiesKept = 20;
const manifests = ["package.json", "package-lock.json"];
/** What a program is made of or is likely to read. Its folder may also hold datasets and logs, which are not. */
const programFile = /\.([cm]?[jt]sx?|json|ya?ml|sh|pl|txt|toml|pub|tmpl|tpl)$/;
const largestBytes = 1_000_000;
const leftOut = /^(\.|node_modules$|venv$|__pycache__$|Pulumi\..+\.(ya?ml|json)$)/;

export const copyName = (id: string): string => `programs/${id}.tar.gz`;

export interface LocalProgram {
  readonly id: string;
  readonly files: readonly File[];
}

/** In the project's folder as it is now. The roles' own folders are shipped to their hosts, and are no part of it. */
export async function localProgram(config: Config): Promise<LocalProgram> {
  const root = projectRoot();
  const workdirs = rolesOf(config).flatMap(({ workdir }) =>
    workdir ? resolve(root, workdir.replace(/^~(?=\/|$)/, homedir())) : [],
  );
  const paths: string[] = [];
  // The shallowest first, in case there are too many.
  const folders = [""];
  for (const [visited, folder] of folders.entries()) {
    if (Math.max(paths.length, visited) > mostFiles) break;
    for (const entry of readableEntries(join(root, folder)).filter(({ name }) => !leftOut.test(name))) {
      const path = join(folder, entry.name);
      if (entry.isDirectory() && !workdirs.includes(join(root, path))) folders.push(path);
      else if (programFile.test(path) || /^vendor\/.*\.tgz$/.test(path)) paths.push(path);
    }
  }
  const files = harmlessFiles(root, paths.slice(0, mostFiles)).filter(
    ({ path, bytes }) => bytes <= largestBytes || manifests.includes(path) || path.endsWith(".tgz"),
  );
  return { id: await hashFiles(root, files), files };
}

function readableEntries(folder: string): Dirent[] {
  try {
    return readdirSync(folder, { withFileTypes: true });
  } catch {
    return [];
  }
}

export async function storeProgram(store: Files, { id, files }: LocalProgram): Promise<void> {
  const copies = sortBy(await store.list("programs/"), ({ writtenAt }) => [-writtenAt]);
  if (copies.some(({ name }) => name === copyName(id))) return;
  await storeArchive(store, copyName(id), projectRoot(), files);
  for (const { name } of copies.slice(copiesKept)) await store.remove(name);
}

/** A folder in which the last `up`'s program can run: the project's own if that still has it, or else a copy. */
export async function programFolder(store: Files, home: FolderStore, { config, program }: Desired): Promise<string> {
  const root = projectRoot();
  if (!program || (await localProgram(config)).id === program.id) return root;
  const folder = join(home.location, "programs", program.id);
  if (existsSync(folder)) return folder;

  rmSync(dirname(folder), { recursive: true, force: true });
  const draft = dirname(home.prepare("programs/draft/package.json"));
  await pipeline(await store.open(copyName(program.id)), extract({ cwd: draft }));
  // A `bucket` that stands in for the backend's can be written by the jobs. The id is from the state.
  const paths = readdirSync(draft, { recursive: true, encoding: "utf8" });
  if ((await hashFiles(draft, harmlessFiles(draft, paths))) !== program.id)
    throw new UserError(`${store.location}${copyName(program.id)} is not what the last up stored`);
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
