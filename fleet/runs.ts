// A run is one replica's work, from its first attempt to its verdict. No two runs of a stack share an id.
import { z } from "zod";
import { digest } from "./collections.ts";
import type { Desired, Ledger } from "./ledger.ts";
import { memo } from "./memo.ts";
import { codeOf, indexOf, type Role, roleIdOf } from "./roles.ts";

export const runSchema = z.object({
  /** Its `FLEET_RUN_ID`. */
  id: z.string(),
  /** The `workOf` its role, at its latest attempt. */
  work: z.string(),
  /** Higher for a run that was made later. It is 0 for a run that an earlier release began. */
  serial: z.number(),
  /** The highest serial among the runs of the stages before it. */
  basis: z.number(),
  /** The `codeMarkOf` its latest attempt. */
  code: z.string().optional(),
  /** Who asked for it with `--rerun`. */
  by: z.string().optional(),
  /** Every rank has exited 0. */
  finished: z.boolean().optional(),
  /** The ids of the nodes that have yet to store its outputs. If one of those nodes is lost, so is the finish. */
  savingOn: z.array(z.string()).optional(),
});
export type Run = z.infer<typeof runSchema>;

/** The `work` of a run that someone has asked to have done again. No later edit, or undoing of one, goes back to it. */
export const redone = "redone";

/** By replica. The last of a list is the run that the replica had most recently. */
export const runsSchema = z.record(z.string(), z.array(runSchema));
export type Runs = z.infer<typeof runsSchema>;

/** A role's work as an earlier release named it, and as it is named now. */
export const oldWorkSchema = z.object({
  mark: z.string(),
  work: z.string(),
  runId: z.string(),
  code: z.string().optional(),
  /** It had `count: 0`, which let the stages after it start. */
  wasSkipped: z.boolean().optional(),
});

/** A copy with no secret in it, since a digest of a short secret can be undone by guessing. */
export function settingsOf({ command, image, dockerArgs, env, setup }: Role, secrets: readonly string[]): object {
  const hide = (value: string | undefined): string | undefined =>
    value && secrets.includes(value) ? "[secret]" : value;
  const variables = Object.entries(env).map(([name, value]) => [name, hide(value)]);
  return {
    ...{ command: hide(command), image: hide(image), setup: hide(setup) },
    ...{ dockerArgs: dockerArgs.map(hide), env: Object.fromEntries(variables) },
  };
}

/** A finished replica gets a new run when this changes. Files and secrets are no part of it, nor are a sweep's settings. */
export const workOf = (role: Role, { secrets }: Pick<Desired, "secrets">): string =>
  memo(role, "work", () => digest([role.runId, role.points ? "sweep" : settingsOf(role, secrets)]), `${secrets}`);

/** The desired state as one replica has it. A sweep's point may have been given code of its own. */
export function desiredFor(replica: string, desired: Desired): Desired {
  const own = desired.pointCode?.[replica];
  if (!own) return desired;
  const role = roleIdOf(replica);
  return memo(desired, `code of ${role} ${own.snapshot.object} ${own.commit}`, () => ({
    ...desired,
    snapshots: { ...desired.snapshots, [role]: own.snapshot },
    commits: { ...desired.commits, [role]: own.commit ?? "" },
    setupKeys: own.setupKey ? { ...desired.setupKeys, [role]: own.setupKey } : desired.setupKeys,
  }));
}

/** The start of the hash of the files that the replica is to run. */
export const codeMarkOf = (replica: string, desired: Desired): string | undefined =>
  codeOf(desiredFor(replica, desired).snapshots[roleIdOf(replica)])?.slice(0, 8);

export const firstRunId = (stack: string, replica: string, runId: string): string =>
  [stack, ...roleIdOf(replica).split("/"), indexOf(replica), runId].join("-");

/** The run of a replica that has a seat. */
export const runOf = (replica: string, role: Role, { runs, stack, desired }: Ledger): Run =>
  runs[replica]?.at(-1) ?? {
    id: firstRunId(stack, replica, role.runId),
    work: workOf(role, desired),
    serial: 0,
    basis: 0,
  };

/** Empty for a first run, so that what an earlier release has hashed stays the same. */
export function laterRunId(replica: string, role: Role, ledger: Ledger): string {
  const { id } = runOf(replica, role, ledger);
  return id === firstRunId(ledger.stack, replica, role.runId) ? "" : id;
}

/** Undefined while a replica waits for its first run, or for the one that follows a finished run. */
export function currentRun(replica: string, { runs, finished }: Pick<Ledger, "runs" | "finished">): Run | undefined {
  const run = runs[replica]?.at(-1);
  return run?.finished && !(replica in finished) ? undefined : run;
}

/** A run as one word. Hosts keep it with each attempt, so that a plan which lacks the run can learn of it. */
export const tokenOf = ({ serial, basis, work, code = "", id }: Run): string =>
  [serial, basis, work, code, id].join(".");

export function parseToken(token: string): Run | undefined {
  const [, serial, basis, work = "", code, id] = /^(\d+)\.(\d+)\.(\w+)\.([^.]*)\.(.+)$/.exec(token) ?? [];
  return id ? { id, work, serial: Number(serial), basis: Number(basis), code: code || undefined } : undefined;
}

/** As `parseToken`, and also for the hosts' records and the history that an earlier release wrote. */
export function runNamed(token: string, replica: string, { oldWork, stack, desired }: Ledger): Run | undefined {
  const old = oldWork[roleIdOf(replica)];
  if (token.includes(".") || !old) return parseToken(token);
  const { mark, work, runId, code } = old;
  const isSame = token === mark || digest([desired.privateKey, token]) === mark;
  return isSame ? { id: firstRunId(stack, replica, runId), work, serial: 0, basis: 0, code } : undefined;
}

/** The ids of the nodes that have yet to store some run's outputs. */
export const nodesSaving = (runs: Runs): ReadonlySet<string> =>
  memo(runs, "nodes", () => new Set(Object.values(runs).flatMap((all) => all.flatMap((run) => run.savingOn ?? []))));

const isSafe = ({ finished, savingOn }: Run): boolean => Boolean(finished && !savingOn);

/** Whether a host's or a record's word on a run adds to what is known. A finish stands against any other word. */
export function isNews(seen: Run, known: readonly Run[] = []): boolean {
  const same = known.find(({ id }) => id === seen.id);
  return !same || (Boolean(seen.finished) && !same.finished) || (isSafe(seen) && !isSafe(same));
}

/** The same object if there is no news. */
export function withNews(runs: Runs, ...sources: readonly Runs[]): Runs {
  let merged = runs;
  for (const [replica, all] of sources.flatMap(Object.entries<Run[]>)) {
    const known = merged[replica];
    const news = all.filter((seen) => isNews(seen, known));
    if (news.length === 0) continue;
    if (merged === runs) merged = { ...runs };
    merged[replica] = news.reduce((list, seen) => withRun(list, seen, !known), known ?? []);
  }
  return merged;
}

function withRun(list: Run[], seen: Run, isInOrder: boolean): Run[] {
  if (!isNews(seen, list)) return list;
  const { work, code, finished, savingOn } = seen;
  const finish = (run: Run): Run => ({
    ...run,
    ...(!run.finished && { work: run.work === redone ? redone : work, code, finished }),
    savingOn,
  });
  if (list.some(({ id }) => id === seen.id)) return list.map((run) => (run.id === seen.id ? finish(run) : run));
  return isInOrder || list.every(({ serial }) => serial < seen.serial) ? [...list, seen] : [seen, ...list];
}
