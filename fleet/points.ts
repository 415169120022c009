// People know a sweep's points by their values, as in `lab/sweep LR=0.1 SEED=2`. What is shown can be typed as a selector.
import { groupBy } from "./collections.ts";
import { UserError } from "./errors.ts";
import type { Env } from "./job.ts";
import { memo } from "./memo.ts";
import { roleIdOf, rolesOf } from "./roles.ts";
import { type HasSecrets, withoutSecrets } from "./secrets.ts";
import { quote, suggest } from "./text.ts";

/** By replica, its variables, with secrets masked. */
export type Points = Readonly<Record<string, Env>>;

export function pointsIn(desired: HasSecrets): Points {
  const masked = (point: Env): Env =>
    Object.fromEntries(Object.entries(point).map(([name, value]) => [name, withoutSecrets(value, desired)]));
  const all = (): [string, Env][] => rolesOf(desired.config).flatMap(({ points = [] }) => [...points]);
  return memo(desired, "points", () => Object.fromEntries(all().map(([replica, point]) => [replica, masked(point)])));
}

const valueIn = (point: Env | undefined, name: string): string =>
  point && Object.hasOwn(point, name) ? `${point[name]}` : "";
const among = (replicas: readonly string[], points: Points): Env[] =>
  replicas.map((replica) => points[replica]).filter((point) => point !== undefined);
const variablesOf = (some: readonly Env[]): string[] => [...new Set(some.flatMap(Object.keys))];

/** The values in which the point differs from others of its sweep. One that it lacks is empty. */
export function distinctValues(replica: string, points: Points): [name: string, value: string][] {
  const varying = memo(points, "varying", () => {
    const sweeps = [...groupBy(Object.keys(points), roleIdOf)].map(([role, replicas]) => {
      const own = among(replicas, points);
      const varies = (name: string): boolean => own.some((point) => valueIn(point, name) !== valueIn(own[0], name));
      return [role, variablesOf(own).filter((name) => own.length === 1 || varies(name))] as const;
    });
    return new Map(sweeps);
  });
  const names = points[replica] && varying.get(roleIdOf(replica));
  return (names ?? []).map((name) => [name, valueIn(points[replica], name)]);
}

const longestLabel = 400;

/** As words for a shell. Empty for a replica that is no point, or whose values cannot be shown whole. */
export function valuesLabel(replica: string, points: Points): string {
  const words = distinctValues(replica, points).map(([name, value]) => `${name}=${value && quote(value)}`);
  const label = words.join(" ");
  return label.length > longestLabel || /\p{Cc}|\[secret\]/u.test(label) ? "" : label;
}

/** The text with each point's values in place of its number. */
export const namePoints = (text: string, points: Points): string =>
  text.replace(/[\w-]+\/[\w-]+\/\d{15}\b/g, (replica) => {
    const label = valuesLabel(replica, points);
    return label ? `${roleIdOf(replica)} ${label}` : replica;
  });

/** A message as people are shown it. */
export const showText = (text: string, desired: HasSecrets): string =>
  withoutSecrets(/\d{15}/.test(text) ? namePoints(text, pointsIn(desired)) : text, desired);

/** For the head of a point's log: all its values, the distinct ones first. Undefined if the replica is no point. */
export function describePoint(replica: string, points: Points): string | undefined {
  if (!points[replica]) return undefined;
  const values = { ...Object.fromEntries(distinctValues(replica, points)), ...points[replica] };
  const words = Object.entries(values).map(([name, value]) => `${name}=${value}`);
  return words.join(" ").replace(/\s+/g, " ").slice(0, longestLabel);
}

/** As `up` takes them: names may also be parted by spaces, and an empty one is dropped. */
export function upSelectors(words: readonly string[]): string[] {
  const { names, conditions } = splitSelectors(words);
  return [...names.flatMap((name) => name.split(/\s+/)).filter(Boolean), ...conditions];
}

/** Tells names from conditions such as `LR=0.1`, which run to the end of their word. */
export function splitSelectors(words: readonly string[]): { names: string[]; conditions: string[] } {
  const parts = words.map((word) => /^(.*?)(?:(?:^|[\s,]+)([A-Za-z_]\w*=.*))?$/s.exec(word) ?? []);
  return {
    names: parts.flatMap(([, names = "", rest]) => (rest && !names ? [] : names.split(",").map((name) => name.trim()))),
    conditions: parts.flatMap(([, , rest]) => rest ?? []),
  };
}

/** Those of the replicas that have, for each variable that the conditions name, one of the values given for it. */
export function narrowTo(replicas: readonly string[], conditions: readonly string[], points: Points): string[] {
  if (conditions.length === 0) return [...replicas];
  const candidates = among(replicas, points);
  const variables = variablesOf(candidates);
  if (variables.length === 0)
    throw new UserError(`${conditions[0]} selects points of a sweep, and no sweep is among those. See tpu-fleet jobs.`);
  const wanted = new Map<string, Set<string>>();
  // A value may have a comma or a space in it, so a word is cut only before a variable.
  for (const condition of conditions.flatMap((word) =>
    word.split(new RegExp(`[\\s,]+(?=(?:${variables.join("|")})=)`)),
  )) {
    const [name = "", typed = ""] = condition.split(/=(.*)/s);
    if (!variables.includes(name))
      throw new UserError(`${condition}: none of those points has a variable ${name}: ${suggest(name, variables)}`);
    const values = matchValues(name, typed, [...new Set(candidates.map((point) => valueIn(point, name)))]);
    wanted.set(name, new Set([...(wanted.get(name) ?? []), ...values]));
  }
  const fits = (point: Env): boolean => [...wanted].every(([name, values]) => values.has(valueIn(point, name)));
  const chosen = replicas.filter((replica) => points[replica] && fits(points[replica]));
  if (chosen.length === 0) throw new UserError(`No point has all of ${conditions.join(" ")}. See tpu-fleet jobs.`);
  return chosen;
}

/** A value as it is written, or else the same number, or else a list of those. */
function matchValues(name: string, typed: string, known: readonly string[]): string[] {
  if (known.includes(typed)) return [typed];
  const numberOf = (text: string): number => (/^-?\.?\d[\d.e+-]{0,14}$/i.test(text) ? Number(text) : Number.NaN);
  const equal = known.filter((value) => numberOf(value) === numberOf(typed));
  if (equal.length > 0) return equal;
  if (typed.includes(",")) return typed.split(",").flatMap((part) => matchValues(name, part.trim(), known));
  const choices = `${known.slice(0, 20).join(", ").slice(0, 500)}${known.length > 20 ? ", ..." : ""}`;
  throw new UserError(`${name}=${typed} matches no point: ${name} is one of ${choices}`);
}
