// Lists a folder by its .gitignore files alone: for one that git does not list, and as release 0.1.0 listed every folder.
import { existsSync, lstatSync, readdirSync, readFileSync } from "node:fs";
import { dirname, join, relative } from "node:path";
import ignore, { type Ignore } from "ignore";

// With `workdir: .`, the stack's own files would otherwise relaunch the role at every config change.
export const neverShipped = /(^|\/)(\.git|\.tpu-fleet|\.sandbox|Pulumi\.[^/]+\.yaml)(\/|$)/;

/** A path within the folder. That of a folder ends in a slash, and stands for all that is in it. */
export interface Entry {
  readonly path: string;
  readonly status: "tracked" | "untracked" | "ignored";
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

export function* walk(root: string, folder = root, inherited = inheritedRules(root)): Generator<Entry> {
  const rules = [...inherited.map((each) => within(each, folder)), ...rulesIn(folder)];
  const names = readdirSync(folder).sort();
  if (names.length === 0 && folder !== root) yield { path: `${relative(root, folder)}/`, status: "untracked" };
  for (const name of names.filter((each) => !neverShipped.test(each))) {
    const path = join(folder, name);
    const slash = lstatSync(path).isDirectory() ? "/" : "";
    const ignored = rules.reduce((soFar, { folder: base, patterns }) => {
      const verdict = patterns.test(relative(base, path) + slash);
      return verdict.ignored || (soFar && !verdict.unignored);
    }, false);
    if (slash && !ignored) yield* walk(root, path, rules);
    else yield { path: relative(root, path) + slash, status: ignored ? "ignored" : "untracked" };
  }
}
