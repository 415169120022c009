// The copies of each replica that the hosts have records of.
import type { TpuNode } from "./cloud.ts";
import { groupBy, sortBy } from "./collections.ts";
import type { Statuses } from "./host-status.ts";
import { reportOf } from "./host-status.ts";
import type { HostReport, JobRecord } from "./job.ts";
import { bySlice, hostNames } from "./layout.ts";
import type { Desired, Ledger } from "./ledger.ts";
import type { Role } from "./roles.ts";
import { roleIdOf, rolesOf } from "./roles.ts";

export interface Seen {
  readonly ledger: Ledger;
  /** What is wanted now, which may have roles that the ledger lacks. */
  readonly desired: Desired;
  /** By slice, those that are up. */
  readonly nodes: ReadonlyMap<string, TpuNode>;
  /** Those that are being deleted. A job may still finish there. */
  readonly going?: ReadonlyMap<string, TpuNode>;
  readonly statuses: Statuses;
}

export interface Entry {
  readonly host: string;
  readonly report: HostReport;
  readonly record: Omit<JobRecord, "heartbeatAt">;
}

/** The records of one replica on one set of hosts that could run it. */
export interface Copy {
  readonly replica: string;
  readonly role: Role;
  readonly hosts: string[];
  readonly entries: readonly Entry[];
}

export const isRunning = ({ record }: Entry): boolean => record.state === "running";
export const attemptOf = (entries: readonly Entry[]): number =>
  Math.max(0, ...entries.map(({ record }) => record.attempt));
/** By each host's own clock, so that it does not matter whose is right. */
export const ageOf = ({ entries }: Copy): number =>
  Math.max(...entries.map(({ record, report }) => report.now - (record.startedAt ?? report.now)));

export function copiesOf(
  { ledger, desired, nodes, statuses }: Seen,
  recordsOf: (report: HostReport) => Entry["record"][],
): Copy[] {
  const roles = new Map(
    [ledger.desired, desired].flatMap(({ config }) => rolesOf(config)).map((role) => [role.id, role]),
  );
  const copies = [...nodes].flatMap(([slice, node]) => {
    const hosts = hostNames(slice, node.workers.length);
    const entries = hosts.flatMap((host) => {
      const report = reportOf({ host, node }, statuses);
      return typeof report === "object" ? recordsOf(report).map((record) => ({ host, report, record })) : [];
    });
    return [...groupBy(entries, ({ record }) => record.replica)].flatMap(([replica, own]): Copy[] => {
      const role = roles.get(roleIdOf(replica));
      if (!role) return [];
      return role.per === "slice"
        ? [{ replica, role, hosts, entries: own }]
        : own.map((entry) => ({ replica, role, hosts: [entry.host], entries: [entry] }));
    });
  });
  const spanning = groupBy(
    copies.filter(({ role }) => role.slices > 1),
    ({ replica, entries }) => `${replica} ${entries[0]?.record.hash}`,
  );
  const wholes = [...spanning.values()].flatMap((parts) => joined(parts, ledger));
  return [...copies.filter(({ role }) => role.slices === 1), ...wholes];
}

/** The slices that have one spec of a replica. Its ports rise with its ranks. */
function joined(parts: readonly Copy[], ledger: Ledger): Copy[] {
  const inOrder = sortBy(parts, ({ entries }) => [entries[0]?.record.port ?? 0]);
  const [hosts, entries] = [inOrder.flatMap((part) => part.hosts), inOrder.flatMap((part) => part.entries)];
  return parts.slice(0, 1).map((first) => {
    const planned = (ledger.placements[first.replica] ?? ledger.lineUp[first.replica])?.hosts ?? [];
    return { ...first, entries, hosts: hosts.every((host) => planned.includes(host)) ? planned : hosts };
  });
}

export const isWhole = ({ role, hosts }: Copy): boolean => bySlice(hosts).size === role.slices;
