// What git knows of a folder.
import { spawnSync } from "node:child_process";
import { existsSync, lstatSync, readdirSync } from "node:fs";
import { dirname, join } from "node:path";
import { UserError } from "../../fleet/errors.ts";
import { type Entry, type Scope, walk } from "./walk.ts";

/** Undefined where git's answer is no, which it gives as exit code 1. */
function git(folder: string, ...args: string[]): string | undefined {
  // A hook that runs `up` is given its own repository in these.
  const env = { ...process.env, GIT_DIR: undefined, GIT_WORK_TREE: undefined, GIT_INDEX_FILE: undefined };
  const options = { cwd: folder, env, encoding: "utf8", maxBuffer: 2 ** 28, timeout: 120_000 } as const;
  const { status, stdout, stderr, error } = spawnSync("git", ["--no-optional-locks", ...args], options);
  if (status === 0 || status === 1) return status === 0 ? stdout : undefined;
  throw new UserError(`it is in a repository, and git cannot list its files: ${error?.message ?? stderr.trim()}`);
}

const listed = (folder: string, ...args: string[]): string[] =>
  git(folder, "ls-files", "-z", ...args)
    ?.split("\0")
    .slice(0, -1) ?? [];

/** Those of these files that are not tracked, and that `git add` would pass over. */
export const ignoredOf = (folder: string, files: readonly string[]): string[] =>
  listed(folder, "--others", "--ignored", "--exclude-standard", "--", ...files);

export function isInRepository(folder: string): boolean {
  return existsSync(join(folder, ".git")) || (folder !== dirname(folder) && isInRepository(dirname(folder)));
}

const isIgnoredWhole = (folder: string): boolean =>
  !existsSync(join(folder, ".git")) && git(folder, "check-ignore", "-q", "--no-index", folder) !== undefined;

export function* listByGit(root: string, scope?: Scope): Generator<Entry> {
  const tracked = new Set(listed(root, "--cached"));
  for (const path of tracked) yield* orInner(root, { path, status: "tracked" });
  // An ignored folder, such as a build's output, was named on purpose.
  if (isIgnoredWhole(root)) {
    for (const entry of walk(root, scope)) if (!tracked.has(entry.path)) yield entry;
    return;
  }
  const others = (...flags: string[]): string[] => listed(root, "--others", "--exclude-standard", ...flags);
  for (const path of others()) yield* orInner(root, { path, status: "untracked" });
  for (const path of others("--directory", "--ignored")) yield { path, status: "ignored" };
  for (const path of others("--directory"))
    if (path.endsWith("/") && readdirSync(join(root, path)).length === 0) yield { path, status: "untracked" };
}

/** Git lists a submodule, or a repository inside this one, as one entry. */
function* orInner(root: string, entry: Entry): Generator<Entry> {
  const folder = join(root, entry.path);
  if (!lstatSync(folder, { throwIfNoEntry: false })?.isDirectory()) yield entry;
  else if (existsSync(join(folder, ".git")))
    for (const inner of listByGit(folder)) yield { ...inner, path: join(entry.path, inner.path) };
  else if (readdirSync(folder).length === 0) yield { ...entry, path: join(entry.path, "/") };
}

/** The commit that is checked out, if the folder is part of one, and the tracked files in it that differ from that. */
export function headOf(root: string): { commit: string; changed: string[] } | undefined {
  const commit = isInRepository(root) ? git(root, "rev-parse", "--verify", "--quiet", "HEAD")?.trim() : undefined;
  if (!commit) return undefined;
  return {
    commit,
    changed: git(root, "diff", "--name-only", "--relative", "-z", "HEAD")?.split("\0").slice(0, -1) ?? [],
  };
}
