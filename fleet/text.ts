import { distance } from "fastest-levenshtein";
import { groupBy } from "./collections.ts";
import { isPoint } from "./matrix.ts";
import { roleIdOf } from "./roles.ts";

export function plural(count: number, noun: string): string {
  return `${count.toLocaleString("en-US")} ${noun}${count === 1 ? "" : "s"}`;
}

/** One word for any POSIX shell. */
export function quote(text: string): string {
  return /^[\w./:@%+-]+$/.test(text) ? text : `'${text.replaceAll("'", "'\\''")}'`;
}

/** `45s`, `12m`, `3h`, `9d`: one unit is enough to judge an age by. */
export function span(ms: number): string {
  const seconds = Math.max(0, Math.round(ms / 1000));
  if (seconds < 120) return `${seconds}s`;
  if (seconds < 7200) return `${Math.round(seconds / 60)}m`;
  return seconds < 172_800 ? `${Math.round(seconds / 3600)}h` : `${Math.round(seconds / 86_400)}d`;
}

/** The fix for a name that is not among `known`: the near one if there is one, else the choices. */
export function suggest(typed: string, known: readonly string[]): string {
  const [nearest] = known
    .map((name) => ({ name, edits: distance(typed.toLowerCase(), name.toLowerCase()) }))
    .sort((a, b) => a.edits - b.edits);
  if (!nearest) return "none is defined";
  if (nearest.edits <= Math.max(2, typed.length / 3)) return `did you mean ${nearest.name}?`;
  return `use one of ${known.slice(0, 30).join(", ")}${known.length > 30 ? ", ..." : ""}`;
}

/** Folds neighbours into runs that selectors accept: `alpha-1, alpha-2, alpha-3` becomes `alpha-1..3`. */
export function foldNames(names: readonly string[]): string {
  const runs: { stem: string; first: string; last: string }[] = [];
  for (const name of foldPoints(names)) {
    const [, stem = name, number = ""] = /^(.*?)(\d+)$/.exec(name) ?? [];
    const run = runs.at(-1);
    if (run?.stem === stem && Number(number) === Number(run.last) + 1) run.last = number;
    else runs.push({ stem, first: number, last: number });
  }
  return runs.map(({ stem, first, last }) => stem + (first === last ? first : `${first}..${last}`)).join(", ");
}

/** A sweep's points are not numbered in a row, so past a few they are only counted. */
function foldPoints(names: readonly string[]): string[] {
  const groups = groupBy(names, (name) => (isPoint(name) ? roleIdOf(name) : undefined));
  const counted = [...groups].filter(([role, points]) => role && points.length > 3);
  const hidden = new Set(counted.flatMap(([, points]) => points));
  return [
    ...names.filter((name) => !hidden.has(name)),
    ...counted.map(([role, { length }]) => `${role} (${length} points)`),
  ];
}

export const namesOf = (some: readonly { name: string }[]): string => foldNames(some.map(({ name }) => name));

/** A comparison that puts `alpha-2` before `alpha-10`. */
export function naturalOrder(): (a: string, b: string) => number {
  return new Intl.Collator("en", { numeric: true }).compare;
}
