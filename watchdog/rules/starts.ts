// Takes the next step for every gang, and has hosts set up for what the plan gives them.

import { backoffMs } from "../../fleet/backoff.ts";
import { assessGangs, type Views } from "../../fleet/gang-state.ts";
import type { History } from "../../fleet/history.ts";
import { isBeingSetUp, reportOf, type Target, targetsOn } from "../../fleet/host-status.ts";
import { locate, sliceOf } from "../../fleet/layout.ts";
import { mayBeUsed, needsPreparing, nextStep, type Outlook, setupOf } from "../../fleet/next-step.ts";
import { awaitedByHeld, isStuck, whyUnready } from "../../fleet/plan/rollout.ts";
import type { Plan } from "../../fleet/plan/types.ts";
import { roleIdOf } from "../../fleet/roles.ts";
import { foldNames } from "../../fleet/text.ts";
import type { Action } from "../types.ts";
import { type Decided, Draft, type Situation } from "./draft.ts";
import type { JobsDecided } from "./jobs/reducer.ts";

type StartsDraft = Draft<History["starts"]>;

/** A host reports what it has been told at once. This only keeps a report that is on its way from causing a repeat. */
const reportMs = 1000;

/** What an action is about, and which of that subject's steps it is. */
function nameOf(action: Action): { subject: string; key: string } | undefined {
  switch (action.kind) {
    case "prepare": {
      const { host, node, generation } = action.setup;
      return { subject: host, key: `${node} ${generation}` };
    }
    case "pin":
      return { subject: action.role.id, key: action.job.hash };
    case "retire":
      return { subject: action.replica, key: `retire ${action.generations}` };
    case "start":
    case "stop":
      return { subject: action.replica, key: `${action.kind} ${action.attempt} ${action.targets[0]?.node.id}` };
    default:
      return undefined;
  }
}

export function reduceStarts(seen: Situation, plan: Plan, jobs: JobsDecided): Decided<History["starts"]> {
  const draft = new Draft(seen, seen.before.starts);
  const { ledger } = plan;
  const { nodes, statuses, stored, findings, now } = seen;
  for (const { action, error } of seen.outcomes) {
    const { subject, key } = nameOf(action) ?? {};
    if (!subject || !key) continue;
    const failures = draft.history[subject]?.key === key ? draft.history[subject].count : 0;
    draft.history[subject] = { key, count: failures + Number(Boolean(error)), at: now, error };
  }

  const views =
    ledger === seen.ledger && Object.keys(seen.learnt.moved).length === 0
      ? seen.gangs
      : assessGangs(ledger, nodes, statuses);
  const outlook: Outlook = {
    ledger,
    stored,
    nodes,
    statuses,
    viewOf: (replica) => views.get(replica),
    isStored: (host) => {
      const { slice } = locate(host);
      return (
        (ledger.generations[host] ?? 0) <= stored.generation &&
        ledger.slices[slice]?.node === stored.slices[slice]?.node
      );
    },
    nodeLeft: ({ hosts }) => findings.find(({ name }) => name === sliceOf(hosts))?.node ?? "out of sight",
  };
  const generationsOf = (targets: readonly Target[]): number[] =>
    targets.map(({ host }) => ledger.generations[host] ?? 0);
  const busy = new Set([...seen.running, ...jobs.actions].map((action) => nameOf(action)?.subject));
  const wanted = new Set<string | undefined>(busy);
  /** Returns why its last try failed. */
  const take = (action: Action): string | undefined => {
    const { subject = "", key } = nameOf(action) ?? {};
    const last = draft.history[subject]?.key === key ? draft.history[subject] : undefined;
    const waitMs = last?.count ? backoffMs(Math.max(reportMs, seen.settings.backoff), last.count, subject) : reportMs;
    if (!busy.has(subject) && (!last || draft.isDue(last.at + waitMs))) draft.actions.push(action);
    busy.add(subject);
    wanted.add(subject);
    draft.expecting ||= !last?.count;
    return last?.error;
  };

  const needed = new Set<string>();
  for (const [replica, view] of views) {
    const step = nextStep(view, outlook, jobs.restarts.get(replica));
    if (step.kind === "prepare") for (const { host } of step.targets) needed.add(host);
    if (step.kind === "stop") take({ ...step, kind: "stop", outage: "", why: "it is to start again" });
    // A host that does not answer is a trouble of its own, and its next report brings a new round.
    if (step.kind === "retire" && step.targets.every((target) => reportOf(target, statuses)))
      take({ kind: "retire", replica, targets: step.targets, generations: generationsOf(step.targets) });
    const error = step.kind === "start" && take({ ...step, kind: "start", generations: generationsOf(step.targets) });
    const failure = (view.state === "pending" && error) || (view.state === "running" && whyUnready(view));
    if (failure) flagSetUp(draft, view.gang.slice.name, failure);
  }
  for (const target of [...nodes].flatMap(([slice, node]) => targetsOn(node, slice))) {
    // A rebuilt plan may be older than what a host runs.
    const isDue = needed.has(target.host) || (!ledger.isRebuilt && needsPreparing(target, outlook));
    if (!isDue || !mayBeUsed(target, outlook)) continue;
    wanted.add(target.host);
    const failure = prepare(draft, target, outlook, take);
    if (failure) flagSetUp(draft, locate(target.host).slice, failure);
  }
  for (const [subject, { at }] of Object.entries(draft.history))
    if (!wanted.has(subject) && now - at > reportMs) delete draft.history[subject];
  flagHeld(draft, outlook, views);
  return draft;
}

/** Returns why the host's set-up is failing. */
function prepare(
  { seen, history }: StartsDraft,
  target: Target,
  outlook: Outlook,
  take: (action: Action) => string | undefined,
): string | undefined {
  const { host, node } = target;
  const report = reportOf(target, seen.statuses);
  const generation = outlook.ledger.generations[host] ?? 0;
  const current = typeof report === "object" && report.generation === generation ? report : undefined;
  const { count = 0, message } = current?.failure ?? {};
  if (current && isBeingSetUp(target, seen.statuses)) return message;
  // Whoever began that try, the back-off counts from when it is seen to have failed.
  const key = `${node.id} ${generation}`;
  if (count > (history[host]?.key === key ? history[host].count : 0)) history[host] = { key, count, at: seen.now };
  const {
    setup,
    unpinned: [first],
  } = setupOf(target, outlook);
  const error = take(first ? { kind: "pin", target, ...first } : { kind: "prepare", target, setup });
  return message ?? error;
}

/** A wrong image or a failing setup would only fail on a new TPU too. */
function flagSetUp({ seen, troubles }: StartsDraft, slice: string, why: string): void {
  const [reason, next] = [`${slice} could not be set up: ${why}`, "it is tried again, and not replaced"];
  troubles.push({
    key: `set-up/${slice}`,
    kind: "set-up-failed",
    slice,
    reason,
    next,
    provisional: Boolean(seen.ledger.trial),
  });
}

function flagHeld(draft: StartsDraft, { ledger, statuses }: Outlook, views: Views): void {
  const stuck = ledger.trial ? [] : awaitedByHeld(ledger, views).filter((view) => isStuck(view, ledger, statuses));
  draft.expecting ||= ledger.held.length > 0 && stuck.length === 0;
  for (const { gang } of stuck) {
    const names = foldNames(ledger.held.filter((replica) => roleIdOf(replica) === gang.role.id));
    const reason = `${names} run on without the last edit, since ${gang.replica} is not ready with it`;
    draft.troubles.push({
      key: `held/${gang.role.id}`,
      kind: "held",
      reason,
      next: "they get it one by one once that is",
    });
  }
}
