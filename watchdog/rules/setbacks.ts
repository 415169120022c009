// Stops and starts that fail. They are tried again for ever, and cost no slice.
import type { GangState, GangView } from "../assess.ts";
import type { ReplicaHistory } from "../history.ts";
import type { Outcome } from "../types.ts";
import type { Pass } from "./pass.ts";

/** A stop or start that still fails after this long needs a person. */
const patienceMs = 2 * 60_000;

const needsNoRestart: readonly GangState[] = ["running", "finished", "waiting", "pending"];

export function noteSetback(pass: Pass, view: GangView, past: ReplicaHistory, outcome: Outcome | undefined): void {
  const { replica, slice } = view.gang;
  if (outcome && outcome.action.kind !== "archive") {
    const { action, error } = outcome;
    if (error) {
      past.setback = { since: past.setback?.since ?? pass.now, error };
      const message = `${replica}: the ${action.kind} failed, and will be tried again: ${error}`;
      pass.say({ kind: "retry", replica, slice: slice.name, message });
    } else if (action.kind === "start" || !view.uneven) past.setback = undefined;
  }
  if (needsNoRestart.includes(view.state)) past.setback = undefined;

  // A silent host is an incident of its own.
  if (!past.setback || view.state === "unknown" || pass.now - past.setback.since < patienceMs) return;
  pass.flag({
    key: `restart-failed/${replica}`,
    kind: "restart-failed",
    replica,
    slice: slice.name,
    since: past.setback.since,
    reason: `${replica} cannot be restarted: ${past.setback.error}`,
    next: `it is tried again; if the machine is at fault, run tpu-fleet replace ${slice.name}`,
  });
}
