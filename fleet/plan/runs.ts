// Which run each replica has. A finished run stays finished, and other work gets a new run with a new id.

import { digest, sortBy } from "../collections.ts";
import type { Facts } from "../facts.ts";
import { reportOf, targetsOn } from "../host-status.ts";
import { type Desired, desiredDigest, type Ledger } from "../ledger.ts";
import { memo, once } from "../memo.ts";
import { isUnsent, unsavedOn } from "../results.ts";
import { type Role, roleIdOf, rolesOf, siblingsOf } from "../roles.ts";
import { type RecordName, runsRecorded } from "../run-records.ts";
import { codeMarkOf, firstRunId, type Run, type Runs, redone, withNews, workOf } from "../runs.ts";
import { hasSelfEnd } from "../stages.ts";
import type { Finding, PlanInputWithFacts as Input } from "./types.ts";

/** Beyond the config's own replicas. */
const mostReplicas = 20_000;
const mostRunsOfReplica = 50;

export interface ChosenRuns {
  readonly runs: Runs;
  /** By replica, the run that is of the work that the config has for it. */
  readonly chosen: ReadonlyMap<string, Run>;
  /** By role id, the highest serial among the runs of its earlier stages. Infinite until those have finished. */
  readonly bases: ReadonlyMap<string, number>;
  readonly finished: Ledger["finished"];
  readonly stopped: Ledger["stopped"];
}

export function chooseRuns(findings: readonly Finding[], input: Input): ChosenRuns {
  const { ledger, desired, facts, records = {}, reruns } = input;
  const heard = withSavesSettled(withNews(ledger.runs, records), findings, input);
  // A finish whose outputs are on a lost node must not come back with that node's last report.
  const known = withNews(heard, withSavesSettled(facts.runs, findings, input));
  const runs = withoutDroppedReruns(withSameSecrets(known, ledger.desired, desired), input);
  const choose = (among: Runs): ChosenRuns => chooseAmong(among, desired, ledger);
  const edit = memo(desired, "digest", () => digest([desiredDigest(desired), desired.launches]));
  const choice = memo(runs, "chosen", () => choose(runs), `${edit} ${ledger.stopped}`);
  if (!reruns) return choice;
  // A replica may have finished just as it was stopped. `restart` would leave that one alone, so a rerun takes it.
  const held = new Set(ledger.stopped.filter((replica) => !(replica in choice.finished)));
  const begun = reruns.replicas.filter((replica) => runs[replica] && !held.has(replica));
  const isRerun = new Set(begun);
  // A later stage that is named too gets its new run once the earlier ones have finished.
  const { bases } = choose(withNewRuns(choice, begun, input, reruns.by));
  const isDue = (replica: string): boolean => Number.isFinite(bases.get(roleIdOf(replica)));
  const stopped = ledger.stopped.filter((replica) => !isRerun.has(replica));
  return { ...choose(withNewRuns(choice, begun.filter(isDue), input, reruns.by)), stopped };
}

/** A node has stored a run's outputs once all its hosts answer and none says otherwise. */
function withSavesSettled(runs: Runs, findings: readonly Finding[], { statuses = new Map() }: Input): Runs {
  const saving = memo(runs, "saving", () => Object.entries(runs).filter(([, all]) => all.some((run) => run.savingOn)));
  if (saving.length === 0) return runs;
  const byNode = new Map(findings.map((finding) => [finding.node?.id, finding]));
  const fateOn = (id: string, replica: string, run: Run): "stored" | "waiting" | "lost" => {
    const { name = "", node, holds } = byNode.get(id) ?? {};
    if (!node || !holds) return !node && findings.some(({ hiddenIn }) => hiddenIn) ? "waiting" : "lost";
    const targets = targetsOn(node, name);
    if (targets.some((target) => reportOf(target, statuses) === "bare")) return "lost";
    const lacks = unsavedOn(targets, statuses).some((each) => isUnsent(each, replica, run));
    return lacks || !targets.every((target) => reportOf(target, statuses)) ? "waiting" : "stored";
  };
  const settle = (replica: string, run: Run): Run => {
    const fates = run.savingOn?.map((id) => fateOn(id, replica, run)) ?? [];
    if (fates.every((fate) => fate === "waiting")) return run;
    if (fates.includes("lost")) return { ...run, finished: undefined, savingOn: undefined };
    const left = run.savingOn?.filter((_, i) => fates[i] === "waiting");
    return { ...run, savingOn: left?.length ? left : undefined };
  };
  const settled = saving.flatMap(([replica, all]) => {
    const next = all.map((run) => settle(replica, run));
    return next.some((run, i) => run !== all[i]) ? [[replica, next]] : [];
  });
  return settled.length > 0 ? { ...runs, ...Object.fromEntries(settled) } : runs;
}

/** To mark a value as a secret, or to stop doing so, is no other work. */
function withSameSecrets(runs: Runs, before: Desired, desired: Desired): Runs {
  if (`${before.secrets}` === `${desired.secrets}`) return runs;
  const both = { secrets: [...before.secrets, ...desired.secrets] };
  const renamed = new Map(
    rolesOf(desired.config).flatMap((role) => {
      const was = rolesOf(before.config).find(({ id }) => id === role.id);
      if (!was || workOf(was, both) !== workOf(role, both)) return [];
      return [[`${role.id} ${workOf(was, before)}`, workOf(role, desired)]];
    }),
  );
  const rename = (replica: string, run: Run): Run => ({
    ...run,
    work: renamed.get(`${roleIdOf(replica)} ${run.work}`) ?? run.work,
  });
  return Object.fromEntries(Object.entries(runs).map(([key, all]) => [key, all.map((run) => rename(key, run))]));
}

/** A `--rerun` that came with an edit is undone with that edit, or it would run the old work again. */
function withoutDroppedReruns(runs: Runs, { ledger: { trial }, rollout }: Input): Runs {
  if (!trial || !rollout?.dropped) return runs;
  const stays = ({ by, finished, serial }: Run): boolean => !by || Boolean(finished) || serial <= trial.serial;
  return Object.fromEntries(Object.entries(runs).map(([replica, all]) => [replica, all.filter(stays)]));
}

function chooseAmong(runs: Runs, desired: Desired, { stack, stopped }: Ledger): ChosenRuns {
  const isStopped = new Set(stopped);
  const isAwaited = (stage: Role, replica: string): boolean =>
    hasSelfEnd(stage, replica) && !(stage.points && isStopped.has(replica) && !isStopped.has(stage.id));
  const roles = rolesOf(desired.config);
  const byId = new Map(roles.map((role) => [role.id, role]));
  const chosen = new Map<string, Run>();
  const pick = (replica: string, role: Role): Run | undefined => {
    const [all, basis] = [runs[replica] ?? [], basisOf(role)];
    const [best, last] = [bestOf(all, workOf(role, desired), basis), all.at(-1)];
    if (best?.finished) return best;
    // An edit restarts a run that has not finished, as the same run.
    const goesOn = last && !last.finished && last.serial >= basis;
    const run = goesOn && numberOf(last, firstRunId(stack, replica, role.runId)) > 0 ? last : best;
    return run && run.serial >= lastFinishBefore(role) ? run : undefined;
  };
  // Replicas that have left the config count too, or to bring one back would run the later stage again.
  const lastFinishBefore: (role: Role) => number = once((role) => {
    const finishes = siblingsOf(role.deployment, role.after, roles).flatMap((stage) =>
      Object.keys(runs).flatMap((replica) => (roleIdOf(replica) === stage.id && pick(replica, stage)) || []),
    );
    return finishes.reduce((most, { finished, serial }) => (finished ? Math.max(most, serial) : most), 0);
  });
  const basisOf: (role: Role) => number = once((role) => {
    const earlier = siblingsOf(role.deployment, role.after, roles);
    const serials = earlier.flatMap((stage) =>
      stage.replicas.map((replica) => {
        const run = pick(replica, stage);
        return run?.finished ? run.serial : isAwaited(stage, replica) ? Number.POSITIVE_INFINITY : 0;
      }),
    );
    return serials.reduce((most, serial) => Math.max(most, serial), 0);
  });
  const finished: Ledger["finished"] = {};
  for (const replica in runs) {
    const role = byId.get(roleIdOf(replica));
    const run = role && pick(replica, role);
    if (run) chosen.set(replica, run);
    if (run?.finished) finished[replica] = run.id;
  }
  return { runs, chosen, finished, stopped, bases: new Map(roles.map((role) => [role.id, basisOf(role)])) };
}

/** The latest run of this work that is no older than its earlier stages. If those have gone back to older runs, so does this. */
function bestOf(runs: readonly Run[], work: string, basis: number): Run | undefined {
  const fitting = runs.filter((run) => run.work === work && run.serial >= basis);
  if (fitting.length < 2) return fitting[0];
  const inOrder = sortBy(fitting, ({ serial }) => [serial]);
  const exact = inOrder.findLast((run) => run.basis === basis);
  return exact?.finished && (inOrder.at(-1)?.basis ?? 0) > basis ? exact : inOrder.at(-1);
}

/** 1 for the run whose id is `first`, and 0 for a run under another `runId`. */
function numberOf({ id }: Run, first: string): number {
  const suffix = id.startsWith(first) ? id.slice(first.length) : "other";
  return suffix === "" ? 1 : Number(/^\.r(\d+)$/.exec(suffix)?.[1] ?? 0);
}

export const lastSerial = (runs: Runs): number =>
  memo(runs, "serial", () => Object.values(runs).reduce((most, all) => Math.max(most, ...all.map((r) => r.serial)), 0));

function withNewRuns({ runs, bases }: ChosenRuns, replicas: readonly string[], input: Input, by?: string): Runs {
  if (replicas.length === 0) return runs;
  const { desired, ledger } = input;
  const roles = new Map(rolesOf(desired.config).map((role) => [role.id, role]));
  // Dashes in names can give two replicas one first id.
  const used = new Set(Object.values(runs).flatMap((all) => all.map(({ id }) => id)));
  const next = { ...runs };
  for (const replica of replicas) {
    const role = roles.get(roleIdOf(replica));
    if (!role) continue;
    const [first, own] = [firstRunId(ledger.stack, replica, role.runId), runs[replica] ?? []];
    let number = Math.max(0, ...own.map((run) => numberOf(run, first))) + 1;
    const idOf = (): string => (number === 1 ? first : `${first}.r${number}`);
    while (used.has(idOf())) number++;
    used.add(idOf());
    const basis = bases.get(role.id) ?? 0;
    const run = { id: idOf(), work: workOf(role, desired), code: codeMarkOf(replica, desired), by };
    const age = { serial: lastSerial(runs) + 1, basis: Number.isFinite(basis) ? basis : 0 };
    const earlier = own.map((each) => (by && each.work === run.work ? { ...each, work: redone } : each));
    next[replica] = [...earlier, { ...run, ...age }].slice(-mostRunsOfReplica);
  }
  return next;
}

/** The plan's next `runs`, in which each replica has its chosen run last, and each that is `seated` has one. */
export function assignRuns(choice: ChosenRuns, seated: readonly string[], input: Input): Runs {
  const { runs, chosen } = choice;
  const { desired } = input;
  const roles = new Map(rolesOf(desired.config).map((role) => [role.id, role]));
  const changed: Runs = {};
  const hasSeat = new Set(seated);
  for (const [replica, run] of chosen) {
    const [role, all = []] = [roles.get(roleIdOf(replica)), runs[replica]];
    const goesOn = role && !run.finished && hasSeat.has(replica);
    const [work, code] = goesOn ? [workOf(role, desired), codeMarkOf(replica, desired)] : [run.work, run.code];
    if (all.at(-1) !== run || work !== run.work || code !== run.code)
      changed[replica] = [...all.filter((each) => each !== run), { ...run, work, code }];
  }
  const lacking = seated.filter((replica) => !chosen.has(replica));
  const updated = Object.keys(changed).length > 0 ? { ...runs, ...changed } : runs;
  const next = withNewRuns({ ...choice, runs: updated }, lacking, input);
  return lacking.length > 0 ? withinBounds(next, desired) : next;
}

function withinBounds(runs: Runs, { config }: Desired): Runs {
  if (Object.keys(runs).length <= mostReplicas) return runs;
  const configured = new Set(rolesOf(config).flatMap(({ replicas }) => replicas));
  const others = Object.keys(runs).filter((replica) => !configured.has(replica));
  const forgotten = new Set(others.slice(0, -mostReplicas));
  return Object.fromEntries(Object.entries(runs).filter(([replica]) => !forgotten.has(replica)));
}

/** The plan of a fleet whose nodes are about to go, with all that the records and the hosts have said. */
export function withLastWord(ledger: Ledger, records: readonly RecordName[], facts: Facts): Ledger {
  const isLost = (run: Run): Run => (run.savingOn ? { ...run, finished: undefined, savingOn: undefined } : run);
  const known = Object.entries(withNews(ledger.runs, runsRecorded(records), facts.runs));
  const runs = Object.fromEntries(known.map(([replica, all]) => [replica, all.map(isLost)]));
  // A host forgets a job once it has stopped it, and the plan does not count restarts.
  const attempts = [...records, ...Object.entries(facts.attempts).map(([replica, attempt]) => ({ replica, attempt }))];
  const past = { ...ledger.past };
  for (const { replica, attempt } of attempts)
    if (replica in runs && attempt > (past[replica]?.attempt ?? 0)) past[replica] = { attempt };
  return withRuns({ ...ledger, past }, runs);
}

/** For whoever changes a plan's runs without planning, since `finished` follows from them. */
export const withRuns = (ledger: Ledger, runs: Runs): Ledger => ({
  ...ledger,
  runs,
  finished: chooseAmong(runs, ledger.desired, ledger).finished,
});
