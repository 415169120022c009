import ignore from "ignore";
import { UserError } from "../../fleet/errors.ts";
import type { File } from "./contents.ts";
import { hashFiles } from "./snapshot.ts";

/** A digest of those of the shipped files that `setupInputs` names. Each pattern starts at the folder's top. */
export async function setupKeyOf(root: string, files: readonly File[], patterns: readonly string[]): Promise<string> {
  const named = new Set<File>();
  for (const pattern of patterns) {
    const rule = ignore({ ignorecase: false, allowRelativePaths: true }).add(
      /^\.\/?$/.test(pattern) ? "*" : `/${pattern}`,
    );
    const found = files.filter(({ path }) => path === pattern || rule.ignores(path));
    // With a misspelt name, a change to the file would never run `setup`.
    if (found.length === 0)
      throw new UserError(
        `"${pattern}" matches no file that is shipped. Give a path from the top of workdir, or a glob such as **/*.txt`,
      );
    for (const file of found) named.add(file);
  }
  return hashFiles(
    root,
    files.filter((file) => named.has(file)),
  );
}
