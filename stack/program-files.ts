// Which of the project's files a repair needs, and which of those may be stored in clear.
import { accessSync, constants, readFileSync, statSync } from "node:fs";
import { dirname, join, relative } from "node:path";
import { type File, filesAt, shippableIn } from "../cloud/workdir/contents.ts";
import { hashFiles } from "../cloud/workdir/snapshot.ts";
import { type Entry, neverShipped } from "../cloud/workdir/walk.ts";
import { sortBy } from "../fleet/collections.ts";
import type { Config } from "../fleet/config/schema.ts";
import { rolesOf } from "../fleet/roles.ts";
import { projectRoot, workdirPath } from "./project.ts";
import { filterOf, mainOf, manifests } from "./project-filter.ts";

const mostFiles = 2000;
const largestBytes = 1_000_000;
/** Any shorter secret is found in ordinary words. */
const shortestSought = 8;
/** A watchdog's VM needs these before it can read the state. So does it the packages that they name. */
const entryFiles = ["Pulumi.yaml", "Pulumi.yml", "Pulumi.json", ...manifests];
/** What a program is made of or is likely to read. Its folder may also hold datasets and logs, which are not. */
const programFile = /\.([cm]?[jt]sx?|json|ya?ml|sh|pl|txt|toml|pub|tmpl|tpl)$/;
const notProgram = /(^|\/)(\.|(node_modules|venv|__pycache__)\/|Pulumi\.[^/]+\.(ya?ml|json)$)/;
const moduleFile = /\.[cm]?[jt]sx?$/;
/** In a module: what it imports, and any other text in quotes that could be a path. */
const pathInModule = /(\b(?:from|import|require)\s*\(?\s*)?["'`}]([\w@/-]*[./][\w@./-]*)(?=["'`])/g;
/** As in `join("local", "site.json")`. */
const betweenParts = /["'`],\s*["'`]/g;
/** In one of `entryFiles`: the program's first module, and packages that are files. */
const pathInEntryFile = /(\bmain"?: *["']?|"file:)([\w@./-]+)/g;

export interface LocalProgram {
  readonly id: string;
  /** Those of the copy, which is stored in clear. */
  readonly files: readonly File[];
  /** By path, in base64, those that the program names and the filter keeps out of the copy. They go in the ledger. */
  readonly privateFiles: Record<string, string>;
}

/** In the project's folder as it is now. The roles' own folders are shipped to their hosts, and are no part of it. */
export async function localProgram(config: Config, secrets: readonly string[]): Promise<LocalProgram> {
  const root = projectRoot();
  const workdirs = rolesOf(config).flatMap(({ workdir }) =>
    workdir ? `${relative(root, workdirPath(root, workdir))}/` : [],
  );
  const needed = neededFiles(root);
  // Where the project is itself a job's folder, the rest of it is the job's, unless something else may read it.
  const isJobFolder = workdirs.some((workdir) => /^(\/|(\.\.\/)+)$/.test(workdir));
  const isNeededEnough = isJobFolder && !config.watchdog.notify && importsOnlyFleet(mainOf(root).text);
  const wants = (path: string): boolean =>
    (!isNeededEnough || needed.some((each) => each.startsWith(path))) &&
    !notProgram.test(path) &&
    !workdirs.some((workdir) => path.startsWith(workdir)) &&
    (path.endsWith("/") || programFile.test(path)) &&
    isReadable(join(root, path));
  const filter = { ...filterOf(secrets), wants, isProjectFile: undefined };
  const small = shippableIn(root, filter).filter(({ bytes }) => bytes <= largestBytes);
  // The shallowest first, in case there are too many.
  const first = sortBy(small, ({ path }) => [path.split("/").length]).slice(0, mostFiles);
  const mentionsSecret = ({ path, status }: Entry): boolean => {
    const text = readFileSync(join(root, path));
    const sought = ["PRIVATE KEY-----", ...(filter.passphrases ?? []), ...(status === "tracked" ? [] : secrets)];
    return sought.some((each) => each.length >= shortestSought && text.includes(each));
  };
  const open = first.filter((file) => file.kind === "link" || !mentionsSecret(file));

  const packages = needed.filter((path) => path.endsWith(".tgz"));
  const files = filesAt(root, [...open.map(({ path }) => path), ...entryFiles, ...packages]);
  const privateFiles: Record<string, string> = {};
  let room = largestBytes;
  for (const path of needed.filter((each) => !files.some((file) => file.path === each))) {
    const { size } = statSync(join(root, path));
    if (size > room) continue;
    room -= size;
    privateFiles[path] = readFileSync(join(root, path), "base64");
  }
  return { id: await hashFiles(root, files), files, privateFiles };
}

/** Such a program has no way to read a file. */
function importsOnlyFleet(text: string): boolean {
  const imported = [...text.matchAll(/\b(?:from|import|require)\s*\(?\s*["'`]([^"'`]*)/g)];
  return imported.length > 0 && imported.every(([, name]) => name === "tpu-fleet");
}

function isReadable(path: string): boolean {
  try {
    accessSync(path, constants.R_OK);
    return true;
  } catch {
    return false;
  }
}

/** From the entry points on, each file in the project that a module imports, or names as a path. */
function neededFiles(root: string): string[] {
  const found = (folder: string, name: string): string[] => {
    const stem = relative(root, join(root, folder, name));
    const spellings = [stem, stem.replace(/js(x?)$/, "ts$1"), `${stem}.ts`, `${stem}.js`];
    const path = [...spellings, join(stem, "index.ts"), join(stem, "index.js")].find(
      (each) => isReadable(join(root, each)) && statSync(join(root, each)).isFile(),
    );
    return path && !neverShipped.test(path) && !/^\.\.\/|(^|\/)node_modules\//.test(path) ? [path] : [];
  };
  const main = mainOf(root);
  const loaded = new Set(
    [main.text ? main.path : ".", "Pulumi.yaml", "Pulumi.yml", "Pulumi.json", "package.json"].flatMap((name) =>
      found("", name),
    ),
  );
  const named = new Set(found("", "tsconfig.json"));
  for (const path of loaded) {
    const pattern = entryFiles.includes(path) ? pathInEntryFile : moduleFile.test(path) && pathInModule;
    if (!pattern || loaded.size > mostFiles) continue;
    const text = readFileSync(join(root, path), "utf8");
    for (const [, loads, name = ""] of `${text}\n${text.replace(betweenParts, "/")}`.matchAll(pattern)) {
      for (const each of found(dirname(path), name)) (loads ? loaded : named).add(each);
      if (!loads) for (const each of found("", name)) named.add(each);
    }
  }
  return [...new Set([...loaded, ...named])];
}
