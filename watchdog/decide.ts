import { type History, historyOf } from "../fleet/history.ts";
import { learn } from "../fleet/learn.ts";
import { findSlices, upNodes } from "../fleet/plan/findings.ts";
import { noRepairFacts } from "../fleet/repair.ts";
import { maskFields, secretsOf } from "../fleet/secrets.ts";
import { announce } from "./announce.ts";
import type { Situation } from "./rules/draft.ts";
import { reduceJobs } from "./rules/jobs/reducer.ts";
import { reduceRepairs } from "./rules/repairs/reducer.ts";
import { deadNodes, reduceSlices } from "./rules/slices/reducer.ts";
import type { Decision, Observation } from "./types.ts";

/** What to restart, what to delete and whether to run Pulumi. Pure: it changes none of its arguments. */
export function decide(observation: Observation, history: History, now: number): Decision {
  const decision = judge(situationOf(observation, historyOf(observation.ledger.id, history), now));
  // Every command, the event log and `notify` take their words from these.
  const secrets = secretsOf(observation.ledger.desired);
  return {
    ...decision,
    events: decision.events.map((event) => maskFields(event, ["message", "log"], secrets)),
    troubles: decision.troubles.map((trouble) => maskFields(trouble, ["reason", "next"], secrets)),
  };
}

function judge(seen: Situation): Decision {
  if (!seen.cloud) {
    const { announced, ...told } = announce(seen, []);
    return { ...told, history: { ...seen.before, announced }, gangs: seen.gangs };
  }
  const slices = reduceSlices(seen);
  const jobs = reduceJobs(seen, slices);
  const repairs = reduceRepairs(seen, seen.cloud, slices, jobs);
  const { plan, facts } = repairs;
  const { announced, ...told } = announce(seen, [slices, jobs, repairs], { plan, jobs: jobs.history });
  return {
    ...told,
    actions: [...slices.actions, ...jobs.actions, ...repairs.actions, ...told.actions],
    history: { fleet: seen.ledger.id, slices: slices.history, jobs: jobs.history, repairs: repairs.history, announced },
    gangs: seen.gangs,
    plan,
    facts,
  };
}

function situationOf(seen: Observation, before: History, now: number): Situation {
  const { ledger, applied, cloud, statuses } = seen;
  const { desired } = ledger;
  const repair = { ...noRepairFacts, dead: deadNodes(before.slices) };
  const findings = cloud ? findSlices({ desired, cloud, ledger, applied, shortages: {}, now, repair }) : [];
  const nodes = upNodes(findings, ledger.owner, cloud);
  const going = new Map(findings.flatMap(({ name, node }) => (node?.phase === "deleting" ? [[name, node]] : [])));
  const { facts: learnt, gangs } = learn({ ledger, desired, nodes, going, statuses });
  return { ...seen, now, settings: desired.config.watchdog, before, findings, nodes, gangs, learnt };
}
