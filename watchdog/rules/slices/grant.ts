// The grant's end: requests are withdrawn, jobs get their time to save, and then their slices are released.

import { isChanging, ownerLabel, type TpuNode } from "../../../fleet/cloud.ts";
import { endOf, expiryWarning, hasExpired, isReleaseAnnounced, isReleaseDue, timeOf } from "../../../fleet/expiry.ts";
import { guardOf } from "../../../fleet/guards.ts";
import { jobsOn, reportOf } from "../../../fleet/host-status.ts";
import { poolNameOf } from "../../../fleet/layout.ts";
import type { Finding } from "../../../fleet/plan/types.ts";
import { rolesOf } from "../../../fleet/roles.ts";
import { namesOf } from "../../../fleet/text.ts";
import type { Action } from "../../types.ts";
import { deleteErrorOf, mayChangeFleet, repairUnderWay } from "../draft.ts";
import type { SlicesDraft } from "./reducer.ts";

const why = "the grant has ended";
/** Beyond `stopGrace`, for hosts that do not answer or do not confirm the stop. */
const patienceMs = 3 * 60_000;

export function endGrant(draft: SlicesDraft): void {
  const { ledger, cloud, applied, findings } = draft.seen;
  const { config, project } = ledger.desired;
  flagExpiry(draft);
  if (!isReleaseDue(ledger, cloud)) {
    for (const past of Object.values(draft.history.byName)) past.savingSince = undefined;
    return;
  }
  const isProtected = ({ name, node }: Finding): boolean =>
    Boolean(config.quota[poolNameOf(name)]?.protect || guardOf(node, project, applied.guards));
  const isOurs = ({ node, request }: Finding): boolean => (node ?? request)?.labels[ownerLabel] === ledger.owner;

  const kept = findings.filter((finding) => isOurs(finding) && isProtected(finding));
  if (kept.length > 0) {
    const reason = `${why}, and ${namesOf(kept)} may bill at list price, being protected`;
    const next = "it is left alone: run tpu-fleet down, or move tpu-fleet:limits.expires and run up";
    draft.troubles.push({ key: "grant/protected", kind: "protected", reason, next });
  }
  for (const finding of findings.filter((each) => !isProtected(each) && each.condition !== "foreign")) {
    draft.ending.add(finding.name);
    if (isOurs(finding)) release(draft, finding);
  }
}

function flagExpiry(draft: SlicesDraft): void {
  const { ledger, cloud, now } = draft.seen;
  const { limits } = ledger.desired.config;
  const time = timeOf(cloud, now);
  const reason = expiryWarning(limits, time);
  if (!reason) return;
  const ended = hasExpired(limits, time);
  if (!ended) draft.isDue(now + endOf(limits) - time);
  const next = !isReleaseAnnounced(ledger)
    ? `slices are kept, and bill, and lost ones are not replaced; ${ended ? "run tpu-fleet down" : "run tpu-fleet up to have them released instead"}`
    : cloud?.readAt === undefined
      ? "nothing is released until Google has confirmed the time"
      : `${ended ? "" : "then "}jobs are stopped, and every pool that is not protected is released`;
  draft.troubles.push({ key: ended ? "grant/ended" : "grant", kind: "grant", reason, next });
}

function release(draft: SlicesDraft, finding: Finding): void {
  const { seen } = draft;
  const { name, node, request } = finding;
  const error = deleteErrorOf(seen.before.repairs, finding);
  const about = { key: `slice/${name}`, kind: "delete-failed", slice: name };
  if (error) draft.troubles.push({ ...about, reason: `${name}: ${error}`, next: "it is tried again" });
  else draft.expecting = true;
  const occupant = node ?? request;
  // A person's run may be moving the date, and a run of ours may be starting a job.
  if (!occupant || isChanging(occupant) || !mayChangeFleet(seen) || repairUnderWay(seen)) return;
  if (node?.phase !== "up" || hasSaved(draft, finding, node)) draft.condemned.push({ finding, why });
}

/** Stops what its hosts say that they run, whatever the ledger has placed there. */
function hasSaved(draft: SlicesDraft, { name, slice }: Finding, node: TpuNode): boolean {
  const { statuses, running, outcomes, ledger, awakeSince, now } = draft.seen;
  const targets = (slice?.hosts ?? []).map((host) => ({ host, node }));
  const parts = targets.flatMap((target) =>
    jobsOn(target, statuses).flatMap(({ state, replica, hash, attempt }) =>
      state === "running" ? { job: { replica, hash, attempt }, target } : [],
    ),
  );
  const isHere = (action: Action): boolean => "targets" in action && action.targets[0]?.node.id === node.id;
  const isBusy = running.some(isHere);
  if (parts.length === 0 && !isBusy && targets.every((target) => reportOf(target, statuses))) return true;

  const past = draft.of(name);
  if (past.savingSince === undefined)
    draft.events.push({ kind: "release", slice: name, message: `letting the jobs on ${name} save: ${why}` });
  past.savingSince ??= now;
  // A stop that has just ended is tried again in a later round, if the hosts still report its job then.
  if (outcomes.some(({ action }) => action.kind === "stop" && isHere(action))) draft.isDue(now + 5000);
  else if (!isBusy)
    for (const { job, target } of parts)
      draft.actions.push({ kind: "stop", outage: why, why, ...job, targets: [target] });
  const graceMs = Math.max(0, ...rolesOf(ledger.desired.config).map(({ stopGrace }) => stopGrace));
  return draft.isDue(Math.max(past.savingSince, awakeSince) + graceMs + patienceMs);
}
