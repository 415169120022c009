// Config as it is written: a tree of maps and lists, with names of the user's choosing.
import { isRecord } from "../collections.ts";

export type Path = readonly string[];

/** Whether this is the path of a pool's or a role's `env`. */
export function isEnv(path: Path): boolean {
  return path.at(-1) === "env" && path.length === (path[0] === "quota" ? 3 : 5);
}

export const isInMatrix = (path: Path): boolean => path[0] === "deployments" && path[4] === "matrix";

export const nameOf = (path: Path): string => `tpu-fleet:${path.join(".")}`;

export function childOf(parent: unknown, key: string): unknown {
  return typeof parent === "object" && parent && Object.hasOwn(parent, key) ? Reflect.get(parent, key) : undefined;
}

export const valueAt = (tree: unknown, path: Path): unknown => path.reduce(childOf, tree);

/** A copy of a map or list with each value changed. Anything else is returned as it is. */
export function mapChildren(parent: unknown, change: (child: unknown, key: string) => unknown): unknown {
  if (Array.isArray(parent)) return parent.map((child, i) => change(child, String(i)));
  if (!isRecord(parent)) return parent;
  return Object.fromEntries(Object.entries(parent).map(([key, child]) => [key, change(child, key)]));
}

/** A copy of the tree with that value there, or with none. */
export function withValueAt(tree: unknown, [key, ...rest]: Path, value: unknown): unknown {
  if (key === undefined) return value;
  const entries = Object.entries({ ...(isRecord(tree) && tree), [key]: withValueAt(childOf(tree, key), rest, value) });
  return Object.fromEntries(entries.filter(([, child]) => child !== undefined));
}
