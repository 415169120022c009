// A role's workdir: which files it has, their hash, and their copy in Cloud Storage.
import { createHash } from "node:crypto";
import {
  createReadStream,
  existsSync,
  lstatSync,
  readdirSync,
  readFileSync,
  readlinkSync,
  realpathSync,
  statSync,
} from "node:fs";
import { mkdtemp, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { dirname, join, relative } from "node:path";
import ignore, { type Ignore } from "ignore";
import { create } from "tar";
import { groupBy, sortBy, sum } from "../fleet/collections.ts";
import { UserError } from "../fleet/errors.ts";
import type { Snapshot } from "../fleet/job.ts";
import { plural } from "../fleet/text.ts";
import type { Google } from "./google.ts";
import { Bucket } from "./storage.ts";

const mostBytes = 1e9;
const mostFiles = 200_000;
// With `workdir: .`, the stack's own files would otherwise relaunch the role at every config change.
const neverShipped = /^(\.git|\.tpu-fleet|\.sandbox|Pulumi\..+\.yaml)$/;

interface File {
  readonly path: string;
  readonly bytes: number;
  readonly kind: "file" | "program" | "link";
}

interface Rules {
  readonly folder: string;
  readonly patterns: Ignore;
}

const noPatterns = (): Ignore => ignore({ ignorecase: false });
const hides = ({ folder, patterns }: Rules, inner: string): boolean => patterns.ignores(`${relative(folder, inner)}/`);

function rulesIn(folder: string): Rules[] {
  const file = join(folder, ".gitignore");
  return existsSync(file) ? [{ folder, patterns: noPatterns().add(readFileSync(file, "utf8")) }] : [];
}

/** The rules for a folder that is entered although they hide it: what is inside is judged by its own name. */
function within(rules: Rules, inner: string): Rules {
  if (!hides(rules, inner)) return rules;
  const names = relative(rules.folder, inner)
    .replace(/[\\*?[]/g, "\\$&")
    .split("/");
  const exceptions = names.map((_, i) => `!/${names.slice(0, i + 1).join("/")}/`);
  return { ...rules, patterns: noPatterns().add(rules.patterns).add(exceptions) };
}

/** Those of the folders above, up to the top of the repository. Outside one, there are none. */
function inheritedRules(root: string): Rules[] {
  const rules: Rules[] = [];
  for (let folder = root; !existsSync(join(folder, ".git")); rules.unshift(...rulesIn(folder))) {
    if (folder === dirname(folder)) return [];
    folder = dirname(folder);
  }
  // An ignored folder, such as a build's output, was named on purpose. A `*` above it would still leave it empty.
  return rules.filter((each) => !hides(each, root) || !hides(within(each, root), join(root, "any name")));
}

function* walk(root: string, folder: string, inherited: readonly Rules[]): Generator<File> {
  const rules = [...inherited.map((each) => within(each, folder)), ...rulesIn(folder)];
  for (const name of readdirSync(folder).sort()) {
    const path = join(folder, name);
    const stats = lstatSync(path);
    const ignored = rules.reduce((soFar, { folder: base, patterns }) => {
      const verdict = patterns.test(relative(base, path) + (stats.isDirectory() ? "/" : ""));
      return verdict.ignored || (soFar && !verdict.unignored);
    }, false);
    if (ignored || neverShipped.test(name)) continue;
    const kind = stats.isSymbolicLink() ? "link" : stats.mode & 0o100 ? "program" : "file";
    if (stats.isDirectory()) yield* walk(root, path, rules);
    else if (stats.isFile() || kind === "link") yield { path: relative(root, path), bytes: stats.size, kind };
  }
}

function listFiles(root: string): File[] {
  if (!statSync(root, { throwIfNoEntry: false })?.isDirectory()) throw new UserError(`${root} is not a folder`);
  const files: File[] = [];
  // The rules that apply to a linked folder are those above where it really is.
  const real = realpathSync(root);
  for (const file of walk(real, real, inheritedRules(real))) if (files.push(file) > mostFiles) break;
  if (files.length === 0) throw new UserError(`${root} has no file that .gitignore lets through`);
  const bytesOf = (some: readonly File[]): number => sum(some.map(({ bytes }) => bytes));
  if (bytesOf(files) <= mostBytes && files.length <= mostFiles) return files;

  const parts = sortBy([...groupBy(files, ({ path }) => path.split("/")[0])], ([, some]) => [-bytesOf(some)]);
  const largest = parts
    .slice(0, 5)
    .map(([name, some]) => `${name} (${Math.ceil(bytesOf(some) / 1e6)} MB, ${plural(some.length, "file")})`);
  throw new UserError(
    `it is past the limit of 1 GB or 200,000 files. Add its largest parts to .gitignore: ${largest.join(", ")}`,
  );
}

async function hashFiles(root: string, files: readonly File[]): Promise<string> {
  const hash = createHash("sha256");
  for (const { path, bytes, kind } of files) {
    hash.update(JSON.stringify([path, bytes, kind]));
    if (kind === "link") hash.update(readlinkSync(join(root, path)));
    else for await (const chunk of createReadStream(join(root, path))) hash.update(chunk);
  }
  return hash.digest("hex").slice(0, 32);
}

/** Where the folder's snapshot belongs. It reads the folder and stores nothing. */
export async function nameSnapshot(root: string, bucketPath: string): Promise<Snapshot> {
  const [bucket = "", ...folders] = bucketPath.replace("gs://", "").split("/").filter(Boolean);
  return { bucket, object: [...folders, "tpu-fleet", `${await hashFiles(root, listFiles(root))}.tar.gz`].join("/") };
}

export async function storeSnapshot(google: Google, root: string, snapshot: Snapshot): Promise<void> {
  const bucket = new Bucket(google, snapshot.bucket);
  if (await bucket.has(snapshot.object)) return;
  const scratch = await mkdtemp(join(tmpdir(), "tpu-fleet-"));
  try {
    const files = listFiles(root);
    const file = join(scratch, "snapshot.tar.gz");
    // To tar, a name that starts with @ is an archive to merge.
    await create(
      { file, cwd: root, gzip: true, portable: true },
      files.map(({ path }) => `./${path}`),
    );
    if (!snapshot.object.endsWith(`${await hashFiles(root, files)}.tar.gz`))
      throw new UserError("it changed while it was being packed; run up again");
    await bucket.upload(snapshot.object, file);
  } finally {
    await rm(scratch, { recursive: true, force: true });
  }
}
