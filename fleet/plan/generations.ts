// A host's generation goes up whenever its work changes. The runner refuses a lower one than it has seen, so whoever
// acts on an old plan changes nothing there.
import { digest } from "../collections.ts";
import { generationOf } from "../host-status.ts";
import { layoutOf, locate, poolNameOf, sliceOf } from "../layout.ts";
import type { Desired, Ledger, Placement } from "../ledger.ts";
import { memo, once } from "../memo.ts";
import { givenBy } from "../mounts.ts";
import { neededReplicas, type Role, roleIdOf, rolesOf } from "../roles.ts";
import { launchDigest } from "../specs.ts";
import type { PlanInput } from "./types.ts";

/** Of all that a role's hosts are told, but for where its replicas are. */
function settingsOf(role: Role, desired: Desired): string {
  const { config, secrets, commits, setupKeys } = desired;
  const code = [commits[role.id], setupKeys?.[role.id]];
  // Spread, so that a role with no `sync` has the digest that it had before there was such a key.
  const all = (): unknown => [launchDigest(role, desired), code, role.outputs, config.bucket, ...role.sync];
  return memo(desired, `told of ${role.id}`, () => digest([all(), secrets, config.secrets]));
}

/** Returns what sums up a replica's part in the work of its hosts. */
function dutyWriter({ desired, placements, runs, finished, held }: Ledger): (replica: string, at: Placement) => string {
  const roles = rolesOf(desired.config);
  const ofRole = once((id: string) => {
    const role = roles.find((each) => each.id === id);
    const needed = role ? neededReplicas(role, `${id}/1`, roles).map((other) => placements[other]) : [];
    return `${role && settingsOf(role, desired)} ${needed.length > 0 && digest(needed)}`;
  });
  const ofPool = once((name: string) => digest([desired.config.quota[name] && givenBy(desired.config.quota[name])]));
  const isHeld = new Set(held);
  return (replica, { hosts, attempt, port }) => {
    const own = [runs[replica]?.at(-1)?.id, desired.pointCode?.[replica]?.snapshot.object];
    const settings = [ofRole(roleIdOf(replica)), ofPool(poolNameOf(sliceOf(hosts))), ...own];
    return [replica, hosts, attempt, port, replica in finished, isHeld.has(replica), ...settings].join(" ");
  };
}

/** By host. */
function dutiesOf(ledger: Ledger): Map<string, string> {
  const [duties, dutyOf] = [new Map<string, string>(), dutyWriter(ledger)];
  for (const [replica, placement] of Object.entries(ledger.placements).sort(([a], [b]) => (a < b ? -1 : 1))) {
    const duty = dutyOf(replica, placement);
    for (const host of placement.hosts) duties.set(host, (duties.get(host) ?? "") + duty);
  }
  return duties;
}

/** `queued` is in order. A generation that is above the stored plan's counts only once this plan has been stored. */
export function generationsOf(
  next: Ledger,
  queued: Readonly<Record<string, Placement>>,
  { ledger: before, statuses = new Map() }: PlanInput,
): Pick<Ledger, "generations" | "generation" | "lineUp"> {
  const [was, will] = [memo(before, "duties", () => dutiesOf(before)), dutiesOf(next)];
  const [dutyBefore, dutyNext] = [dutyWriter(before), dutyWriter(next)];
  const kept = new Map<string, number>();
  for (const host of new Set([...Object.keys(before.generations), ...will.keys()]))
    if (was.get(host) === will.get(host)) kept.set(host, before.generations[host] ?? 0);

  const staying = new Set<string>();
  for (const [point, at] of Object.entries(before.lineUp)) {
    const duty = dutyBefore(point, at);
    if (queued[point] && dutyNext(point, queued[point]) === duty) staying.add(point);
    // A point that takes its turn brings its own generation.
    for (const host of at.hosts.filter((each) => will.get(each) === duty))
      if (at.generation > (before.generations[host] ?? 0)) kept.set(host, at.generation);
  }
  // Only a finish is the hosts' own news. If a replica leaves them otherwise, the plan has to say so first.
  for (const [replica, { hosts }] of [before.placements, before.lineUp].flatMap(Object.entries<Placement>)) {
    const isHere = `${(next.placements[replica] ?? queued[replica])?.hosts}` === `${hosts}`;
    if (!isHere && !(replica in next.finished)) for (const host of hosts) kept.set(host, -1);
  }

  // Hosts are ahead of the plan only if that is out of date, or has been lost.
  const seenOn = (host: string): number => generationOf(statuses.get(host)) ?? 0;
  const fresh = Math.max(before.generation, ...[...statuses.keys()].map(seenOn)) + 1;
  const layout = layoutOf(next.desired.config);
  const hosts = [
    ...Object.keys(next.slices).flatMap((name) => layout.get(name)?.hosts ?? []),
    ...was.keys(),
    ...kept.keys(),
  ];
  const generations: Record<string, number> = {};
  for (const host of hosts.filter((each) => locate(each).slice in next.slices)) {
    const own = kept.get(host) ?? (was.has(host) || will.has(host) ? -1 : 0);
    generations[host] = own >= seenOn(host) ? own : fresh;
  }

  let last = Object.values(generations).includes(fresh) ? fresh : before.generation;
  const reached = new Map(Object.entries(generations));
  const lineUp = Object.entries(queued).map(([point, at]) => {
    const own = staying.has(point) ? (before.lineUp[point]?.generation ?? 0) : 0;
    const generation = at.hosts.every((host) => own > (reached.get(host) ?? 0)) ? own : ++last;
    for (const host of at.hosts) reached.set(host, generation);
    return [point, { ...at, generation }];
  });
  return { generations, generation: last, lineUp: Object.fromEntries(lineUp) };
}
