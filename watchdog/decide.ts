import type { Phase } from "../fleet/events.ts";
import { findSlices } from "../fleet/plan/findings.ts";
import { planFleet } from "../fleet/plan/plan.ts";
import type { PlanInput } from "../fleet/plan/types.ts";
import { noFacts } from "../fleet/repair.ts";
import { copyOf, type History, newHistory } from "./history.ts";
import { learn } from "./learn.ts";
import { noteIncidents, notePhases } from "./rules/chronicle.ts";
import { endGrant } from "./rules/expiry.ts";
import { asLastSeen, flagBlockedMoves, flagUnreadZones, upNodes } from "./rules/holdups.ts";
import { forgetChangedRoles, tendJobs } from "./rules/jobs.ts";
import { flagLosses, noteNodes, removeLost } from "./rules/losses.ts";
import { Pass } from "./rules/pass.ts";
import { notePulses } from "./rules/pulse.ts";
import { deadNodes, factsOf, flagLongLock, scheduleRepair, takeRepairOutcomes } from "./rules/repairs.ts";
import { tendSickness } from "./rules/sickness.ts";
import { tendSpotLosses } from "./rules/spot.ts";
import type { Decision, Observation } from "./types.ts";

/** What to restart, what to delete and whether to run Pulumi. Pure: it changes none of its arguments. */
export function decide(observation: Observation, history: History, now: number): Decision {
  const { ledger, applied, cloud, sights, blind } = observation;
  const pass = new Pass(observation, history.fleet === ledger.id ? copyOf(history) : newHistory(ledger.id), now);
  const { order } = ledger;

  // One failed call is no incident.
  if (blind && (!cloud || now - blind.since >= 2 * pass.settings.poll))
    pass.flag({
      key: "blind",
      kind: "blind",
      reason: blind.message,
      next: "nothing is deleted until it can be read",
      since: blind.since,
    });
  if (!cloud) {
    const open = pass.history.incidents;
    noteIncidents(pass);
    pass.history.incidents = { ...open, ...pass.history.incidents };
    return conclude(pass, { gangs: new Map(), phases: new Map<string, Phase>() });
  }

  const inputWith = (repair: PlanInput["repair"]): PlanInput => ({
    order,
    cloud,
    ledger,
    applied,
    shortages: pass.history.shortages,
    now,
    repair,
  });
  const findings = findSlices(inputWith({ ...noFacts, dead: deadNodes(pass), unfit: [] }));
  const nodes = upNodes(pass, findings);
  const { facts: learnt, gangs } = learn({ ledger, order, nodes, sights });

  forgetChangedRoles(pass);
  noteNodes(pass, findings, gangs);
  notePulses(pass, findings);
  takeRepairOutcomes(pass, findings);
  const ending = endGrant(pass, findings);
  const stays = ({ name }: { name: string }): boolean => !ending.has(name);
  tendJobs(
    pass,
    new Map([...gangs].filter(([, { gang, state }]) => stays(gang.slice) || state === "finished")),
    learnt,
  );
  const exempt = new Set([...ending, ...findings.flatMap(({ name, hiddenIn }) => (hiddenIn ? name : []))]);
  const lost = tendSpotLosses(pass, findings.filter(stays), gangs);
  const sick = tendSickness(pass, asLastSeen(findings, nodes), gangs, exempt);
  const facts = factsOf(pass, findings, gangs, learnt, [...lost, ...sick, ...exempt]);
  const plan = planFleet(inputWith(facts), findings);
  removeLost(pass, plan.slices.filter(stays));
  flagLosses(pass, plan.slices.filter(stays));
  flagUnreadZones(pass, findings);
  flagBlockedMoves(pass, plan, gangs);
  scheduleRepair(pass, plan, facts, gangs);
  flagLongLock(pass);

  const phases = notePhases(pass, plan.slices, gangs);
  noteIncidents(pass);
  return conclude(pass, { plan, gangs, phases });
}

function conclude(pass: Pass, view: Pick<Decision, "plan" | "gangs" | "phases">): Decision {
  const { actions, history, events, wakeAt, expecting } = pass;
  return { ...view, actions, history, events, wakeAt, expecting, troubles: [...pass.troubles.values()] };
}
