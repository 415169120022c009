// What a person should know of a replica. One that merely looks idle is never stopped for it, since it may be right.

import type { GangView } from "../../../fleet/gang-state.ts";
import type { ReplicaHistory } from "../../../fleet/history.ts";
import { plural, span } from "../../../fleet/text.ts";
import type { TroubleKind } from "../../trouble-kinds.ts";
import { healthySpellMs } from "../draft.ts";
import { nextWords } from "./outages.ts";
import type { JobsDraft } from "./reducer.ts";

/** `status` shows a stall after this long. */
const stallShownMs = 60_000;
/** A stop or start that has failed for this long is not about to succeed. */
const setbackMs = 45_000;
/** Interruptions with no healthy spell between them, or failures with no long run. */
const loopAfter = 5;

export function flagJobTroubles(draft: JobsDraft, view: GangView, past: ReplicaHistory): void {
  const { now, before } = draft.seen;
  const { gang, state, stall } = view;
  const { replica, role, slice } = gang;
  const { outage, failures, setback, interruptions, relapses = 0 } = past;
  const flag = (kind: TroubleKind, reason: string, next: string, since?: number, provisional = false): void =>
    void draft.troubles.push({
      key: `${kind}/${replica}`,
      kind,
      replica,
      slice: slice.name,
      reason,
      next,
      since,
      provisional,
    });

  // A silent host is an incident of its own.
  if (setback && state !== "unknown" && draft.isDue(setback.since + setbackMs)) {
    const next = `it is tried again; if the machine is at fault, run tpu-fleet replace ${slice.name}`;
    flag("restart-failed", `${replica} cannot be restarted: ${setback.error}`, next, setback.since);
  }
  if (outage && (failures > 0 || ["crashed", "hung", "timed-out"].includes(outage.kind))) {
    const kind = outage.step === "give-up" ? "gave-up" : "failing";
    // The failures of a sweep or a launch are announced once the ledger has them.
    const isQuiet = Boolean(role.points ?? role.launch) || (failures === 0 && kind === "failing");
    flag(kind, `${replica} ${outage.kind}: ${outage.why}`, nextWords(outage, past, now), outage.at, isQuiet);
  } else if (failures > 0) {
    const next = `forgotten once it has run for ${span(healthySpellMs)}`;
    flag("failing", `${replica} has failed ${plural(failures, "time")} lately`, next, undefined, Boolean(role.points));
  }
  if (
    stall &&
    stall.forMs >= Math.min(stallShownMs, (stall.kind === "no-heartbeat" && role.heartbeat) || stallShownMs)
  ) {
    const [reason, doubt] =
      stall.kind === "stalled"
        ? [
            `a rank on ${stall.host} exited 0 ${span(stall.forMs)} ago, and the others run on`,
            "if they are waiting for it",
          ]
        : [`no heartbeat has come in the ${span(stall.forMs)} since it started`, "if it is not still compiling"];
    const next = `it is left running; ${doubt}, run tpu-fleet restart ${replica}`;
    flag(stall.kind, `${replica}: ${reason}`, next, now - stall.forMs);
  }
  if (view.preempted && outage) {
    const next = `it starts again once that slice has gone; if it stays, run tpu-fleet replace ${slice.name}`;
    flag("notice", `${replica} has ended on a preemption notice`, next, outage.at);
  }
  // Each healthy spell renews its `restarts`, so one that always fails at its first checkpoint is never given up on.
  if (relapses >= loopAfter && outage?.step !== "give-up") {
    const reason = `${replica} has failed ${plural(relapses, "time")}, each after running for a while`;
    flag("looping", reason, "it is still restarted; see in tpu-fleet logs whether it gets any further");
  }
  // A start that fails on one host counts as an interruption too, and is an incident of its own.
  const isLooping = (outage && !view.uneven) || `looping/${replica}` in before.announced.incidents;
  if (isLooping && interruptions >= loopAfter && outage?.step !== "give-up" && !setback) {
    const reason = `${replica} has been interrupted ${plural(interruptions, "time")}, with little work between`;
    flag("looping", reason, "it is still restarted; see tpu-fleet logs");
  }
}
