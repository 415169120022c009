// What waits for something that cannot be seen: a zone, or the old hosts of a replica that has moved.
import { lastSeenNodes, ownerLabel, type TpuNode } from "../../fleet/cloud.ts";
import { sliceOf } from "../../fleet/layout.ts";
import type { Finding, Plan } from "../../fleet/plan/types.ts";
import { unreadNotices } from "../../fleet/plan/unread.ts";
import { unconfirmedStop } from "../../fleet/repair.ts";
import { foldNames } from "../../fleet/text.ts";
import type { Views } from "../assess.ts";
import type { Pass } from "./pass.ts";

/** By slice. Jobs in a zone that cannot be read are still restarted where they are, which the runner checks. */
export function upNodes({ seen: { cloud, ledger } }: Pass, findings: readonly Finding[]): Map<string, TpuNode> {
  const remembered = (cloud ? lastSeenNodes(cloud) : []).filter(
    ({ state, labels }) => state === "READY" && labels[ownerLabel] === ledger.owner,
  );
  return new Map(
    findings.flatMap(({ name, nodeName, node, condition, hiddenIn }) => {
      const up = hiddenIn ? remembered.find((old) => old.name === nodeName && old.zone === hiddenIn) : node;
      return up && (hiddenIn || condition === "ready") ? [[name, up]] : [];
    }),
  );
}

/** For the brakes, which a mass failure would slip under if a part of it were out of sight. */
export function asLastSeen(findings: readonly Finding[], up: ReadonlyMap<string, TpuNode>): Finding[] {
  return findings.map((finding) => {
    const node = finding.hiddenIn ? up.get(finding.name) : undefined;
    return node ? { ...finding, node, condition: "ready" } : finding;
  });
}

export function flagUnreadZones(pass: Pass, findings: readonly Finding[]): void {
  for (const { zone, since, text } of pass.seen.cloud ? unreadNotices(findings, pass.seen.cloud) : []) {
    // One failed call is no incident.
    const provisional = since !== undefined && !pass.isDue(since + 2 * pass.settings.poll);
    const next = "nothing there is created, deleted or moved until it can be read; other zones go on";
    pass.flag({ key: `zone/${zone}`, kind: "unreadable", reason: text, next, since, provisional });
  }
}

export function flagBlockedMoves(pass: Pass, { ledger, slices }: Plan, views: Views): void {
  for (const { replica: left, hosts } of ledger.departures) {
    const old = slices.find(({ name }) => name === sliceOf(hosts));
    const unheard = hosts.filter((host) => "since" in (pass.seen.sights.get(host) ?? {}));
    const why = old?.hiddenIn ? old.reason : unheard.length > 0 && `${foldNames(unheard)} cannot be reached over SSH`;
    if (!old || !why) continue;
    const cause = unconfirmedStop(old.name);
    for (const { gang, state } of left === "*" ? views.values() : [views.get(left) ?? []].flat()) {
      if (state !== "pending") continue;
      const { replica, slice } = gang;
      // The run that met this has said so too, and it is no failure to set the new slice up.
      const { repairs } = pass.slice(slice.name);
      if (repairs?.error?.includes(cause)) repairs.error = undefined;
      const remedy = old.hiddenIn ? "" : `; if it is dead, run tpu-fleet replace ${old.name}`;
      pass.flag({
        key: `move/${replica}`,
        kind: "move-blocked",
        replica,
        slice: slice.name,
        reason: `${replica} is not started on ${slice.name}, ${cause}: ${why}`,
        next: `it could run twice, so it waits until ${old.name} answers or is gone${remedy}`,
      });
    }
  }
}
