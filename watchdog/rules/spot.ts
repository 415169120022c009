// A spot node often dies without ever being PREEMPTED: it stays READY and unhealthy, or goes straight to DELETING.
import { isSpot } from "../../fleet/cloud.ts";
import type { Finding } from "../../fleet/plan/types.ts";
import type { Views } from "../assess.ts";
import { askDelete } from "./losses.ts";
import type { Pass } from "./pass.ts";
import { pulseOf } from "./pulse.ts";

/** With Google's word against the node, silence need only be more than one failed dial. */
const briefMs = 10_000;

/** Returns the slices that should be given no new work. */
export function tendSpotLosses(pass: Pass, findings: readonly Finding[], views: Views): string[] {
  const unfit: string[] = [];
  for (const finding of findings) {
    const { name, slice, node, condition } = finding;
    if (!slice || !node || !isSpot(node)) continue;
    if (condition === "busy" && node.state === "DELETING") noteLeaving(pass, finding, slice.hosts);
    if (condition !== "ready" || !node.inMaintenance) continue;
    unfit.push(name);
    const silent = lostHosts(pass, finding, slice.hosts);
    if (silent.length === 0) continue;

    const past = pass.slice(name);
    const why = "it is UNHEALTHY_MAINTENANCE and silent";
    if (!past.unhealthy)
      pass.say({ kind: "preempted", slice: name, zone: node.zone, message: `${name} is lost: ${why}` });
    past.unhealthy = true;
    for (const { gang } of views.values()) {
      const down = gang.slice.name === name && pass.history.replicas[gang.replica]?.down;
      if (down && down.cause === "maintenance") down.cause = "preempted";
    }
    const failure = past.deletes?.key === node.id && past.deletes.error;
    const next = `it is deleted and created again${failure ? `, though the last delete failed: ${failure}` : ""}`;
    pass.flag({ key: `slice/${name}`, kind: "lost", slice: name, reason: `${name}: ${why}`, next });
    askDelete(pass, finding, { why, silent });
  }
  return unfit;
}

function lostHosts(pass: Pass, { name, node }: Finding, hosts: readonly string[]): string[] {
  const { sights, awakeSince } = pass.seen;
  const silent = hosts.flatMap((host) => {
    const sight = sights.get(host);
    if (sight?.node !== node?.id) pass.expecting = true;
    return sight?.node === node?.id && sight?.kind === "silent" ? { host, since: sight.since } : [];
  });
  if (silent.length === 0) return [];
  const isBrief = silent.length === hosts.length && !pass.slice(name).booting;
  const patienceMs = Math.min(pass.settings.silence, isBrief ? briefMs : Number.POSITIVE_INFINITY);
  const cutOff = ![...sights.values()].some(({ kind }) => kind === "report" || kind === "bare");
  return silent.flatMap(({ host, since }) => {
    const pulse = pulseOf(pass, name, host);
    if (pulse === "beating" || (cutOff && pulse === "unread")) return [];
    pass.expecting ||= pass.mayChangeFleet && !pass.slice(name).unhealthy;
    if (cutOff && pulse === "unknown") return [];
    return pass.isDue(Math.max(since, awakeSince) + patienceMs) ? host : [];
  });
}

/** Its replicas need not wait for the delete to end, once nothing can be running on it. */
function noteLeaving(pass: Pass, { name, node }: Finding, hosts: readonly string[]): void {
  const { sights, ledger, awakeSince } = pass.seen;
  const past = pass.slice(name);
  // A node that is deleted for silence, or by a person's edit, may be working to the end.
  const isOurDoing = (past.deleted && !past.unhealthy) || ledger.slices[name]?.replacing === node?.id;
  if (past.dead || isOurDoing || past.deletingSince === undefined) return;
  const from = Math.max(past.deletingSince, awakeSince);
  past.dead = hosts.every((host) => {
    const sight = sights.get(host);
    if (pulseOf(pass, name, host) === "beating") return false;
    // Google lists no address for it any more.
    if (sight?.node !== node?.id) return node?.workers.length === 0 && pass.isDue(from + pass.settings.silence);
    const isGone = sight?.kind === "silent" || sight?.kind === "stranger";
    return isGone && pass.isDue(sight.since + Math.min(briefMs, pass.settings.silence));
  });
  // This pass's plan was drawn up without the news.
  if (past.dead) pass.isDue(pass.now + 1);
}
