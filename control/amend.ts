// A command's change to the plan's work, with no run of Pulumi: a launch, a stop, or a restart of what has ended.
import type { Cloud } from "../fleet/cloud.ts";
import { UserError } from "../fleet/errors.ts";
import { noFacts } from "../fleet/facts.ts";
import { type History, historyOf } from "../fleet/history.ts";
import type { Statuses } from "../fleet/host-status.ts";
import { learn, withHistory } from "../fleet/learn.ts";
import type { Ledger } from "../fleet/ledger.ts";
import { findSlices, upNodes } from "../fleet/plan/findings.ts";
import { planFleet } from "../fleet/plan/plan.ts";
import type { Plan } from "../fleet/plan/types.ts";
import { readRecords } from "./records.ts";
import { type Session, targetsOf } from "./session.ts";
import { updatePlan } from "./stored-plan.ts";
import { survey } from "./survey.ts";

export interface Amendment {
  /** It may be called again, with a later plan. */
  readonly change: (plan: Ledger) => Ledger;
  /** Hosts whose latest news the change depends on. To ask every host of a large fleet would take seconds. */
  readonly asks?: readonly string[];
  readonly isPreview?: boolean;
}

type Means = Pick<Session, "clock" | "slices" | "hosts" | "store" | "journal" | "ledger" | "state">;

const marginMs = 1000;

/** Stores the change together with the seats that follow from it, so that its hosts can be told at once. */
export async function amendPlan(session: Means, { change, asks = [], isPreview }: Amendment): Promise<Plan> {
  const saved = session.journal.loadHistory();
  saved.catch(() => {});
  const amend = async (latest: Ledger): Promise<Plan> => {
    if (latest.isGoing) throw new UserError("The fleet is being taken down.");
    const cloud = await survey(session.slices, latest.desired.config, latest);
    const targets = targetsOf(latest, cloud).filter(({ host }) => asks.includes(host));
    const [statuses, records] = await Promise.all([
      session.hosts.ask(targets, marginMs),
      readRecords(session, latest, cloud),
    ]);
    const seen = { cloud, statuses, records, history: historyOf(latest.id, await saved) };
    return planWork(change(statuses.size > 0 ? planWork(latest, seen, session).ledger : latest), seen, session);
  };
  if (isPreview) return amend(session.ledger);
  let plan: Plan | undefined;
  const ledger = await updatePlan(session, session.ledger, async (latest) => {
    plan = await amend(latest);
    return plan.ledger;
  });
  return { ...(plan as Plan), ledger };
}

interface Seen {
  readonly cloud: Cloud;
  readonly statuses: Statuses;
  readonly records: Ledger["runs"];
  readonly history: History;
}

/** It knows too little of the hosts to let a slice go, and so takes every slice to hold unsaved results. */
function planWork(ledger: Ledger, { history, ...seen }: Seen, { state: applied, clock }: Means): Plan {
  const { desired } = ledger;
  const input = { ...seen, desired, ledger, applied, shortages: history.repairs.shortages, now: clock.now() };
  const findings = findSlices({ ...input, repair: noFacts });
  const nodes = upNodes(findings, ledger.owner, seen.cloud);
  const { facts } = learn({ ledger, desired, nodes, statuses: seen.statuses });
  const names = findings.map(({ name }) => name);
  const unfit = names.filter((name) => `slice/${name}` in history.announced.incidents);
  const repair = { ...noFacts, ...withHistory(facts, history.jobs, ledger), unsaved: names, unfit };
  return planFleet({ ...input, repair, isUnderWay: true }, findings);
}
