import type { z } from "zod";
import { isRecord } from "../collections.ts";
import { UserError } from "../errors.ts";
import { mask } from "../secrets.ts";
import { plural } from "../text.ts";
import { crossCheck, type Mistake } from "./cross-check.ts";
import { type Config, configSchema } from "./schema.ts";
import { nameOf, type Path, valueAt } from "./tree.ts";

const mostShown = 50;

/** Checks config, and throws every mistake at once, each with its path, value and fix. */
export function parseConfig(input: unknown, secrets: readonly string[] = []): Config {
  const parsed = configSchema.safeParse(input);
  const mistakes = parsed.success ? [] : parsed.error.issues.flatMap(mistakesOf);
  const usable = parsed.data ?? salvage(structuredClone(input), mistakes);
  if (usable) {
    // Dropping a bad value has consequences, which are not further mistakes.
    const wrongValues = mistakes.filter(({ fix }) => !fix.startsWith("unknown key")).map(({ path }) => path);
    mistakes.push(...crossCheck(usable, wrongValues));
  }
  mistakes.push(...lostNames(input));
  if (parsed.success && mistakes.length === 0) return parsed.data;

  const lines = mistakes.slice(0, mostShown).map((mistake) => `  ${describe(mistake, input, secrets)}`);
  if (mistakes.length > mostShown) lines.push(`  and ${mistakes.length - mostShown} more`);
  throw new UserError([`The config has ${plural(mistakes.length, "mistake")}:`, ...lines].join("\n"));
}

function mistakesOf(issue: z.core.$ZodIssue): Mistake[] {
  const path = issue.path.map(String);
  if (issue.code === "invalid_key") return [{ path, fix: `not a usable name: ${issue.issues[0]?.message}` }];
  if (issue.code !== "unrecognized_keys") return [{ path, fix: issue.message }];
  const fixes = issue.message.split("\n");
  return issue.keys.map((key, i) => ({ path: [...path, key], fix: fixes[i] ?? "unknown key" }));
}

/** What is left without the bad values, so that checks across keys still report in the same round. */
function salvage(input: unknown, found: readonly Mistake[]): Config | undefined {
  let mistakes = found;
  for (let round = 0; round < 8; round++) {
    for (const { path } of mistakes) drop(input, path);
    const parsed = configSchema.safeParse(input);
    if (parsed.success) return parsed.data;
    mistakes = parsed.error.issues.flatMap(mistakesOf);
  }
  return undefined;
}

function drop(input: unknown, path: Path): void {
  const parent = valueAt(input, path.slice(0, -1));
  const key = path.at(-1);
  if (key === undefined) return;
  if (isRecord(parent) && path[0] === "quota" && path.length === 3 && key === "zone") parent.zone = "any-where1-a";
  else if (isRecord(parent) && Object.hasOwn(parent, key)) delete parent[key];
  else drop(input, path.slice(0, -1));
}

/** zod leaves this one name out of a map, without a word. */
function lostNames(input: unknown, path: Path = []): Mistake[] {
  return Object.entries(isRecord(input) ? input : {}).flatMap(([key, inner]) =>
    key === "__proto__"
      ? { path: [...path, key], fix: "not a usable name: choose another" }
      : lostNames(inner, [...path, key]),
  );
}

function describe({ path, fix }: Mistake, input: unknown, secrets: readonly string[]): string {
  // One item may stand for a list of one, and then the index is ours, not the user's.
  const written = path.filter((key, i) => key !== "0" || Array.isArray(valueAt(input, path.slice(0, i))));
  const value = valueAt(input, written);
  const name = nameOf(written);
  if (value === undefined || value === null) return `${name} is not set: ${fix}`;
  if (isRecord(value) || /secrets\.|key$|password|^tpu-fleet:watchdog\.(webhook|ping)/i.test(name))
    return `${name}: ${fix}`;
  const shown = JSON.stringify(value, (_, inner: unknown) =>
    typeof inner === "string" ? mask(inner, secrets) : inner,
  );
  return `${name} is ${shown.length > 80 ? `${shown.slice(0, 77)}...` : shown}: ${fix}`;
}
