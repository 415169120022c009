// The names of a fleet's slices and hosts. They are part of resource names, so they never change.
import { groupBy, range } from "./collections.ts";
import type { Pool } from "./config/pool.ts";
import type { Config } from "./config/schema.ts";
import { memo } from "./memo.ts";

export interface Slice {
  readonly name: string;
  readonly number: number;
  readonly poolName: string;
  readonly pool: Pool;
  /** In worker order. */
  readonly hosts: readonly string[];
}

/** Every slice that the config allows, by name, in the order in which hosts are numbered. */
export type Layout = ReadonlyMap<string, Slice>;

export const layoutOf = (config: Config): Layout => memo(config, "layout", () => layOut(config));

function layOut(config: Config): Layout {
  const slices = Object.entries(config.quota)
    .sort(([a], [b]) => (a < b ? -1 : 1))
    .flatMap(([poolName, pool]) =>
      range(pool.count)
        .map((i) => i + 1)
        .filter((number) => !pool.exclude.some(([first, last]) => first <= number && number <= last))
        .map((number): Slice => {
          const name = `${poolName}-${number}`;
          return { name, number, poolName, pool, hosts: hostNames(name, pool.acceleratorType.hosts) };
        }),
    );
  return new Map(slices.map((slice) => [slice.name, slice]));
}

export function hostNames(slice: string, hosts: number): string[] {
  return hosts === 1 ? [slice] : range(hosts).map((worker) => `${slice}-w${worker}`);
}

/** The slice and worker index that a host's name stands for. */
export function locate(host: string): { slice: string; worker: number } {
  const [, slice = host, worker = "0"] = /^(.*)-w(\d+)$/.exec(host) ?? [];
  return { slice, worker: Number(worker) };
}

/** The slice of the first of these hosts. */
export const sliceOf = (hosts: readonly string[]): string => locate(hosts[0] ?? "").slice;

export const bySlice = (hosts: readonly string[]): Map<string, string[]> =>
  groupBy(hosts, (host) => locate(host).slice);

/** By its name alone, so that it also serves for a slice that the config no longer has. */
export const poolNameOf = (slice: string): string => slice.slice(0, slice.lastIndexOf("-"));

export function nodePrefix(config: Config): string {
  return config.namePrefix ? config.namePrefix.replace(/-?$/, "-") : "";
}
