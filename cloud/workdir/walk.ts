// Lists a folder that git does not list, by its .gitignore files alone.
import { existsSync, readdirSync, readFileSync } from "node:fs";
import { dirname, join, relative } from "node:path";
import ignore, { type Ignore } from "ignore";

// With `workdir: .`, the stack's own files would otherwise relaunch the role at every config change.
export const neverShipped = /(^|\/)(\.git|\.tpu-fleet|\.sandbox|Pulumi\.[^/]+\.yaml)(\/|$)/;

/** A path within the folder. That of a folder ends in a slash, and stands for all that is in it. */
export interface Entry {
  readonly path: string;
  readonly status: "tracked" | "untracked" | "ignored";
}

export interface Scope {
  /** The real path of the Pulumi project. Its .gitignore counts for the folders in it, even with no repository. */
  readonly project?: string;
  /** Of an entry's path. A folder that is not wanted is not entered. */
  readonly wants?: (path: string) => boolean;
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

/** Those of the folders above, up to the top of the repository. Outside one they go up to `project`, if that is above. */
function inheritedRules(root: string, project: string | undefined): Rules[] {
  const above = [root];
  for (let folder = root; folder !== dirname(folder); folder = dirname(folder)) above.unshift(dirname(folder));
  const top = above.findLast((folder) => existsSync(join(folder, ".git"))) ?? project ?? root;
  const rules = above.includes(top) ? above.slice(above.indexOf(top), -1).flatMap(rulesIn) : [];
  // An ignored folder, such as a build's output, was named on purpose. A `*` above it would still leave it empty.
  return rules.filter((each) => !hides(each, root) || !hides(within(each, root), join(root, "any name")));
}

export function* walk(
  root: string,
  scope: Scope = {},
  folder = root,
  inherited = inheritedRules(root, scope.project),
): Generator<Entry> {
  const rules = [...inherited.map((each) => within(each, folder)), ...rulesIn(folder)];
  const found = readdirSync(folder, { withFileTypes: true }).sort((a, b) => (a.name < b.name ? -1 : 1));
  if (found.length === 0 && folder !== root) yield { path: `${relative(root, folder)}/`, status: "untracked" };
  for (const each of found.filter(({ name }) => !neverShipped.test(name))) {
    const path = join(folder, each.name);
    const slash = each.isDirectory() ? "/" : "";
    if (scope.wants?.(relative(root, path) + slash) === false) continue;
    const ignored = rules.reduce((soFar, { folder: base, patterns }) => {
      const verdict = patterns.test(relative(base, path) + slash);
      return verdict.ignored || (soFar && !verdict.unignored);
    }, false);
    if (slash && !ignored) yield* walk(root, scope, path, rules);
    else yield { path: relative(root, path) + slash, status: ignored ? "ignored" : "untracked" };
  }
}
