// Jobs that have not failed, and leave their chips idle. None is stopped for it, since each may be right.
import { plural, span } from "../../fleet/text.ts";
import type { GangView } from "../assess.ts";
import type { ReplicaHistory } from "../history.ts";
import type { Pass } from "./pass.ts";

/** `status` shows a stall after this long. */
const stallShownMs = 60_000;
/** When it becomes an incident. A first compile can take most of an hour. */
const patienceMs = { stalled: 10 * 60_000, "no-heartbeat": 60 * 60_000, preempted: 10 * 60_000 };
/** Interruptions with no healthy spell between them. */
const loopAfter = 5;

export function flagIdleness(pass: Pass, { gang, stall, preempted, uneven }: GangView, past: ReplicaHistory): void {
  const { replica, role } = gang;
  const flag = (kind: string, reason: string, next: string, since?: number, provisional = false): void =>
    pass.flag({ key: `${kind}/${replica}`, kind, replica, slice: gang.slice.name, reason, next, since, provisional });

  if (
    stall &&
    stall.forMs >= Math.min(stallShownMs, (stall.kind === "no-heartbeat" && role.heartbeat) || stallShownMs)
  ) {
    const [reason, next] =
      stall.kind === "stalled"
        ? [
            `a rank on ${stall.host} exited 0 ${span(stall.forMs)} ago, and the others run on`,
            "if they are waiting for it",
          ]
        : [`no heartbeat has come in the ${span(stall.forMs)} since it started`, "if it is not still compiling"];
    const advice = `it is left running; ${next}, run tpu-fleet restart ${replica}`;
    flag(stall.kind, `${replica}: ${reason}`, advice, pass.now - stall.forMs, stall.forMs < patienceMs[stall.kind]);
  }
  if (preempted && past.outage) {
    const isEarly = !pass.isDue(past.outage.at + patienceMs.preempted);
    const next = `it starts again once that slice has gone; if it stays, run tpu-fleet replace ${gang.slice.name}`;
    flag("notice", `${replica} has ended on a preemption notice`, next, past.outage.at, isEarly);
  }
  // A start that fails on one host is an incident of its own, and counts as an interruption too.
  const isFresh = past.outage && !uneven;
  const isOpen = `looping/${replica}` in pass.history.incidents;
  if (past.interruptions >= loopAfter && (isFresh || isOpen) && past.outage?.step !== "give-up" && !past.setback) {
    const reason = `${replica} has been interrupted ${plural(past.interruptions, "time")}, with little work between`;
    flag("looping", reason, "it is still restarted; see tpu-fleet logs");
  }
}
