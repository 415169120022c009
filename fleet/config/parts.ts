// The parts of a config that people apply one by one: a deployment, a pool, a secret, a login, or another top key.
import { isRecord } from "../collections.ts";
import { childOf } from "./tree.ts";

const maps = ["deployments", "quota", "secrets", "registries"];

const entriesOf = (value: unknown): [string, unknown][] => Object.entries(isRecord(value) ? value : {});

/** By path, such as `quota.alpha` or `limits`. */
export function partsOf(written: unknown): Map<string, unknown> {
  return new Map(
    entriesOf(written).flatMap(([key, value]): [string, unknown][] =>
      maps.includes(key) ? entriesOf(value).map(([name, inner]) => [`${key}.${name}`, inner]) : [[key, value]],
    ),
  );
}

/** `base`, with these entries of its maps as `from` has them or lacks them. */
export function withParts(base: unknown, from: unknown, parts: ReadonlySet<string>): unknown {
  const merged = Object.fromEntries(entriesOf(base));
  for (const key of maps) {
    const isTaken = (name: string): boolean => parts.has(`${key}.${name}`);
    const taken = new Map(entriesOf(childOf(from, key)).filter(([name]) => isTaken(name)));
    const kept = entriesOf(merged[key]).filter(([name]) => !isTaken(name) || taken.has(name));
    if (taken.size > 0 || isRecord(merged[key])) merged[key] = Object.fromEntries([...kept, ...taken]);
  }
  return merged;
}
