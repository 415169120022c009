import { isDeepStrictEqual } from "node:util";

/** A resource's inputs or outputs. */
export type Properties = Record<string, unknown>;
export type Path = readonly (string | number)[];

export interface Change {
  readonly path: Path;
  readonly kind: "add" | "delete" | "update";
}

/** How Pulumi spells a value that a preview cannot know. */
export const UNKNOWN = "04da6b54-80e4-46f7-96ec-b56ff0331ba9";

export function isObject(value: unknown): value is Properties {
  return typeof value === "object" && value !== null && !Array.isArray(value);
}

const SIGNATURE_KEY = "4dabf18193072939515e22adb298388d";
const SECRET_SIGNATURE = "1b47061264138c4ac30d75fd1eb44270";

export const secret = (value: unknown): Properties => ({ [SIGNATURE_KEY]: SECRET_SIGNATURE, value });

export function isSecret(value: unknown): value is { value: unknown } {
  return isObject(value) && value[SIGNATURE_KEY] === SECRET_SIGNATURE;
}

/** With plain values in place of secrets, at every depth. */
export function revealed(properties: Properties): Properties {
  const reveal = (value: unknown): unknown => {
    if (isSecret(value)) return reveal(value.value);
    if (Array.isArray(value)) return value.map(reveal);
    return isObject(value) ? revealed(value) : value;
  };
  return Object.fromEntries(Object.entries(properties).map(([key, value]) => [key, reveal(value)]));
}

export function unknowns(keys: readonly string[]): Properties {
  return Object.fromEntries(keys.map((key) => [key, UNKNOWN]));
}

export function filterEntries(properties: Properties, keep: (key: string, value: unknown) => boolean): Properties {
  return Object.fromEntries(Object.entries(properties).filter(([key, value]) => keep(key, value)));
}

export function pick(properties: Properties, keys: readonly string[]): Properties {
  return filterEntries(properties, (key, value) => keys.includes(key) && value !== undefined);
}

export function omit(properties: Properties, keys: readonly string[]): Properties {
  return filterEntries(properties, (key) => !keys.includes(key));
}

export function valueAt(value: unknown, path: Path): unknown {
  return path.reduce((parent, key) => (parent as Properties | undefined)?.[key], value);
}

/** The deepest paths at which two values differ. */
export function changesBetween(before: unknown, after: unknown, path: Path = []): Change[] {
  if (isDeepStrictEqual(before ?? null, after ?? null)) return [];
  if (before === undefined || before === null) return [{ path, kind: "add" }];
  if (after === undefined || after === null) return [{ path, kind: "delete" }];
  const within = (key: string | number): Change[] =>
    changesBetween(valueAt(before, [key]), valueAt(after, [key]), [...path, key]);
  if (Array.isArray(before) && Array.isArray(after)) {
    return [...(before.length > after.length ? before : after).keys()].flatMap(within);
  }
  if (isObject(before) && isObject(after)) return Object.keys({ ...before, ...after }).flatMap(within);
  return [{ path, kind: "update" }];
}

/** Pulumi's notation: `dataDisks[0].mode`, `metadata["ssh-keys"]`. */
export function formatPath(path: Path): string {
  const step = (key: string | number): string =>
    typeof key === "string" && /^[a-z_]\w*$/i.test(key) ? `.${key}` : `[${JSON.stringify(key)}]`;
  return path.map(step).join("").replace(/^\./, "");
}

export function parsePath(text: string): Path {
  const steps = text.matchAll(/\[(\d+|"(?:[^"\\]|\\.)*")\]|[^.[]+/g);
  return [...steps].map(([name, bracketed]) => (bracketed ? (JSON.parse(bracketed) as string | number) : name));
}
