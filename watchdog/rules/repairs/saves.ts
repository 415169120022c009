// When to write the plan. What it gives to a host is acted on only once it is stored.

import { slicesInUse } from "../../../fleet/gangs.ts";
import { hostStatus, targetsOn } from "../../../fleet/host-status.ts";
import type { Ledger } from "../../../fleet/ledger.ts";
import type { Outcome } from "../../types.ts";
import { mayChangeFleet } from "../draft.ts";
import type { RepairsDraft } from "./reducer.ts";

/** A watchdog that has just begun waits this long for a first word from the hosts, and longer for a spare's. */
const graceMs = 2000;
const dialMs = 15_000;

export function takeSaveOutcome({ history, seen, events }: RepairsDraft, { action, error, ledger }: Outcome): void {
  if (action.kind !== "write-plan") return;
  if (ledger?.dropped && action.drops)
    events.push({ kind: "edit-failed", incident: true, message: ledger.dropped.why });
  const count = error ? (history.writes?.count ?? 0) + 1 : 0;
  history.writes = { key: "", count, at: seen.now, error };
}

export function savePlan(draft: RepairsDraft, planned: Ledger): void {
  const { seen, history } = draft;
  const { count = 0, at = 0, error } = history.writes ?? {};
  if (seen.stored.isRebuilt) {
    const reason = "the Store had lost the fleet's plan, so it was rebuilt from an older copy and from the hosts";
    const next = "jobs that were running go on, and no others start, until you run tpu-fleet up";
    draft.troubles.push({ key: "plan/rebuilt", kind: "plan-rebuilt", reason, next });
  }
  if (planned === seen.ledger && seen.stored.stamp) return;
  if (error && count > 1) {
    const [reason, next] = [`the plan cannot be written: ${error}`, "until it is, no job moves; it is tried again"];
    draft.troubles.push({ key: "plan/unwritten", kind: "plan-unwritten", reason, next });
  }
  if (!mayChangeFleet(seen) || seen.applied.needsMigrating) return;
  draft.expecting ||= !error;
  if (seen.running.some(({ kind }) => kind === "write-plan") || isWorthWaiting(draft, planned)) return;
  // Every other turn is left to other writers.
  const gapMs = error ? Math.min(30_000, 1000 * count) : 2 * seen.writeGapMs;
  const drops = Boolean(planned.dropped && seen.ledger.trial);
  if (draft.isDue(Math.min(at, seen.now) + gapMs)) draft.actions.push({ kind: "write-plan", ledger: planned, drops });
}

function isWorthWaiting(draft: RepairsDraft, planned: Ledger): boolean {
  const { nodes, statuses, awakeSince, ledger, now } = draft.seen;
  if (now >= awakeSince + dialMs) return false;
  const dialling = [...nodes].filter(([name, node]) => targetsOn(node, name).some((at) => !hostStatus(at, statuses)));
  // A replica stays on the spare that it is given, even if that turns out to be silent.
  const isNewHome = ([name]: [string, unknown]): boolean =>
    slicesInUse(planned).has(name) && !slicesInUse(ledger).has(name);
  return dialling.length > 0 && !draft.isDue(awakeSince + (dialling.some(isNewHome) ? dialMs : graceMs));
}
