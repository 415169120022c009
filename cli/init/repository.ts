// Makes git leave out what is installed, and take what is to be committed.
import { appendFileSync, existsSync, readFileSync } from "node:fs";
import { join } from "node:path";
import ignore from "ignore";
import { ignoredOf, isInRepository } from "../../cloud/workdir/git.ts";
import { quote } from "../../fleet/text.ts";
import { template } from "./template.ts";

/** Adds only the lines that .gitignore lacks. `copy` is the path of the packed tpu-fleet. */
export function extendGitignore(dir: string, copy: string): void {
  const file = join(dir, ".gitignore");
  const text = existsSync(file) ? readFileSync(file, "utf8") : "";
  const rules = ignore({ ignorecase: false }).add(text);
  const lines = template("gitignore")
    .split("\n")
    .filter((line) => line && !rules.ignores(line.replace(/^\//, "")));
  // Git does not look into an ignored folder, so its contents are ignored in its place.
  if (rules.ignores("vendor/")) lines.push("!/vendor/", "/vendor/*");
  if (rules.ignores(copy)) lines.push("!/vendor/tpu-fleet-*.tgz");

  const end = text.includes("\r\n") ? "\r\n" : "\n";
  if (lines.length > 0) appendFileSync(file, (/[^\n]$/.test(text) ? end : "") + lines.join(end) + end);
  console.log(`${lines.length === 0 ? "kept" : text ? "added to" : "wrote"} .gitignore`);
}

/** The command that is left for the user, if git would still pass over some of these files. */
export function addStep(dir: string, files: readonly string[]): string | undefined {
  const ignored = isInRepository(dir) ? ignoredOf(dir, files) : [];
  if (ignored.length === 0) return undefined;
  return `git add --force ${ignored.map(quote).join(" ")}   # git ignores what a clone of this project needs`;
}
