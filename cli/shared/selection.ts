// What a command's selectors name: hosts, and the replicas on them.

import { z } from "zod";
import { groupBy } from "../../fleet/collections.ts";
import { UserError } from "../../fleet/errors.ts";
import { enabledRoles } from "../../fleet/gangs.ts";
import { isPast, ownerOfDeployment } from "../../fleet/launches.ts";
import { layoutOf, locate } from "../../fleet/layout.ts";
import type { Ledger } from "../../fleet/ledger.ts";
import { narrowTo, pointsIn, showText, splitSelectors } from "../../fleet/points.ts";
import { type Role, roleIdOf, rolesOf } from "../../fleet/roles.ts";
import { refuseAmbiguous, selectHosts } from "../../fleet/selector.ts";
import { foldNames } from "../../fleet/text.ts";

export interface Selection {
  /** In fleet order. */
  readonly hosts: readonly string[];
  /** Those that were named for themselves, rather than for a role that runs on them. */
  readonly wholeHosts: ReadonlySet<string>;
  /** Those that were named, whether or not they have hosts, and all that are on a whole host. */
  readonly replicas: readonly string[];
  /** `hosts`, and every other host of those replicas, without which they cannot be judged. */
  readonly gangHosts: readonly string[];
}

const names = z.array(z.string()).readonly();

/** All that a selector can name. It holds no secret, so a watchdog's view can carry it. */
export const rosterSchema = z.object({
  slices: z.array(z.object({ name: z.string(), poolName: z.string(), hosts: names })),
  roles: z.array(
    z.object({ id: z.string(), deployment: z.string(), enabled: z.boolean(), isPast: z.boolean(), replicas: names }),
  ),
  points: z.record(z.string(), z.record(z.string(), z.string())),
  placements: z.record(z.string(), z.object({ hosts: names })),
});
export type Roster = z.infer<typeof rosterSchema>;

export function rosterOf(ledger: Ledger): Roster {
  const { desired, placements } = ledger;
  return {
    slices: [...layoutOf(desired.config).values()].map(({ name, poolName, hosts }) => ({ name, poolName, hosts })),
    roles: rolesOf(desired.config).map(({ id, deployment, enabled, replicas }) => ({
      ...{ id, deployment, enabled, replicas },
      isPast: isPast(deployment, ledger),
    })),
    points: pointsIn(desired),
    placements,
  };
}

export function select(ledger: Ledger, selectors: readonly string[]): Selection {
  try {
    return selectIn(rosterOf(ledger), selectors);
  } catch (error) {
    const isEarlier = (name: string): boolean =>
      !(name in ledger.desired.config.deployments) &&
      Object.keys(ledger.runs).some((each) => each.startsWith(`${name}/`));
    const earlier = splitSelectors(selectors).names.find((name) => isEarlier(name.split("/")[0] ?? ""));
    if (!(error instanceof UserError) || !earlier) throw error;
    throw new UserError(`${earlier} is no part of the fleet now. For its runs, use jobs --all, fetch, or logs --run.`);
  }
}

export function selectIn({ slices, roles, points, placements }: Roster, selectors: readonly string[]): Selection {
  const layout = new Map(slices.map((slice) => [slice.name, slice]));
  const replicas = roles.flatMap((role) => (role.enabled ? role.replicas : []));
  const hostsOf = (replica: string): readonly string[] => placements[replica]?.hosts ?? [];
  const { names: parts, conditions } = splitSelectors(selectors);
  const off = roles.find(
    ({ enabled, id, deployment }) => !enabled && (parts.includes(id) || parts.includes(deployment)),
  );
  if (off && !slices.some(({ poolName }) => poolName === off.deployment))
    throw new UserError(`Deployment ${off.deployment} is switched off: set enabled: true on it, and run tpu-fleet up`);

  const running = [...new Set(replicas.map(roleIdOf))];
  for (const part of parts) refuseAmbiguous(part, layout, running);

  // Each replica stands in for its hosts here, so that one that has none can still be named.
  const named = new Set(selectHosts(layout, parts, new Map(replicas.map((replica) => [replica, [replica]]))));
  const everything = parts.length === 0 || parts.includes("*");
  const past = new Set(roles.flatMap((role) => (role.isPast ? role.replicas : [])));
  const namedHosts = new Set(selectHosts(layout, []).filter((host) => named.has(host)));
  const isSelected = (replica: string): boolean =>
    everything ? !past.has(replica) : named.has(replica) || hostsOf(replica).some((host) => namedHosts.has(host));
  const chosen = narrowTo(replicas.filter(isSelected), conditions, points);
  const wholeHosts = conditions.length > 0 ? new Set<string>() : namedHosts;
  const hosting = new Set(chosen.filter((replica) => conditions.length > 0 || named.has(replica)).flatMap(hostsOf));
  const hosts = selectHosts(layout, []).filter((host) => wholeHosts.has(host) || hosting.has(host));
  return { hosts, wholeHosts, replicas: chosen, gangHosts: [...new Set([...hosts, ...chosen.flatMap(hostsOf)])] };
}

/** For a command that ends work. With no name, it selects only that person's, and says what it has left out. */
export function selectOwn(ledger: Ledger, selectors: readonly string[], person: string): Selection {
  if (splitSelectors(selectors).names.length > 0) return select(ledger, selectors);
  const roles = enabledRoles(ledger).filter(({ deployment, replicas }) => replicas[0] && !isPast(deployment, ledger));
  const ownerOf = ({ deployment }: Role): string => ownerOfDeployment(deployment, ledger.desired) ?? person;
  const own = roles.filter((role) => ownerOf(role) === person);
  const others = [
    ...new Set(roles.flatMap((role) => (own.includes(role) ? [] : `${role.deployment} (${ownerOf(role)}'s)`))),
  ];
  const leftAlone = others.length > 0 ? ` Left alone, unless you name them: ${others.slice(0, 20).join(", ")}.` : "";
  if (own.length === 0) throw new UserError(`No job is ${person}'s.${leftAlone}`);
  if (leftAlone) console.error(leftAlone.trim());
  return select(ledger, [...own.map(({ id }) => id), ...selectors]);
}

/** The replicas that are named by their deployment, role or own name. A selector that names none is no mistake here. */
export function namedReplicas(ledger: Ledger, selectors: readonly string[]): string[] {
  const { names: parts, conditions } = splitSelectors(selectors);
  const everything = parts.length === 0 || parts.includes("*");
  const named = enabledRoles(ledger).flatMap(({ deployment, id, replicas }) =>
    replicas.filter((replica) =>
      everything ? !isPast(deployment, ledger) : [deployment, id, replica].some((name) => parts.includes(name)),
    ),
  );
  try {
    return narrowTo(named, conditions, pointsIn(ledger.desired));
  } catch (error) {
    if (error instanceof UserError) return [];
    throw error;
  }
}

/** Their names as people are shown them. */
export const showReplicas = ({ desired }: Ledger, replicas: readonly string[]): string =>
  showText(foldNames(replicas), desired);

/** Those of `replicas` that have hosts, by host. */
export function replicasByHost(ledger: Ledger, replicas: readonly string[]): Map<string, string[]> {
  const seats = replicas.flatMap(
    (replica) => ledger.placements[replica]?.hosts.map((host) => ({ host, replica })) ?? [],
  );
  return new Map([...groupBy(seats, ({ host }) => host)].map(([host, all]) => [host, all.map((s) => s.replica)]));
}

/** As short a selector as names these hosts: a pod goes by its own name if all its hosts are there. */
export function foldHosts(ledger: Ledger, hosts: readonly string[]): string {
  const layout = layoutOf(ledger.desired.config);
  const bySlice = [...groupBy(hosts, (host) => locate(host).slice)];
  return foldNames(
    bySlice.flatMap(([slice, some]) => (layout.get(slice)?.hosts.length === some.length ? slice : some)),
  );
}
