// What the three reducers have in common.

import type { Removal } from "../../control/removal.ts";
import type { TpuNode } from "../../fleet/cloud.ts";
import { copyOf } from "../../fleet/collections.ts";
import type { Config } from "../../fleet/config/schema.ts";
import type { EventDraft } from "../../fleet/events.ts";
import type { Facts } from "../../fleet/facts.ts";
import type { Views } from "../../fleet/gang-state.ts";
import type { History } from "../../fleet/history.ts";
import type { Ledger } from "../../fleet/ledger.ts";
import type { Finding } from "../../fleet/plan/types.ts";
import type { Action, Observation, Trouble } from "../types.ts";

/** After this long without a fault, the counts of earlier ones are forgotten. */
export const healthySpellMs = 10 * 60_000;

/** What every reducer is told. None may change it. */
export interface Situation extends Observation {
  /** With any change that is being written just now, which `stored` lacks. */
  readonly ledger: Ledger;
  readonly stored: Ledger;
  readonly now: number;
  readonly settings: Config["watchdog"];
  /** The whole history, as the last round left it. */
  readonly before: History;
  readonly findings: readonly Finding[];
  /** By slice, the nodes that are up, or were when their zone could last be read. */
  readonly nodes: ReadonlyMap<string, TpuNode>;
  readonly gangs: Views;
  readonly learnt: Facts;
}

/** What one reducer has decided, and the next value of its part of the history. */
export interface Decided<Part> {
  readonly history: Part;
  readonly actions: readonly Action[];
  readonly events: readonly EventDraft[];
  readonly troubles: readonly (Omit<Trouble, "since"> & { readonly since?: number })[];
  readonly wakeAt: number;
  readonly expecting: boolean;
}

/** The same while that reducer is at work. No other sees it. */
export class Draft<Part> implements Decided<Part> {
  readonly history: Part;
  readonly actions: Action[] = [];
  readonly events: EventDraft[] = [];
  readonly troubles: Decided<Part>["troubles"][number][] = [];
  wakeAt = Number.POSITIVE_INFINITY;
  expecting = false;

  constructor(
    readonly seen: Situation,
    before: Part,
  ) {
    this.history = copyOf(before);
  }

  /** If not, the loop is woken when it is. */
  isDue(at: number): boolean {
    if (at > this.seen.now) this.wakeAt = Math.min(at, this.wakeAt);
    return at <= this.seen.now;
  }
}

/** Writing the plan, deleting and repairing need a fresh view and the lease. */
export const mayChangeFleet = ({ readFailure, leaseFailure }: Observation): boolean => !readFailure && !leaseFailure;

export const repairUnderWay = ({ running }: Observation): Extract<Action, { kind: "repair" }> | undefined =>
  running.find((action) => action.kind === "repair");

/** Tells what a slice has now from what it had before. */
export const occupantKey = ({ node, request }: Removal): string => node?.id ?? `request ${request?.createdAt}`;

/** Why our last try at deleting what it has now failed, if it did. */
export function deleteErrorOf({ bySlice }: History["repairs"], finding: Finding): string | undefined {
  const deletes = bySlice[finding.name]?.deletes;
  return deletes?.key === occupantKey(finding) ? deletes.error : undefined;
}
