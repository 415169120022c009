// The hosts that a replica has left. It starts nowhere else until they have acknowledged that, or are gone.
import { ownerLabel } from "../cloud.ts";
import type { Facts } from "../facts.ts";
import { generationOf, type Statuses } from "../host-status.ts";
import { bySlice, sliceOf } from "../layout.ts";
import type { Ledger, PendingStop } from "../ledger.ts";
import type { Finding, PlanInput } from "./types.ts";

/** Why a replica that has moved is not started. */
export const unconfirmedStop = (slice: string): string => `because ${slice} has not confirmed that it stopped there`;

/** Those of its hosts on which it may be running, or could yet be started by someone with an older plan. */
export function unacknowledged({ replica, node, hosts }: PendingStop, ledger: Ledger, statuses: Statuses): string[] {
  return hosts.filter((host) => {
    const [status, generation] = [statuses.get(host), ledger.generations[host] ?? 0];
    // It has come back, and its hosts end an earlier attempt as they start the next.
    if (ledger.placements[replica]?.hosts.includes(host)) return false;
    if (status?.kind !== "report" || (node !== "" && status.node !== node)) return true;
    if (replica === "*") return status.report.prepared !== generation;
    return (generationOf(status) ?? 0) < generation || status.report.jobs.some((job) => job.replica === replica);
  });
}

export function pendingStopsOf(
  next: Ledger,
  findings: ReadonlyMap<string, Finding>,
  { ledger, statuses = new Map() }: PlanInput,
  { moved, strays }: Facts,
): PendingStop[] {
  const leaving = (replica: string, all: readonly string[]): PendingStop[] =>
    [...bySlice(all)].map(([slice, hosts]) => ({ replica, node: findings.get(slice)?.node?.id ?? "", hosts }));
  const left = [ledger.lineUp, ledger.placements, moved].flatMap(Object.entries).flatMap(([replica, at]) => {
    const kept = (next.placements[replica] ?? next.lineUp[replica])?.hosts ?? [];
    const hosts: string[] = `${at?.hosts}` === `${kept}` ? [] : (at?.hosts ?? []);
    return leaving(
      replica,
      hosts.filter((host) => !kept.includes(host)),
    );
  });
  // Our own nodes that the plan does not know, as after the state was lost, could be running anything.
  const strangers = [...findings.values()]
    .filter(
      ({ name, node, hiddenIn }) =>
        (hiddenIn || node?.labels[ownerLabel] === ledger.owner) && !(name in ledger.slices) && name in next.slices,
    )
    .flatMap(({ slice }) => leaving("*", slice?.hosts ?? []));
  const twice = strays.flatMap(({ replica, hosts }) => leaving(replica, hosts));
  const all = [...ledger.pendingStops, ...left, ...strangers, ...twice];
  return [...new Map(all.map((each) => [`${each.replica} ${each.node} ${each.hosts}`, each])).values()].filter(
    (stop) => {
      const finding = findings.get(sliceOf(stop.hosts));
      const stands = finding?.holds && (finding.hiddenIn || stop.node === "" || finding.node?.id === stop.node);
      return stands && unacknowledged(stop, next, statuses).length > 0;
    },
  );
}
