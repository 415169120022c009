// The grant's end: requests are withdrawn, jobs get their time to save, and then their slices are released.
import { ownerLabel, type TpuNode } from "../../fleet/cloud.ts";
import { endOf, expiryWarning, hasExpired, isReleaseDue, isReleaseOrdered, timeOf } from "../../fleet/expiry.ts";
import { guardOf } from "../../fleet/guards.ts";
import { poolNameOf } from "../../fleet/layout.ts";
import type { Finding } from "../../fleet/plan/types.ts";
import { rolesOf } from "../../fleet/roles.ts";
import { namesOf } from "../../fleet/text.ts";
import { reportOf } from "../assess.ts";
import type { GangAction } from "../types.ts";
import { askDelete } from "./losses.ts";
import type { Pass } from "./pass.ts";

const why = "the grant has ended";
/** Beyond `stopGrace`, for hosts that do not answer or do not confirm the stop. */
const patienceMs = 3 * 60_000;
/** Google refuses to delete what is in one of these. */
const passingStates = ["CREATING", "PROVISIONING", "SUSPENDING", "DELETING"];

/** Returns the slices that are being released, or have been. No other rule may give them work, or miss them. */
export function endGrant(pass: Pass, findings: readonly Finding[]): Set<string> {
  const { ledger, cloud, applied } = pass.seen;
  const { config, project } = ledger.order;
  flagExpiry(pass);
  if (!isReleaseDue(ledger, cloud)) {
    for (const past of Object.values(pass.history.slices)) past.savingSince = undefined;
    return new Set();
  }
  const isProtected = ({ name, node }: Finding): boolean =>
    Boolean(config.quota[poolNameOf(name)]?.protect || guardOf(node, project, applied.guards));
  const isOurs = ({ node, request }: Finding): boolean => (node ?? request)?.labels[ownerLabel] === ledger.owner;

  const kept = findings.filter((finding) => isOurs(finding) && isProtected(finding));
  if (kept.length > 0)
    pass.flag({
      key: "grant/protected",
      kind: "protected",
      reason: `${why}, and ${namesOf(kept)} may bill at list price, being protected`,
      next: "it is left alone: run tpu-fleet down, or move tpu-fleet:limits.expires and run up",
    });
  const ending = findings.filter((finding) => !isProtected(finding) && finding.condition !== "foreign");
  for (const finding of ending.filter(isOurs)) release(pass, finding);
  return new Set(ending.map(({ name }) => name));
}

function flagExpiry(pass: Pass): void {
  const { ledger, cloud } = pass.seen;
  const { limits } = ledger.order.config;
  const time = timeOf(cloud, pass.now);
  const reason = expiryWarning(limits, time);
  if (!reason) return;
  const ended = hasExpired(limits, time);
  if (!ended) pass.isDue(pass.now + endOf(limits) - time);
  const next = !isReleaseOrdered(ledger)
    ? `slices are kept, and bill, and lost ones are not replaced; ${ended ? "run tpu-fleet down" : "run tpu-fleet up to have them released instead"}`
    : cloud?.readAt === undefined
      ? "nothing is released until Google has confirmed the time"
      : `${ended ? "" : "then "}jobs are stopped, and every pool that is not protected is released`;
  pass.flag({ key: ended ? "grant/ended" : "grant", kind: "grant", reason, next });
}

function release(pass: Pass, finding: Finding): void {
  const { name, node, request } = finding;
  const past = pass.slice(name);
  const refused = past.deleted && past.deletes?.error;
  if (refused)
    pass.flag({
      key: `slice/${name}`,
      kind: "delete-failed",
      slice: name,
      reason: `${name}: ${refused}`,
      next: "it is tried again",
    });
  else pass.expecting = true;
  // A person's run may be moving the date, and a run of ours may be starting a job.
  if (!pass.mayChangeFleet || pass.repairUnderWay || passingStates.includes((node ?? request)?.state ?? "")) return;
  if (node?.state === "READY" && !hasSaved(pass, finding, node)) return;
  askDelete(pass, finding, { why });
}

/** Stops what its hosts say that they run, whatever the ledger has placed there. */
function hasSaved(pass: Pass, { name, slice }: Finding, node: TpuNode): boolean {
  const { sights, running, outcomes, ledger, awakeSince } = pass.seen;
  const reports = (slice?.hosts ?? []).map((host) => ({ host, report: reportOf(host, node, sights) }));
  const stops = new Map<string, GangAction>();
  for (const { host, report } of reports)
    for (const { replica, hash, attempt, state } of typeof report === "object" ? report.jobs : []) {
      const key = `${replica} ${hash} ${attempt}`;
      if (state === "running")
        stops.set(key, { replica, hash, attempt, node, hosts: [...(stops.get(key)?.hosts ?? []), host] });
    }
  const isBusy = running.some((action) => "replica" in action && action.node.id === node.id);
  if (stops.size === 0 && !isBusy && reports.every(({ report }) => report)) return true;

  const past = pass.slice(name);
  if (past.savingSince === undefined) {
    past.savingSince = pass.now;
    pass.say({ kind: "release", slice: name, message: `letting the jobs on ${name} save: ${why}` });
  }
  // One that has just ended is tried again in a later pass, if the hosts still report its job then.
  const justStopped = outcomes.some(({ action }) => action.kind === "stop" && action.node.id === node.id);
  if (justStopped) pass.isDue(pass.now + 5000);
  for (const stop of isBusy || justStopped ? [] : stops.values())
    pass.actions.push({ kind: "stop", outage: why, why, ...stop });
  const graceMs = Math.max(0, ...rolesOf(ledger.order.config).map(({ stopGrace }) => stopGrace));
  return pass.isDue(Math.max(past.savingSince, awakeSince) + graceMs + patienceMs);
}
