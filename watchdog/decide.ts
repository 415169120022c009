import { noFacts } from "../fleet/facts.ts";
import { type History, historyOf } from "../fleet/history.ts";
import { learn } from "../fleet/learn.ts";
import { memo } from "../fleet/memo.ts";
import { findSlices, upNodes } from "../fleet/plan/findings.ts";
import { showText } from "../fleet/points.ts";
import { announce } from "./announce.ts";
import { replicasOf } from "./replicas.ts";
import type { Situation } from "./rules/draft.ts";
import { reduceJobs } from "./rules/jobs/reducer.ts";
import { reduceRepairs } from "./rules/repairs/reducer.ts";
import { deadNodes, reduceSlices } from "./rules/slices/reducer.ts";
import { reduceStarts } from "./rules/starts.ts";
import type { Decision, Observation } from "./types.ts";

/** What to plan, start and delete, and whether to run Pulumi. Pure: it changes none of its arguments. */
export function decide(observation: Observation, history: History, now: number): Decision {
  const seen = situationOf(observation, historyOf(observation.ledger.id, history), now);
  const decision = judge(seen);
  // Every command, the event log and `notify` take their words from these.
  const { desired } = observation.ledger;
  const show = (text: string): string => showText(text, desired);
  return {
    ...decision,
    // Few of a watchdog's rounds are shown.
    get replicas() {
      return memo(decision, "replicas", () => replicasOf(seen, decision));
    },
    events: decision.events.map((event) => withTexts(event, ["message", "log"], show)),
    troubles: decision.troubles.map((trouble) => withTexts(trouble, ["reason", "next"], show)),
  };
}

/** A copy in which those fields, where they hold text, are changed. */
function withTexts<T extends object>(value: T, fields: readonly (keyof T)[], change: (text: string) => string): T {
  const changed = fields.flatMap((key) => (typeof value[key] === "string" ? [[key, change(value[key])]] : []));
  return { ...value, ...Object.fromEntries(changed) };
}

function judge(seen: Situation): Omit<Decision, "replicas"> {
  if (!seen.cloud) {
    const { announced, ...told } = announce(seen, []);
    return { ...told, history: { ...seen.before, announced }, gangs: seen.gangs };
  }
  const slices = reduceSlices(seen);
  const jobs = reduceJobs(seen, slices);
  const repairs = reduceRepairs(seen, seen.cloud, slices, jobs);
  const { plan, facts } = repairs;
  const starts = reduceStarts(seen, plan, jobs);
  const decided = [slices, jobs, repairs, starts];
  const { announced, ...told } = announce(seen, decided, { plan, jobs: jobs.history });
  const parts = { slices: slices.history, jobs: jobs.history, repairs: repairs.history, starts: starts.history };
  return {
    ...told,
    actions: [...decided, told].flatMap(({ actions }) => actions),
    history: { fleet: seen.ledger.id, ...parts, announced },
    gangs: seen.gangs,
    plan,
    facts,
  };
}

function situationOf(seen: Observation, before: History, now: number): Situation {
  const { ledger: stored, applied, cloud, statuses, running } = seen;
  // What is being written may already have taken a point out of a seat's queue, so that seat must not take it.
  const writing = running.find((action) => action.kind === "write-plan")?.ledger;
  const ledger = writing && writing.stamp === stored.stamp ? writing : stored;
  const { desired } = ledger;
  const repair = { ...noFacts, dead: deadNodes(before.slices) };
  const findings = cloud ? findSlices({ desired, cloud, ledger, applied, shortages: {}, now, repair }) : [];
  const nodes = upNodes(findings, ledger.owner, cloud);
  const going = new Map(findings.flatMap(({ name, node }) => (node?.phase === "deleting" ? [[name, node]] : [])));
  const { facts: learnt, gangs } = learn({ ledger, desired, nodes, going, statuses });
  return { ...seen, ledger, stored, now, settings: desired.config.watchdog, before, findings, nodes, gangs, learnt };
}
