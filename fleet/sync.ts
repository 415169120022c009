// What has been saved of runs' `sync` folders. host/sync.sh names the parts, and this reads those names.
import { groupBy, sortBy } from "./collections.ts";
import type { Statuses } from "./host-status.ts";

interface Part {
  readonly name: string;
  readonly size: number;
}

/** All that one of a run's hosts has saved: a base, and then each change to it. */
export interface Chain<P> {
  readonly replica: string;
  readonly run: string;
  /** Its host's place in the gang. */
  readonly host: number;
  readonly parts: readonly P[];
}

/** The latest chain of each host of each run, lowest host first. A chain ends before a part that is missing or was cut short. */
export function latestChains<P extends Part>(parts: readonly P[]): Chain<P>[] {
  const whole = parts.flatMap((part) => {
    const [, folder, run = "", host, chain = "", index, bytes] =
      /^sync\/([\w.-]+)\/([\w.-]+)\/(\d+)\/(\d+_\d+_\d+)_(\d+)_(\d+)$/.exec(part.name) ?? [];
    const place = { run, host: Number(host), chain, index: Number(index) };
    return folder && Number(bytes) === part.size ? { part, replica: folder.replaceAll(".", "/"), ...place } : [];
  });
  const ordered = sortBy(whole, ({ host, chain, index }) => [host, ...chain.split("_").map(Number), index]);
  return [...groupBy(ordered, ({ replica, run, host }) => `${replica} ${run} ${host}`).values()].flatMap((all) => {
    const base = all.findLast(({ index }) => index === 0);
    if (!base) return [];
    const unbroken = all.filter(({ chain }) => chain === base.chain).filter(({ index }, i) => index === i);
    return { replica: base.replica, run: base.run, host: base.host, parts: unbroken.map(({ part }) => part) };
  });
}

export const unsyncedIn = (statuses: Statuses): { replica: string; why: string }[] =>
  [...statuses.values()].flatMap((status) => (status.kind === "report" && status.report.unsynced) || []);
