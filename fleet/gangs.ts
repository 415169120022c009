import type { TpuNode } from "./cloud.ts";
import { groupBy } from "./collections.ts";
import type { Target } from "./host-status.ts";
import { bySlice, layoutOf, locate, type Slice } from "./layout.ts";
import type { Ledger, Placement } from "./ledger.ts";
import { memo } from "./memo.ts";
import { neededReplicas, type Role, roleIdOf, rolesOf } from "./roles.ts";
import { doneAmong, stoppedAmong } from "./stages.ts";

/** A replica that should be running, and the hosts that start, fail and restart together for it. */
export interface Gang extends Placement {
  readonly replica: string;
  readonly role: Role;
  /** In rank order. */
  readonly members: readonly { readonly host: string; readonly slice: Slice }[];
  /** Rank 0's, which the gang is said to be on. */
  readonly slice: Slice;
  /** The replicas whose addresses it is given. */
  readonly wiredTo: readonly string[];
  /** Those of them that have not finished, and so must be ready first. */
  readonly needs: readonly string[];
  /** It is to go on as it is, since the last edit has not reached it yet. */
  readonly isHeld: boolean;
}

export function enabledRoles({ desired }: Ledger): Role[] {
  return rolesOf(desired.config).filter((role) => role.enabled);
}

export const doneReplicas = (ledger: Ledger): ReadonlySet<string> =>
  memo(ledger, "done", () => doneAmong(enabledRoles(ledger), ledger));

export const stoppedReplicas = (ledger: Ledger): ReadonlySet<string> =>
  memo(ledger, "stopped", () => stoppedAmong(enabledRoles(ledger), ledger.stopped, doneReplicas(ledger)));

/** Those that no later stage waits for. */
export const overReplicas = (ledger: Ledger): ReadonlySet<string> =>
  memo(ledger, "over", () => new Set([...doneReplicas(ledger), ...stoppedReplicas(ledger)]));

export const gangsOf = (ledger: Ledger): ReadonlyMap<string, Gang> => memo(ledger, "gangs", () => listGangs(ledger));

/** By host. */
export const gangsByHost = (ledger: Ledger): ReadonlyMap<string, readonly { gang: Gang; rank: number }[]> =>
  memo(ledger, "gangs by host", () => {
    const seats = [...gangsOf(ledger).values()].flatMap((gang) =>
      gang.hosts.map((host, rank) => ({ gang, host, rank })),
    );
    return groupBy(seats, ({ host }) => host);
  });

function listGangs(ledger: Ledger): Map<string, Gang> {
  const held = new Set(ledger.held);
  const layout = layoutOf(ledger.desired.config);
  const roles = enabledRoles(ledger);
  const done = doneReplicas(ledger);
  const gangs = new Map<string, Gang>();
  for (const role of roles) {
    for (const replica of role.replicas) {
      const placement = ledger.placements[replica];
      if (!placement) continue;
      const members = placement.hosts.flatMap((host) => {
        const slice = layout.get(locate(host).slice);
        return slice ? { host, slice } : [];
      });
      const slice = members[0]?.slice;
      if (!slice || done.has(replica)) continue;
      // A per-host helper has numbers to spare on the smaller of its pools' slices.
      const exists = (other: string): boolean => other in ledger.placements || !isHelper(other, roles);
      const wiredTo = neededReplicas(role, replica, roles).filter((other) => done.has(other) || exists(other));
      const needs = wiredTo.filter((other) => !done.has(other));
      gangs.set(replica, { ...placement, replica, role, members, slice, wiredTo, needs, isHeld: held.has(replica) });
    }
  }
  return gangs;
}

/** Its hosts in rank order, if all their nodes are up. */
export function targetsOfGang({ members }: Gang, nodeOf: (slice: string) => TpuNode | undefined): Target[] | undefined {
  const targets = members.flatMap(({ host, slice }) => {
    const node = nodeOf(slice.name);
    return node ? { host, node } : [];
  });
  return targets.length === members.length ? targets : undefined;
}

export const slicesInUse = ({ placements }: Ledger): ReadonlySet<string> =>
  memo(
    placements,
    "slices",
    () => new Set(Object.values(placements).flatMap(({ hosts }) => [...bySlice(hosts).keys()])),
  );

/** The slices where a role that lists `outputs` has a seat. */
export function slicesWithOutputs({ placements, desired }: Pick<Ledger, "placements" | "desired">): Set<string> {
  const saving = rolesOf(desired.config).filter(({ outputs, sync }) => outputs.length + sync.length > 0);
  const roles = new Set(saving.map(({ id }) => id));
  const seats = Object.entries(placements).filter(([replica]) => roles.has(roleIdOf(replica)));
  return new Set(seats.flatMap(([, { hosts }]) => [...bySlice(hosts).keys()]));
}

/** Whether the plan has let it start. Only its hosts know whether it has. */
export const mayHaveStarted = ({ placements, slices }: Ledger, replica: string): boolean =>
  placements[replica]?.hosts.every((host) => slices[locate(host).slice]?.node) ?? false;

export const slicesOf = ({ members }: Gang): string[] => [...new Set(members.map(({ slice }) => slice.name))];

function isHelper(replica: string, roles: readonly Role[]): boolean {
  return roles.some((role) => role.stride > 1 && replica.startsWith(`${role.id}/`));
}
