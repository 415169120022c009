// Keys that were meant for the fleet and do not reach it. Pulumi ignores them, and so what they say would be undone.
import { distance } from "fastest-levenshtein";
import { isRecord } from "../collections.ts";
import { sectionKeys } from "./schema.ts";
import { meaningOf } from "./spelling.ts";
import { childOf, isEnv, nameOf, type Path } from "./tree.ts";

/** A key of a config file, as it is typed there. */
export interface Entry {
  readonly key: string;
  readonly value: unknown;
  /** It stands beside `config:`, and not under it. */
  readonly isOutside?: boolean;
  /** It has an anchor, or Pulumi.yaml declares it, so it has a use of its own. */
  readonly hasUse?: boolean;
}

const letters = (text: string): string => text.toLowerCase().replace(/[^a-z\d]/g, "");
const isNear = (typed: string, word: string): boolean =>
  distance(letters(typed), letters(word)) <= Math.min(2, Math.floor(word.length / 4));
const valuesOf = (value: unknown): unknown[] => (isRecord(value) ? Object.values(value) : []);
const hasOnly = (value: unknown, keys: readonly string[]): boolean =>
  valuesOf(value).length > 0 && Object.keys(value as object).every((key) => keys.includes(key));
const has = (value: unknown, key: string): boolean => childOf(value, key) !== undefined;

const isPool = (value: unknown): boolean => has(value, "acceleratorType") && has(value, "zone");
const isRole = (value: unknown): boolean =>
  (has(value, "command") || has(value, "image")) && hasOnly(value, sectionKeys.role);
const isDeployment = (value: unknown): boolean =>
  valuesOf(childOf(value, "roles")).some((role) => has(role, "command") || has(role, "image"));

/** Whether a value can hardly be anything but this one of the fleet's keys, whatever its namespace. */
function isUnmistakably(key: string, value: unknown): boolean {
  if (key === "quota") return valuesOf(value).some(isPool);
  if (key === "deployments") return valuesOf(value).some(isDeployment);
  return (key === "watchdog" || key === "limits") && hasOnly(value, sectionKeys[key]);
}

/** An entry with its key taken apart. A bare key is in the project's namespace. */
interface Key extends Entry {
  readonly namespace: string;
  readonly name: string;
  readonly isBare: boolean;
}

function keyOf(entry: Entry, project: string): Key {
  const isBare = !entry.key.includes(":");
  const [namespace = "", name = ""] = isBare ? [project, entry.key] : entry.key.split(/:(.*)/s);
  return { ...entry, namespace, name, isBare };
}

const reachesFleet = ({ namespace, name, isBare, isOutside }: Key): boolean =>
  namespace === "tpu-fleet" && !isOutside && (!isBare || sectionKeys.top.includes(name));

/**
 * A line for each stray, with its likely spelling. `entries` are in the file's order. `given` is what the fleet got,
 * to which a program may have added keys of its own.
 */
export function strayKeys(entries: readonly Entry[], project: string, given: unknown): string[] {
  const keys = entries.map((entry) => keyOf(entry, project));
  const configured = Object.fromEntries(keys.filter(reachesFleet).map(({ name, value }) => [name, value]));
  const isPassedOn = ({ name, value }: Key): boolean =>
    (has(given, name) && !has(configured, name)) ||
    (isRecord(value) && contains(given, meaningOf(value)) && !contains(configured, meaningOf(value)));
  const ownUse = project === "tpu-fleet" ? "" : " (or, if it is your program's, declare it in Pulumi.yaml)";

  const strays: string[] = [];
  let block: Key | undefined;
  for (const entry of keys) {
    const { key, namespace, name, value, isBare, isOutside, hasUse } = entry;
    if (reachesFleet(entry)) {
      block = entry;
      continue;
    }
    const isUsed = namespace === project && !isOutside && isPassedOn(entry);
    const meant = isUsed ? undefined : meantKey(entry, project, given);
    const inner = isRecord(value) && !hasUse && Object.keys(value).find((each) => each.startsWith("tpu-fleet:"));
    const mayBeOurs = namespace === project && !hasUse && !isUsed;
    const home = mayBeOurs && ((isBare && block && homeIn(block, name, value)) || homeByShape(value));

    if (meant) strays.push(`${key} is ignored: did you mean ${meant}${isOutside ? ", indented under config:" : ""}?`);
    else if (inner) strays.push(`${inner} is ignored, because it is inside ${key}: put it directly under config:`);
    else if (home)
      strays.push(`${key} seems to have lost its indentation: put it under ${nameOf(home)}${isOutside ? "" : ownUse}`);
    if (!home) block = undefined;
  }
  return strays;
}

/** The key that this one is a misspelling of. */
function meantKey(entry: Key, project: string, given: unknown): string | undefined {
  const { key, namespace, name, value, isBare, isOutside, hasUse } = entry;
  const named = sectionKeys.top.find((top) => isNear(name, top));
  const isForeign = namespace !== project;
  if (isOutside && key === "gcp:project") return key;
  if (!isBare && letters(namespace) === "tpufleet" && (isForeign || isOutside)) return nameOf([named ?? name]);
  // As in `tpu-fleet.quota`, or `tpu-fleet: { quota: ... }`.
  const joined = sectionKeys.top.find((top) =>
    isNear(name, "tpu-fleet") ? has(value, top) : isNear(name, `tpu-fleet${top}`),
  );
  if (joined) return nameOf([joined]);
  if (!named) return undefined;

  // A key of the same name may be another program's, so it takes a second sign.
  const got = childOf(given, named);
  const isLacking = isRecord(got) ? valuesOf(got).length === 0 : !got;
  const isNearlyOurs = isForeign && (isNear(namespace, "tpu-fleet") || /^(tpu|fleet)$/i.test(namespace));
  // Any program may have a `bucket` or `secrets`, and a fleet that needs them says so.
  const lacksPrefix = isBare && (named === "namePrefix" || named === "registries" || hasOnly(value, sectionKeys.ssh));
  const isMeant = isUnmistakably(named, value)
    ? isLacking || isBare
    : isLacking && (isNearlyOurs || (!hasUse && (isOutside || lacksPrefix)));
  return isMeant ? nameOf([named]) : undefined;
}

function contains(tree: unknown, meaning: string): boolean {
  return isRecord(tree) && (meaningOf(tree) === meaning || valuesOf(tree).some((inner) => contains(inner, meaning)));
}

function homeByShape(value: unknown): Path | undefined {
  return isPool(value) ? ["quota"] : isDeployment(value) ? ["deployments"] : undefined;
}

/** `block` is the fleet's key just above. Of the maps that its last line is in, the innermost with room for this key. */
function homeIn(block: Key, name: string, value: unknown): Path | undefined {
  let home: Path | undefined;
  let path = [block.name];
  for (let map = block.value || {}; isRecord(map); ) {
    if (!has(map, name) && belongs(name, value, path)) home = path;
    const [key, last] = Object.entries(map).at(-1) ?? [];
    if (key === undefined) break;
    [map, path] = [last || {}, [...path, key]];
  }
  return home;
}

function belongs(name: string, value: unknown, path: Path): boolean {
  const [top] = path;
  if (isEnv(path)) return /^[A-Z][A-Z\d_]*$/.test(name);
  if (top === "quota") return path.length === 2 && sectionKeys.pool.includes(name);
  if (top === "watchdog" || top === "limits" || top === "ssh")
    return path.length === 1 && sectionKeys[top].includes(name);
  if (top !== "deployments") return false;
  if (path.length === 3) return isRole(value);
  return path.length === 2
    ? sectionKeys.deployment.includes(name)
    : path.length === 4 && sectionKeys.role.includes(name);
}
