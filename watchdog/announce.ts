// Turns what the reducers have decided into what people read: troubles, incidents and each slice's phase.

import { groupBy } from "../fleet/collections.ts";
import type { FleetEvent, Phase } from "../fleet/events.ts";
import type { GangView } from "../fleet/gang-state.ts";
import type { History } from "../fleet/history.ts";
import { hostStatus } from "../fleet/host-status.ts";
import type { Plan, SlicePlan } from "../fleet/plan/types.ts";
import { unreadNotices } from "../fleet/plan/unread.ts";
import { namesOf } from "../fleet/text.ts";
import { alert } from "./alerts.ts";
import { type Decided, Draft, type Situation } from "./rules/draft.ts";
import { flagIdleFleet, flagIdleGangs } from "./rules/idle.ts";
import { flagUnheardHosts } from "./rules/unheard.ts";
import { troubleKinds } from "./trouble-kinds.ts";
import type { Decision, Trouble } from "./types.ts";

type Announcing = Draft<History["announced"]>;
interface Fleet {
  readonly plan: Plan;
  readonly jobs: History["jobs"];
}

/** Events that may stand for the opening of an incident. */
const openers = ["preempted", "vanished", "crashed", "hung", "gave-up"];
/** The keys of incidents whose end is logged. */
const fleetWide = /^(hold$|lease$|blind$|repair$|zone\/)/;

/** Without `fleet`, the cloud has never been read. */
export function announce(
  seen: Situation,
  decided: readonly Decided<unknown>[],
  fleet?: Fleet,
): Pick<Decision, "actions" | "events" | "troubles" | "phases" | "wakeAt" | "expecting"> & Pick<History, "announced"> {
  const draft = new Draft(seen, seen.before.announced);
  const open = seen.before.announced.incidents;
  draft.events.push(...decided.flatMap(({ events }) => events.map((event) => ({ ...event }))));
  draft.troubles.push(...decided.flatMap(({ troubles }) => troubles));
  flagOwnTroubles(draft);
  if (fleet) {
    flagUnheardHosts(draft);
    flagIdleGangs(draft, fleet.jobs);
    flagIdleFleet(draft, fleet.plan);
    flagPlan(draft, fleet.plan);
  }
  // The first that is reported under a key stands.
  const troubles = new Map<string, Trouble>();
  for (const trouble of draft.troubles) {
    const since = open[trouble.key]?.since ?? trouble.since ?? seen.now;
    const { notifyAfterMs } = troubleKinds[trouble.kind];
    const provisional = trouble.provisional || (notifyAfterMs !== undefined && !draft.isDue(since + notifyAfterMs));
    if (!troubles.has(trouble.key)) troubles.set(trouble.key, { ...trouble, since, provisional });
  }
  const phases = fleet ? notePhases(draft, fleet, troubles) : new Map<string, Phase>();
  noteIncidents(draft, troubles);
  if (!fleet) draft.history.incidents = { ...open, ...draft.history.incidents };
  alert(draft, troubles.values());

  const wakeAt = Math.min(draft.wakeAt, ...decided.map((each) => each.wakeAt));
  return {
    events: draft.events.map((event) => ({ version: 1, at: seen.now, ...event })),
    actions: draft.actions,
    troubles: [...troubles.values()],
    phases,
    wakeAt: Number.isFinite(wakeAt) ? wakeAt : undefined,
    expecting: decided.some(({ expecting }) => expecting),
    announced: draft.history,
  };
}

/** What keeps the watchdog itself from working. One failed call is no incident. */
function flagOwnTroubles(draft: Announcing): void {
  const { readFailure, leaseFailure, cloud, findings, settings } = draft.seen;
  const hasLasted = (since: number): boolean => draft.isDue(since + 2 * settings.poll);
  if (readFailure && (!cloud || hasLasted(readFailure.since))) {
    const { message: reason, since } = readFailure;
    draft.troubles.unshift({
      key: "blind",
      kind: "blind",
      reason,
      next: "nothing is deleted until it can be read",
      since,
    });
  }
  if (leaseFailure) {
    const [reason, next] = [
      `the lease cannot be renewed: ${leaseFailure}`,
      "until it is, no job moves and no slice is replaced",
    ];
    draft.troubles.push({ key: "lease", kind: "lease", reason, next });
  }
  for (const { zone, since, text: reason } of cloud ? unreadNotices(findings, cloud) : []) {
    const provisional = since !== undefined && !hasLasted(since);
    const next = "nothing there is created, deleted or moved until it can be read; other zones go on";
    draft.troubles.push({ key: `zone/${zone}`, kind: "unreadable", reason, next, since, provisional });
  }
}

function flagPlan({ seen, troubles }: Announcing, { slices, warnings }: Plan): void {
  for (const reason of warnings.filter((text) => !troubles.some((each) => each.reason === text)))
    troubles.push({ key: reason, kind: "warning", reason, next: "it is left alone" });
  if (!seen.ledger.isGoing) return;
  const left = namesOf(slices.filter(({ node, request }) => node ?? request)) || "nothing";
  const next = "a watchdog releases its slices; tpu-fleet down --confirm finishes the job";
  troubles.push({ key: "going", kind: "going", reason: `the fleet is being taken down, with ${left} left`, next });
}

/** An incident is announced when it opens. A change of its kind is only logged. */
function noteIncidents({ seen, history, events }: Announcing, troubles: ReadonlyMap<string, Trouble>): void {
  const before = history.incidents;
  const subjectOf = ({ slice, replica }: Pick<FleetEvent, "slice" | "replica">): string => `${slice} ${replica}`;
  const lines = groupBy(
    events.filter(({ kind }) => openers.includes(kind)),
    subjectOf,
  );
  history.incidents = {};
  for (const { key, kind, slice, replica, reason, next, since, provisional } of troubles.values()) {
    if (provisional) continue;
    history.incidents[key] = before[key]?.kind === kind ? before[key] : { kind, since, openedAt: seen.now };
    if (before[key]?.kind === kind) continue;
    // If a rule has just said as much, its line serves.
    const said = lines.get(subjectOf({ slice, replica }))?.shift();
    if (said) said.incident = !before[key];
    else
      events.push({ kind, slice, replica, message: `${reason.replace(/\.$/, "")}; ${next}`, incident: !before[key] });
  }
  for (const key of Object.keys(before).filter((each) => fleetWide.test(each) && !troubles.has(each))) {
    const what = [before[key]?.kind, ...key.split("/").slice(1)].join(" ");
    events.push({ kind: "resolved", message: `no longer a problem: ${what}` });
  }
}

function notePhases(
  { seen, history, events }: Announcing,
  { plan, jobs }: Fleet,
  troubles: ReadonlyMap<string, Trouble>,
): Map<string, Phase> {
  const seats = [...seen.gangs.values()].flatMap((view) =>
    view.gang.role.serves ? [] : view.gang.members.map(({ slice }) => ({ view, slice: slice.name })),
  );
  const seatsOn = groupBy(seats, ({ slice }) => slice);
  const phases = new Map<string, Phase>();
  for (const each of plan.slices) {
    const { name, slice, node, zone } = each;
    const was = history.phases[name];
    phases.set(name, was?.phase ?? "waiting");
    if (each.hiddenIn) continue;
    const byHost = (seatsOn.get(name) ?? []).map(({ view }) => view);
    const { chips = was?.chips ?? 0, hosts } = slice?.pool.acceleratorType ?? {};
    const now = {
      phase: phaseOfSlice(each, byHost, jobs, troubles.get(`slice/${name}`)),
      zone,
      // Google charges while a node is up.
      chips: node?.phase === "up" && each.condition !== "foreign" ? chips : 0,
      usefulChips: (byHost.filter(isWorking).length * chips) / (hosts ?? 1),
    };
    phases.set(name, now.phase);
    // Hosts that are still being dialled have not changed, as far as anyone knows.
    const isDialling = node?.phase === "up" && slice?.hosts.some((host) => !hostStatus({ host, node }, seen.statuses));
    const isSame = now.phase === was?.phase && zone === was.zone && now.usefulChips === was.usefulChips;
    if ((isSame || isDialling) && now.chips === (was?.chips ?? now.chips)) continue;
    history.phases[name] = now;
    events.push({ kind: "phase", slice: name, message: `${name} is ${now.phase}`, hosts, ...now });
  }
  for (const [name, { zone }] of Object.entries(history.phases).filter(([known]) => !phases.has(known))) {
    const gone = { phase: "released", zone, chips: 0, usefulChips: 0 } as const;
    events.push({ kind: "phase", slice: name, message: `${name} is released`, ...gone });
    delete history.phases[name];
  }
  return phases;
}

const isWorking = ({ state }: GangView): boolean => state === "running" || state === "draining";

function phaseOfSlice(
  { condition, action }: SlicePlan,
  gangs: readonly GangView[],
  jobs: History["jobs"],
  trouble: Trouble | undefined,
): Phase {
  if (action === "release") return "idle";
  const isHeldBack = condition === "missing" && (trouble?.kind === "shortage" || action === "wait");
  if (condition === "queued" || condition === "foreign" || isHeldBack) return "waiting";
  if (condition !== "ready" || trouble) return "repairing";
  const isOver = ({ gang, state }: GangView): boolean =>
    state === "finished" || state === "waiting" || jobs[gang.replica]?.outage?.step === "give-up";
  const active = gangs.filter((view) => !isOver(view));
  if (active.length === 0) return "idle";
  return active.every(isWorking) ? "working" : "repairing";
}
