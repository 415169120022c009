// Which of a folder's files may leave this machine, and what its author should know of the rest.
// Every folder that is stored or shipped is listed here.

import { existsSync, lstatSync, readFileSync, readlinkSync, realpathSync, statSync } from "node:fs";
import { dirname, join, relative, resolve } from "node:path";
import ignore from "ignore";
import { groupBy, sortBy, sum } from "../../fleet/collections.ts";
import { UserError } from "../../fleet/errors.ts";
import { once } from "../../fleet/memo.ts";
import { fetchedMark, reportMark } from "../../fleet/results.ts";
import { plural } from "../../fleet/text.ts";
import {
  type Credentials,
  holdsCredentials,
  isDotenv,
  isNamedAsCredentials,
  isOpenState,
  quotesSecret,
} from "./credentials.ts";
import { headOf, isInRepository, listByGit } from "./git.ts";
import { type Entry, neverShipped, type Scope, walk } from "./walk.ts";

const mostBytes = 1e9;
const mostFiles = 200_000;
/** Keys and LFS pointers are smaller, and so is nearly every script. */
const mostBytesRead = 32_000;
const largestState = 30e6;
const mostNamed = 8;

/** No one expects these to arrive. */
const litter =
  /(^|\/)(__pycache__|node_modules|\.?venv|\.\w+_cache|\.ipynb_checkpoints|\.idea|\.vscode|\.DS_Store|[^/]+\.(pyc|log|swp|egg-info))(\/|$)/;

const remarks = {
  secret:
    "left out, because they look like credentials. Pass those in tpu-fleet:secrets, which the job gets as variables",
  trackedDotenv: "shipped to the bucket, because git tracks them. If they hold credentials, use tpu-fleet:secrets",
  quotesSecret: "shipped to the bucket with one of the stack's secrets in them. Have the job read its variable instead",
  ignored: "left out, because git ignores them. To ship one, git add -f it",
  environment: "left out, because a virtual environment works only where it was made. Make one in setup",
  empty: "left out, because they are empty. Make a folder in setup; fill a submodule with git submodule update --init",
  link: "links to what is not shipped, so they may lead nowhere on a host",
  pointer: "Git LFS pointers, and not the files themselves. Run git lfs pull",
  crlf: "scripts with Windows line ends (CRLF), which fail on a host. Save them with LF",
};
type Remark = keyof typeof remarks;
const leftOut: readonly (Remark | undefined)[] = ["secret", "ignored", "environment", "empty"];

export interface File {
  readonly path: string;
  readonly bytes: number;
  readonly kind: "file" | "program" | "link";
}

export interface Contents {
  readonly files: readonly File[];
  /** One line for each way in which the shipped folder will differ from this one. */
  readonly warnings: readonly string[];
  /** With `-dirty` if the files are not that commit's. */
  readonly commit?: string;
}

export interface Filter extends Scope, Credentials {
  /** Patterns, as in .gitignore. */
  readonly ignored?: readonly string[];
  /** Of a file's real path. The Pulumi project's own files are no job's code. */
  readonly isProjectFile?: (file: string) => boolean;
}

interface Judged extends Entry {
  readonly remark?: Remark;
  /** Absent if it is left out. */
  readonly file?: File;
}

/** What `fetch` and `report` have written is never code, whatever git says. */
function codeTest(root: string, { ignored = [], wants, isProjectFile }: Filter): (path: string) => boolean {
  const patterns = ignore({ ignorecase: false }).add(ignored);
  const isFetched: (folder: string) => boolean = once(
    (folder) => folder !== "." && (existsSync(join(root, folder, fetchedMark)) || isFetched(dirname(folder))),
  );
  const isReport = (path: string): boolean => {
    const { kind, bytes = 0 } = (/\.html?$/.test(path) && fileAt(root, path)) || {};
    return kind === "file" && bytes <= largestState && readFileSync(join(root, path), "latin1").startsWith(reportMark);
  };
  return (path) =>
    wants?.(path) !== false &&
    !isProjectFile?.(join(root, path)) &&
    !patterns.ignores(path) &&
    !isFetched(dirname(`${path}x`)) &&
    !isReport(path);
}

function judge(root: string, filter: Filter): Judged[] {
  const scope = { ...filter, wants: codeTest(root, filter) };
  const all = firstOf(isInRepository(root) ? listByGit(root, scope) : walk(root, scope), scope);
  const entries = all.filter(({ path, status }) => status === "tracked" || !litter.test(path));
  const environments = entries.flatMap(({ path }) => /^(.+\/)pyvenv\.cfg$/.exec(path)?.[1] ?? []);
  return entries.map((entry) => {
    const environment = environments.find((each) => entry.path.startsWith(each));
    const file = fileAt(root, entry.path);
    const remark: Remark | undefined = environment ? "environment" : remarkOn(root, entry, file, filter);
    return { ...entry, path: environment ?? entry.path, remark, file: leftOut.includes(remark) ? undefined : file };
  });
}

/** With no filter, these are the files that release 0.2.0 shipped. */
export function contentsOf(folder: string, filter: Filter = {}): Contents {
  const root = realFolder(folder);
  const judged = judge(root, filter);
  const files = withinLimits(folder, judged.flatMap(({ file }) => file ?? []).sort(byPath));

  const broken = brokenLinks(root, files).map(({ path }) => ({ path, remark: "link" as const }));
  const warnings = [...groupBy([...judged, ...broken], ({ remark }) => remark)].flatMap(([remark, some]) =>
    remark ? `${namePaths(some.map(({ path }) => path))}: ${remarks[remark]}.` : [],
  );
  const [head, isCode] = [headOf(root), codeTest(root, filter)];
  const dirty =
    head?.changed.some((path) => !neverShipped.test(path) && isCode(path)) ||
    judged.some(({ file, status }) => file && status === "untracked");
  return { files, warnings, commit: head && `${head.commit}${dirty ? "-dirty" : ""}` };
}

/** The same choice as `contentsOf` makes, with no limit and no remarks. */
export const shippableIn = (folder: string, filter: Filter): (Entry & File)[] =>
  judge(realFolder(folder), filter).flatMap(({ file, status }) => (file ? { ...file, status } : []));

/** Those of these paths that are files or links, in a snapshot's order. */
export const filesAt = (root: string, paths: Iterable<string>): File[] =>
  [...new Set(paths)].flatMap((path) => fileAt(root, path) ?? []).sort(byPath);

export function namePaths(paths: readonly string[]): string {
  const names = [...new Set(paths)].sort();
  const more = names.length > mostNamed ? ` and ${names.length - mostNamed} more` : "";
  return names.slice(0, mostNamed).join(", ") + more;
}

/** The rules that apply to a linked folder are those above where it really is. */
function realFolder(folder: string): string {
  if (!statSync(folder, { throwIfNoEntry: false })?.isDirectory()) throw new UserError(`${folder} is not a folder`);
  return realpathSync(folder);
}

/** Enough to be sure of being past the limit. */
function firstOf(entries: Iterable<Entry>, { wants }: Scope = {}): Entry[] {
  const first: Entry[] = [];
  let wanted = 0;
  for (const entry of entries) {
    if (neverShipped.test(entry.path) || wants?.(entry.path) === false) continue;
    first.push(entry);
    if (entry.status !== "ignored" && !litter.test(entry.path) && ++wanted > 2 * mostFiles) break;
  }
  return first;
}

/** As a walk finds them, so that the same files make the same snapshot whoever lists them. */
const byPath = (a: File, b: File): number => (a.path.replaceAll("/", "\0") < b.path.replaceAll("/", "\0") ? -1 : 1);

function fileAt(root: string, path: string): File | undefined {
  const stats = lstatSync(join(root, path), { throwIfNoEntry: false });
  if (stats?.isSymbolicLink()) return { path, bytes: stats.size, kind: "link" };
  return stats?.isFile() ? { path, bytes: stats.size, kind: stats.mode & 0o100 ? "program" : "file" } : undefined;
}

function remarkOn(root: string, entry: Entry, file: File | undefined, known: Credentials): Remark | undefined {
  const { path, status } = entry;
  if (file && isNamedAsCredentials(entry)) return "secret";
  if (status === "ignored") return "ignored";
  if (!file) return path.endsWith("/") ? "empty" : undefined;
  const text = file.kind !== "link" && file.bytes <= mostBytesRead ? readFileSync(join(root, path), "utf8") : "";
  if (holdsCredentials(entry, text, known)) return "secret";
  const mayBeState = known.secrets && file.kind === "file" && path.endsWith(".json") && file.bytes <= largestState;
  if (mayBeState && isOpenState(text || readFileSync(join(root, path), "utf8"))) return "secret";
  if (isDotenv(path)) return "trackedDotenv";
  if (quotesSecret(text, known)) return "quotesSecret";
  if (text.startsWith("version https://git-lfs.github.com/spec/")) return "pointer";
  const isScript = path.endsWith(".sh") || (file.kind === "program" && text.startsWith("#!"));
  return isScript && /^[^\n]*\r\n/.test(text) ? "crlf" : undefined;
}

function brokenLinks(root: string, files: readonly File[]): File[] {
  const shipped = new Set([""]);
  for (const { path } of files) for (let part = path; part !== "."; part = dirname(part)) shipped.add(part);
  return files.filter(({ path, kind }) => {
    const target = kind === "link" && readlinkSync(join(root, path));
    return target && (target.startsWith("/") || !shipped.has(relative(root, resolve(root, dirname(path), target))));
  });
}

function withinLimits(folder: string, files: readonly File[]): readonly File[] {
  if (files.length === 0) throw new UserError(`${folder} has no file that can be shipped`);
  const bytesOf = (some: readonly File[]): number => sum(some.map(({ bytes }) => bytes));
  if (bytesOf(files) <= mostBytes && files.length <= mostFiles) return files;

  const parts = sortBy([...groupBy(files, ({ path }) => path.split("/")[0])], ([, some]) => [-bytesOf(some)]);
  const largest = parts
    .slice(0, 5)
    .map(([name, some]) => `${name} (${Math.ceil(bytesOf(some) / 1e6)} MB, ${plural(some.length, "file")})`);
  throw new UserError(
    `it is past the limit of 1 GB or 200,000 files. Add its largest parts to .gitignore or workdirIgnore: ${largest.join(", ")}`,
  );
}
