// A dying machine often takes its job down first. So a failure stands only once its machines have outlived it.

import { type ReplicaHistory, runTimeOf } from "../../../fleet/history.ts";
import { reportOf, targetsOn } from "../../../fleet/host-status.ts";
import { span } from "../../../fleet/text.ts";
import type { SlicesDecided } from "../slices/reducer.ts";
import type { JobsDraft } from "./reducer.ts";

const nearMs = 60_000;
/** A host that has died seems to answer until its connection is given up. */
const lingerMs = 30_000;

type Doubt = NonNullable<ReplicaHistory["doubts"]>[number];

/** Whether its failure is worth holding a slice, or a `wait`, for. One in the job's first minute is nearly always its own. */
export const mayBeExcused = (past: ReplicaHistory | undefined): boolean =>
  past?.doubts !== undefined && runTimeOf(past, 0) >= nearMs;

/** The one of its slices whose loss accounts for that failure. */
export function lostNear({ seen }: JobsDraft, decided: SlicesDecided, { at, slices }: Doubt): string | undefined {
  return slices.find((slice) => {
    // Maintenance can last for hours on a node whose jobs run on.
    const isLate = seen.nodes.has(slice) && at > (decided.history.byName[slice]?.lostAt ?? at) + nearMs;
    const isSilenced = decided.condemned.some(({ finding, silent }) => silent && finding.name === slice);
    return isSilenced || (decided.lost.has(slice) && !isLate);
  });
}

/** Takes back the failures that a loss accounts for, and lets those stand that no loss now can. */
export function settleDoubts(draft: JobsDraft, decided: SlicesDecided, replica: string, past: ReplicaHistory): void {
  const { nodes, statuses, now } = draft.seen;
  const isUnheard = (slice: string): boolean => {
    const node = nodes.get(slice);
    return node !== undefined && !targetsOn(node, slice).every((target) => reportOf(target, statuses));
  };
  const open = past.doubts?.filter((doubt) => {
    const slice = lostNear(draft, decided, doubt);
    if (!slice) return !draft.isDue(doubt.at + nearMs + lingerMs) || doubt.slices.some(isUnheard);
    Object.assign(past, { failures: Math.max(0, past.failures - 1), here: undefined });
    if (past.outage?.step === "give-up") past.excused = past.attempt;
    if (doubt.isRelapse && past.relapses) past.relapses--;
    if (past.outage?.step && past.outage.kind !== "timed-out")
      Object.assign(past.outage, { kind: "interrupted", step: "restart", dueAt: now });
    const message = `${replica}: its failure ${span(now - doubt.at)} ago is put down to the loss of ${slice}, and is not counted`;
    draft.events.push({ kind: "excused", replica, slice, message });
    return false;
  });
  past.doubts = open?.length ? open : undefined;
}
