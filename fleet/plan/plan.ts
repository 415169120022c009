import { ownerLabel, unreadZone } from "../cloud.ts";
import { noFacts, withMoves } from "../facts.ts";
import { portsPerProcess } from "../frameworks.ts";
import { slicesWithOutputs } from "../gangs.ts";
import { reportOf } from "../host-status.ts";
import { withLaunches } from "../launches.ts";
import { bySlice, layoutOf, locate } from "../layout.ts";
import { isSamePlan, type Ledger, type Placement, type SliceEntry } from "../ledger.ts";
import { place } from "../placement.ts";
import { type Role, roleIdOf, rolesOf, servedReplica } from "../roles.ts";
import { lastEndpointsOf } from "../specs.ts";
import { awaitedStages, blockedRoles, doneAmong, isPaused, stoppedAmong } from "../stages.ts";
import { chooseActions, isCondemned, needsCreate, offersOf } from "./actions.ts";
import { isRemoved } from "./costs.ts";
import { condemningChanges, findSlices } from "./findings.ts";
import { generationsOf } from "./generations.ts";
import { lineUpOf } from "./line-up.ts";
import { buildsOf, failedOf, lastAttempt, pastOf } from "./memory.ts";
import { refusalsOf, warningsOf } from "./objections.ts";
import { assignPorts } from "./ports.ts";
import { assignRuns, chooseRuns } from "./runs.ts";
import { pendingStopsOf } from "./stops.ts";
import type { Finding, PlanInputWithFacts as Input, Plan, PlanInput, SlicePlan } from "./types.ts";

type Findings = ReadonlyMap<string, Finding>;

/** Which slices should exist, and what each host should run. */
export function planFleet(given: PlanInput, found: readonly Finding[] = findSlices(given)): Plan {
  const facts = given.repair ?? given.learnt ?? noFacts;
  const [desired, ledger] = [
    withLaunches(given.desired, given.ledger.desired.launches),
    withMoves(given.ledger, facts),
  ];
  const input = { ...given, facts, desired, ledger };
  const roles = rolesOf(desired.config).filter((role) => role.enabled && !(input.repair && ledger.isGoing));
  const findings = new Map(found.map((finding) => [finding.name, finding]));

  const choice = chooseRuns(found, input);
  const { finished } = choice;
  const done = doneAmong(roles, { ...ledger, ...choice });
  const lastEndpoints = lastEndpointsOf(done, roles, ledger, (slice) => findings.get(slice)?.node);
  const stopped = stoppedAmong(roles, choice.stopped, done);
  const failed = failedOf(input, choice.chosen, stopped);
  const needsSeat = seatTest(roles, done, stopped, failed);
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
  const unseated = roles.filter(
    (role) => role.slices > 1 && !paused.has(role) && role.replicas.some((each) => needsSeat(each) && !seats.has(each)),
  );
  for (const name of awaitingPartners(unseated, found, input)) working.add(name);
  const { slices, excesses } = chooseActions(found, working, input);

  const sweeps = roles.filter((role) => !paused.has(role));
  const next = lineUpOf(sweeps, seats, needsSeat, findings, input);
  const assigned = placementsOf(new Map([...seats, ...next]), roles, findings, input);
  const among = (some: ReadonlyMap<string, unknown>): Record<string, Placement> =>
    Object.fromEntries(Object.entries(assigned).filter(([replica]) => some.has(replica)));
  const placements = among(seats);
  const { trial, former, held, dropped, releaseAt } = { ...ledger, ...input.rollout };
  const confirmed = {
    releaseAt: desired.config.limits.expires,
    releasesFailed: true,
    isRebuilt: undefined,
  };
  const draft = {
    ...ledger,
    ...{ desired, trial, former, dropped, held: held.filter((replica) => replica in placements) },
    ...(input.repair ? { releaseAt } : confirmed),
    slices: entriesOf(slices, slicesWithOutputs({ placements, desired }), input),
    formerZones: formerZonesOf(slices, input),
    placements,
    runs: assignRuns(choice, Object.keys(assigned), input),
    finished,
    failed,
    stopped: choice.stopped,
    lastEndpoints,
    past: pastOf(placements, input),
    restarted: Object.fromEntries(Object.entries(ledger.restarted).filter(([replica]) => replica in placements)),
    builds: buildsOf(ledger, [desired, former]),
  };
  const numbered = { ...draft, ...generationsOf(draft, among(next), given) };
  const planned = { ...numbered, pendingStops: pendingStopsOf(numbered, findings, given, facts) };
  return {
    slices,
    ledger: isSamePlan(planned, given.ledger) ? given.ledger : planned,
    refusals: [...refusalsOf(slices, input), ...excesses],
    warnings: [...warningsOf(slices, input)],
  };
}

/** A gang has no seats while one of its slices is being deleted or has lost its name. The others are not idle. */
function awaitingPartners(unseated: readonly Role[], found: readonly Finding[], input: Input): string[] {
  const isRenewed = (finding: Finding): boolean =>
    ["deleting", "broken"].includes(finding.node?.phase ?? "") ||
    finding.condition === "foreign" ||
    isCondemned(finding, input);
  return [...new Set(unseated.flatMap(({ pools }) => pools))].flatMap((pool) => {
    const slices = found.filter(({ slice }) => slice?.poolName === pool);
    return slices.some(isRenewed) ? slices.flatMap((finding) => (needsCreate(finding) ? [] : finding.name)) : [];
  });
}

/** A finished replica keeps its hosts for as long as a helper on them has others to serve. */
function seatTest(
  roles: readonly Role[],
  done: ReadonlySet<string>,
  stopped: ReadonlySet<string>,
  failed: Ledger["failed"],
): (replica: string) => boolean {
  const over = stopped.size > 0 ? new Set([...done, ...stopped]) : done;
  const helpers = roles.filter((role) => role.serves);
  const hosting = new Set(
    helpers.flatMap((h) => h.replicas.filter((r) => !over.has(r)).map((r) => servedReplica(h, r))),
  );
  const unseated = new Set(
    roles.flatMap((role) => (role.count === 0 || awaitedStages(role, roles, over).length > 0 ? role.id : [])),
  );
  return (replica) =>
    (done.has(replica) ? hosting.has(replica) : !stopped.has(replica)) &&
    !(replica in failed) &&
    !unseated.has(roleIdOf(replica));
}

function placementsOf(
  seats: ReadonlyMap<string, readonly string[]>,
  roles: readonly Role[],
  findings: Findings,
  input: Input,
): Record<string, Placement> {
  const { ledger, statuses = new Map() } = input;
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
  // A host remembers a job's last attempt, unless it has lost its disk or is new.
  const isBlank = (host: string): boolean => {
    const { node } = findings.get(locate(host).slice) ?? {};
    return node !== undefined && reportOf({ host, node }, statuses) === "bare";
  };
  return Object.fromEntries(
    [...seats].map(([replica, hosts]) => {
      const before = earlier[replica];
      const stays = `${before?.hosts}` === `${hosts}` && [...bySlice(hosts).keys()].every(goesOn);
      const last = !stays ? lastAttempt(replica, input) : hosts.some(isBlank) ? input.facts.attempts[replica] : 0;
      const attempt = Math.max(before?.attempt ?? 1, (last ?? 0) + 1);
      return [
        replica,
        { hosts: [...hosts], attempt, port: firstPorts.get(replica) ?? 0, ports: sizes.get(replica) ?? 0 },
      ];
    }),
  );
}

function runDeletesOf(plan: SlicePlan, input: Input): SliceEntry["runDeletes"] {
  const { ledger, repair, isUnderWay, isRunOverdue } = input;
  if (!repair) return isRemoved(plan) ? (isCondemned(plan, input) ? "too" : "alone") : undefined;
  const before = isUnderWay ? ledger.slices[plan.name]?.runDeletes : undefined;
  return before && (isRunOverdue || repair.condemned.includes(plan.name)) ? "too" : before;
}

/** A run must honour a delete that the plan shows, so one that no one has begun is left out until the run has planned. */
function awaitsEdit({ name, condition }: SlicePlan, { ledger, repair, isRunPlanning }: Input): boolean {
  const isBegun = ledger.slices[name]?.runDeletes || repair?.condemned.includes(name);
  return Boolean(isRunPlanning) && condition === "ready" && !isBegun;
}

function entriesOf(
  slices: readonly SlicePlan[],
  withOutputs: ReadonlySet<string>,
  input: Input,
): Record<string, SliceEntry> {
  const { ledger, applied, repair, isUnderWay } = input;
  const entries = slices.map((plan): [string, SliceEntry] => {
    const { name, zone, node, request, action, condition, holds, hiddenIn, unsaved } = plan;
    const before = ledger.slices[name];
    // Nothing new is known of where it is.
    if (hiddenIn && before) return [name, before];
    const occupied = (node ?? request)?.zone;
    const isGoing = !awaitsEdit(plan, input) && (isRemoved(plan) || isCondemned(plan, input));
    const ifStill = (id: string | undefined): string | undefined => (id === node?.id ? id : undefined);
    const isEmptied = repair && condition === "ready" && !repair.unsaved?.includes(name);
    const entry = {
      zone,
      node: condition === "ready" ? node?.id : holds && !needsCreate(plan) ? before?.node : undefined,
      deleting: isGoing ? node?.id : undefined,
      runDeletes: runDeletesOf(plan, input),
      toReplace: ifStill(before?.toReplace),
      mayHoldOutputs: withOutputs.has(name) ? node?.id : isEmptied ? undefined : ifStill(before?.mayHoldOutputs),
      discards: isGoing && input.discardsResults ? node?.id : ifStill(before?.discards),
      asked: before?.asked ?? (action === "request" ? 1 : undefined),
      replacing: node && condemningChanges(node, name, input).length > 0 ? node.id : undefined,
      leaving: occupied === zone ? undefined : occupied,
      unsaved,
    };
    return [name, entry];
  });
  // A create may still bring a node, and a run has to take what has gone out of the state.
  const lingering = Object.entries(ledger.slices).flatMap(([name, { zone, asked }]): [string, SliceEntry][] =>
    repair && (isUnderWay || applied.slices.has(name)) ? [[name, { zone, asked }]] : [],
  );
  return Object.fromEntries([...lingering, ...entries]);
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
