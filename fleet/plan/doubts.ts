// A delete must be what its author meant. Whatever the key, it is judged by planning once more without the doubtful values.
import { bySlice } from "../layout.ts";
import type { Desired } from "../ledger.ts";
import { namesOf } from "../text.ts";
import { isRemoved } from "./costs.ts";
import { isLive } from "./findings.ts";
import type { Plan } from "./types.ts";

/** Values of an edit that its author may not have meant. */
export interface Doubt {
  /** The edit, with those values as they were. Undefined if that is no valid config. */
  readonly without: () => Desired | undefined;
  /** What is doubtful, and what to do about it. */
  readonly what: string;
  readonly fix: string;
}

/** A refusal for the first doubt to which a live slice would be lost. */
export function unmeantDeletes(
  plan: Plan,
  doubts: readonly Doubt[],
  planOf: (desired: Desired) => Plan,
  ended: ReadonlySet<string>,
): string[] {
  // To remove work that has ended, and so release its slice, takes one edit.
  const isOver = (slice: string, { ledger }: Plan): boolean => {
    const here = Object.entries(ledger.placements).filter(([, { hosts }]) => bySlice(hosts).has(slice));
    return here.length > 0 && here.every(([replica]) => ended.has(replica));
  };
  // A slice that other values would have replaced is still lost, if these take it away for good.
  const lossOf = (slice: Plan["slices"][number]): number =>
    isLive(slice) ? (slice.unwanted ? 2 : Number(isRemoved(slice))) : 0;
  const lost = plan.slices.filter((slice) => lossOf(slice) > 0);
  for (const { without, what, fix } of lost.length > 0 ? doubts : []) {
    const desired = without();
    if (!desired) continue;
    const other = planOf(desired);
    const otherLosses = new Map(other.slices.map((slice) => [slice.name, lossOf(slice)]));
    const unmeant = lost
      .filter((slice) => (otherLosses.get(slice.name) ?? 2) < lossOf(slice))
      .filter(({ name, slice }) => !(slice?.pool.idle === "release" && isOver(name, other)));
    if (unmeant.length > 0) return [`${what}, which would delete ${namesOf(unmeant)}: ${fix}`];
  }
  return [];
}
