import { ownerLabel, unreadZone } from "../cloud.ts";
import { digest, groupBy } from "../collections.ts";
import { portsPerProcess } from "../frameworks.ts";
import { bySlice, layoutOf, sliceOf } from "../layout.ts";
import type { Ledger, PendingStop, Placement, SliceEntry } from "../ledger.ts";
import { memo } from "../memo.ts";
import { givenBy } from "../mounts.ts";
import { place } from "../placement.ts";
import { noFacts, withMoves } from "../repair.ts";
import { type Role, roleIdOf, rolesOf, servedReplica, withIdleHelpers } from "../roles.ts";
import { lastEndpointsOf, launchDigest } from "../specs.ts";
import { awaitedStages, blockedRoles, isPaused } from "../stages.ts";
import { chooseActions, needsCreate, offersOf } from "./actions.ts";
import { condemningChanges, findSlices } from "./findings.ts";
import { lineUpOf } from "./line-up.ts";
import { buildsOf, failedOf, finishedOf, lastAttempt, pastOf } from "./memory.ts";
import { refusalsOf, warningsOf } from "./objections.ts";
import { assignPorts } from "./ports.ts";
import type { Finding, PlanInputWithFacts as Input, Plan, PlanInput, SlicePlan } from "./types.ts";

type Findings = ReadonlyMap<string, Finding>;

/** Which slices should exist, and what each host should run. */
export function planFleet(given: PlanInput, found: readonly Finding[] = findSlices(given)): Plan {
  const facts = given.repair ?? given.learnt ?? noFacts;
  const input = { ...given, facts, ledger: withMoves(given.ledger, facts) };
  const { desired, ledger } = input;
  const roles = rolesOf(desired.config).filter((role) => role.enabled);
  const findings = new Map(found.map((finding) => [finding.name, finding]));

  const finished = finishedOf(input);
  const done = withIdleHelpers(new Set(Object.keys(finished)), roles);
  const lastEndpoints = lastEndpointsOf(done, roles, ledger, (slice) => findings.get(slice)?.node);
  const failed = failedOf(input);
  const needsSeat = seatTest(roles, done, failed);
  const blocked = blockedRoles(roles, new Set(Object.keys(failed)));
  const paused = new Set(roles.filter((role) => blocked.has(role.id) || isPaused(role, { finished, failed })));
  const seats = place({
    layout: layoutOf(desired.config),
    roles,
    offers: offersOf(found, input),
    before: ledger.placements,
    lineUp: ledger.lineUp,
    needsSeat,
    isPaused: (role) => paused.has(role),
  });
  const working = new Set([...seats.values()].flatMap((hosts) => [...bySlice(hosts).keys()]));
  const { slices, excesses } = chooseActions(found, working, input);

  const next = lineUpOf(
    roles.filter((role) => !paused.has(role)),
    seats,
    needsSeat,
    findings,
    input,
  );
  const staged = placementsOf(new Map([...seats, ...next]), roles, findings, input);
  const among = (some: ReadonlyMap<string, unknown>): Record<string, Placement> =>
    Object.fromEntries(Object.entries(staged).filter(([replica]) => some.has(replica)));
  const [placements, lineUp] = [among(seats), among(next)];
  const entries = entriesOf(slices, staged, lineUp, finished, roles, input);
  const pendingStops = pendingStopsOf(staged, entries, findings, input);
  const formerZones = formerZonesOf(slices, input);
  const releaseAt = input.repair ? ledger.releaseAt : desired.config.limits.expires;
  const announced = { releaseAt, releasesFailed: input.repair ? ledger.releasesFailed : true };
  const remembered = {
    finished,
    failed,
    lastEndpoints,
    past: pastOf(placements, finished, input),
    builds: buildsOf(input),
  };
  return {
    slices,
    ledger: {
      ...ledger,
      desired,
      ...announced,
      slices: entries,
      formerZones,
      placements,
      lineUp,
      pendingStops,
      ...remembered,
    },
    refusals: [...refusalsOf(slices, input), ...excesses],
    warnings: [...warningsOf(slices, input)],
  };
}

/** A finished replica keeps its hosts for as long as a helper on them has others to serve. */
function seatTest(
  roles: readonly Role[],
  done: ReadonlySet<string>,
  failed: Ledger["failed"],
): (replica: string) => boolean {
  const helpers = roles.filter((role) => role.serves);
  const hosting = new Set(
    helpers.flatMap((h) => h.replicas.filter((r) => !done.has(r)).map((r) => servedReplica(h, r))),
  );
  const unseated = new Set(
    roles.flatMap((role) => (role.count === 0 || awaitedStages(role, roles, done).length > 0 ? role.id : [])),
  );
  return (replica) =>
    (!done.has(replica) || hosting.has(replica)) && !(replica in failed) && !unseated.has(roleIdOf(replica));
}

function placementsOf(
  seats: ReadonlyMap<string, readonly string[]>,
  roles: readonly Role[],
  findings: Findings,
  input: Input,
): Record<string, Placement> {
  const { ledger, facts } = input;
  const restart = new Set(facts.restart);
  const perHost = new Map(roles.map((role) => [role.id, role.processes * portsPerProcess(role)]));
  const sizes = new Map(
    [...seats].map(([replica, hosts]) => [replica, hosts.length * (perHost.get(roleIdOf(replica)) ?? 1)]),
  );
  const earlier = { ...ledger.lineUp, ...ledger.placements };
  const firstPorts = assignPorts(sizes, earlier, ledger.owner);
  const goesOn = (slice: string): boolean => {
    const finding = findings.get(slice);
    return finding?.holds === true && !needsCreate(finding);
  };
  return Object.fromEntries(
    [...seats].map(([replica, hosts]) => {
      const before = earlier[replica];
      const stays = `${before?.hosts}` === `${hosts}` && [...bySlice(hosts).keys()].every(goesOn);
      const afterLast = stays && !restart.has(replica) ? 1 : lastAttempt(replica, input) + 1;
      const attempt = Math.max(before?.attempt ?? 1, afterLast);
      return [
        replica,
        { hosts: [...hosts], attempt, port: firstPorts.get(replica) ?? 0, ports: sizes.get(replica) ?? 0 },
      ];
    }),
  );
}

/**
 * Any change of duty raises the slice's epoch, so that all its Commands run again. Their inputs alone would not do:
 * after a change that was half applied and then undone, some would look done when they are not.
 */
function entriesOf(
  slices: readonly SlicePlan[],
  placements: Readonly<Record<string, Placement>>,
  lineUp: Ledger["lineUp"],
  finished: Ledger["finished"],
  roles: readonly Role[],
  input: Input,
): Record<string, SliceEntry> {
  const { desired, ledger, facts } = input;
  const launches = memo(
    desired,
    "launches",
    () => new Map(roles.map((role) => [role.id, launchDigest(role, desired)])),
  );
  const setUp = new Set(facts.setUp);
  const shares = Object.entries(placements).flatMap(([replica, placement]) =>
    [...bySlice(placement.hosts).keys()].map((slice) => {
      return {
        slice,
        replica,
        placement: { ...placement, finished: replica in finished, isNext: replica in lineUp || undefined },
      };
    }),
  );
  const duties = groupBy(shares, ({ slice }) => slice);
  return Object.fromEntries(
    slices.map(({ name, slice, zone, node, request, action, hiddenIn, unsaved }) => {
      const before = ledger.slices[name];
      const occupied = (node ?? request)?.zone;
      const placed = duties.get(name) ?? [];
      const dutyOf = (): string => {
        const jobs = placed.map(({ replica, placement }) => [
          replica,
          { ...placement, launch: launches.get(roleIdOf(replica)) },
        ]);
        // The key salts it: this is stored in plain text, and a pool's env may hold secrets.
        return digest([desired.privateKey, jobs.length > 0 && slice && givenBy(slice.pool), Object.fromEntries(jobs)]);
      };
      const duty = memo(desired, `duty of ${name}`, dutyOf, JSON.stringify(placed));
      const again = before?.duty !== duty || setUp.has(name);
      const entry: SliceEntry = {
        zone,
        duty,
        epoch: (before?.epoch ?? input.applied.inits.get(slice?.hosts[0] ?? "")?.epoch ?? 0) + (again ? 1 : 0),
        asked: action === "request" ? (before?.asked ?? 0) + 1 : before?.asked,
        replacing: node && condemningChanges(node, name, input).length > 0 ? node.id : undefined,
        leaving: occupied === zone ? undefined : occupied,
        unsaved,
      };
      // Nothing new is known of where it is.
      if (hiddenIn && before)
        Object.assign(entry, { zone: before.zone, replacing: before.replacing, leaving: before.leaving });
      return [name, entry];
    }),
  );
}

/** The ledger is saved before anything is deleted. Without these, a run that stopped there would lose sight of it. */
function formerZonesOf(slices: readonly SlicePlan[], { cloud, ledger }: PlanInput): string[] {
  const meant = new Set(slices.map(({ zone }) => zone));
  const ours = [...cloud.nodes, ...cloud.requests].filter(({ labels }) => labels[ownerLabel] === ledger.owner);
  const left = ours.map(({ zone }) => zone).filter((zone) => !meant.has(zone));
  const hiding = slices.flatMap(({ name, hiddenIn }) =>
    hiddenIn && ledger.slices[name]?.zone !== hiddenIn ? hiddenIn : [],
  );
  return [...new Set([...left, ...hiding, ...ledger.formerZones.filter((zone) => unreadZone(cloud, zone))])].sort();
}

/** A stop is pending until its node is dead or gone, or its hosts have run a later `init`. */
function pendingStopsOf(
  placements: Readonly<Record<string, Placement>>,
  entries: Readonly<Record<string, SliceEntry>>,
  findings: Findings,
  { ledger, applied, facts }: Input,
): PendingStop[] {
  const leaving = (replica: string, all: readonly string[]): PendingStop[] =>
    [...bySlice(all)].map(([slice, hosts]) => {
      return { replica, node: findings.get(slice)?.node?.id ?? "", hosts, epoch: entries[slice]?.epoch ?? 0 };
    });
  const moved = Object.entries({ ...ledger.lineUp, ...ledger.placements }).flatMap(([replica, { hosts }]) => {
    const kept = new Set(placements[replica]?.hosts);
    const left = hosts.filter((host) => !kept.has(host));
    return leaving(replica, left);
  });
  // Our own nodes that the ledger does not know, as after the state was lost, could be running anything.
  const strangers = [...findings.values()]
    .filter(
      ({ name, node, hiddenIn }) =>
        (hiddenIn || node?.labels[ownerLabel] === ledger.owner) && !(name in ledger.slices) && name in entries,
    )
    .flatMap(({ slice }) => leaving("*", slice?.hosts ?? []));
  const strays = facts.strays.flatMap(({ replica, hosts }) => leaving(replica, hosts));
  const all = [...ledger.pendingStops, ...moved, ...strangers, ...strays];
  return [...new Map(all.map((each) => [`${each.replica} ${each.node} ${each.hosts}`, each])).values()].filter(
    ({ node, hosts, epoch }) => {
      const finding = findings.get(sliceOf(hosts));
      const stands = finding?.holds && (finding.hiddenIn || node === "" || finding.node?.id === node);
      return stands && hosts.some((host) => (applied.inits.get(host)?.epoch ?? -1) < epoch);
    },
  );
}
