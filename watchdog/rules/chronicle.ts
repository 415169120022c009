// Turns this pass's findings into the events that people and the report read.
import { groupBy, sum } from "../../fleet/collections.ts";
import type { FleetEvent, Phase } from "../../fleet/events.ts";
import type { SlicePlan } from "../../fleet/plan/types.ts";
import type { GangView, Views } from "../assess.ts";
import type { Pass } from "./pass.ts";

const openers = ["preempted", "vanished", "crashed", "hung", "gave-up"];
/** The keys of incidents whose end is logged. */
const fleetWide = /^(hold$|blind$|repair$|zone\/)/;

/** An incident is announced when it opens. A change of its kind is only logged. */
export function noteIncidents(pass: Pass): void {
  const before = pass.history.incidents;
  const subjectOf = ({ slice, replica }: Pick<FleetEvent, "slice" | "replica">): string => `${slice} ${replica}`;
  const lines = groupBy(
    pass.events.filter(({ kind }) => openers.includes(kind)),
    subjectOf,
  );
  pass.history.incidents = {};
  for (const { key, kind, slice, replica, reason, next, since, provisional } of pass.troubles.values()) {
    if (provisional) continue;
    pass.history.incidents[key] = { kind, since };
    if (before[key]?.kind === kind) continue;
    // If a rule has just said as much, its line serves.
    const said = lines.get(subjectOf({ slice, replica }))?.shift();
    if (said) said.incident = !before[key];
    else pass.say({ kind, slice, replica, message: `${reason.replace(/\.$/, "")}; ${next}`, incident: !before[key] });
  }
  for (const key of Object.keys(before).filter((each) => fleetWide.test(each) && !pass.troubles.has(each)))
    pass.say({
      kind: "resolved",
      message: `no longer a problem: ${[before[key]?.kind, ...key.split("/").slice(1)].join(" ")}`,
    });
}

export function notePhases(pass: Pass, slices: readonly SlicePlan[], views: Views): Map<string, Phase> {
  const onSlice = groupBy(views.values(), ({ gang }) => gang.slice.name);
  const phases = new Map<string, Phase>();
  for (const plan of slices) {
    const { name, slice, node, zone } = plan;
    const past = pass.slice(name);
    if (plan.hiddenIn) {
      phases.set(name, past.phase?.phase ?? "waiting");
      continue;
    }
    const gangs = (onSlice.get(name) ?? []).filter(({ gang }) => !gang.role.serves);
    const { chips = past.phase?.chips ?? 0, hosts } = slice?.pool.acceleratorType ?? {};
    const atWork = gangs.filter(({ state }) => state === "running" || state === "draining");
    const now = {
      phase: phaseOf(pass, plan, gangs),
      zone,
      // Google charges while a node is READY.
      chips: node?.state === "READY" && plan.condition !== "foreign" ? chips : 0,
      usefulChips: (sum(atWork.map(({ gang }) => gang.hosts.length)) * chips) / (hosts ?? 1),
    };
    phases.set(name, now.phase);
    // Hosts that are still being dialled have not changed, as far as anyone knows.
    const dialling =
      node?.state === "READY" && slice?.hosts.some((host) => pass.seen.sights.get(host)?.node !== node.id);
    const was = past.phase;
    const same = now.phase === was?.phase && zone === was.zone && now.usefulChips === was.usefulChips;
    if ((same || dialling) && now.chips === (was?.chips ?? now.chips)) continue;
    past.phase = now;
    pass.say({ kind: "phase", slice: name, message: `${name} is ${now.phase}`, hosts, ...now });
  }
  for (const [name, { phase }] of Object.entries(pass.history.slices).filter(([known]) => !phases.has(known))) {
    const gone = { phase: "released", zone: phase?.zone, chips: 0, usefulChips: 0 } as const;
    if (phase) pass.say({ kind: "phase", slice: name, message: `${name} is released`, ...gone });
    delete pass.history.slices[name];
  }
  return phases;
}

function phaseOf(pass: Pass, { name, condition, action }: SlicePlan, gangs: readonly GangView[]): Phase {
  if (action === "release") return "idle";
  const short = pass.troubles.get(`slice/${name}`)?.kind === "shortage";
  if (condition === "queued" || condition === "foreign" || (condition === "missing" && (short || action === "wait")))
    return "waiting";
  if (condition !== "ready" || pass.troubles.has(`slice/${name}`)) return "repairing";
  const isOver = ({ gang, state }: GangView): boolean =>
    state === "finished" || state === "waiting" || pass.history.replicas[gang.replica]?.outage?.step === "give-up";
  const active = gangs.filter((view) => !isOver(view));
  if (active.length === 0) return "idle";
  return active.every(({ state }) => state === "running" || state === "draining") ? "working" : "repairing";
}
