// What an edit does to finished work, for the plan to say beforehand.
import { digest, groupBy } from "../collections.ts";
import { doneReplicas, enabledRoles, stoppedReplicas } from "../gangs.ts";
import type { Ledger } from "../ledger.ts";
import { type Role, rolesOf } from "../roles.ts";
import { codeMarkOf, currentRun, type Run, settingsOf } from "../runs.ts";
import { foldNames, plural } from "../text.ts";

const hasOtherFiles = (replica: string, ledger: Ledger): boolean =>
  replica in ledger.finished && currentRun(replica, ledger)?.code !== codeMarkOf(replica, ledger.desired);

/** Of those deployments that had wholly finished and have no sweep, the replicas that finished on other files. */
export function changedAfterFinish(next: Ledger, before: Ledger, deployments: readonly string[]): string[] {
  const done = doneReplicas(before);
  return deployments.flatMap((name) => {
    const [was, roles] = [before, next].map((each) => enabledRoles(each).filter((role) => role.deployment === name));
    const isOver = was?.every(({ points, replicas }) => !points && replicas.every((replica) => done.has(replica)));
    return isOver ? (roles ?? []).flatMap(({ replicas }) => replicas.filter((each) => hasOtherFiles(each, next))) : [];
  });
}

function changedKeys(role: Role, was: Role | undefined, { desired }: Ledger): string[] {
  if (!was) return [];
  const [old, now] = [was, role].map((each) => new Map(Object.entries(settingsOf(each, desired.secrets))));
  return [...(now?.keys() ?? [])].filter((key) => digest([old?.get(key)]) !== digest([now?.get(key)]));
}

/** `before` is the plan as it would be with no edit. */
export function describeRuns(next: Ledger, before: Ledger): string[] {
  return enabledRoles(next).flatMap((role) => {
    const was = rolesOf(before.desired.config).find(({ id }) => id === role.id);
    const keys = changedKeys(role, was, next).join(" and ");
    const whyAgain = (old: Run, run: Run | undefined): string => {
      if (run?.by && run.serial > old.serial) return "as asked";
      if (was && was.runId !== role.runId) return "since its runId has changed";
      if (keys && !role.points) return `since its ${keys} changed`;
      return role.after.length > 0 ? `since ${role.after.join(" or ")} runs again` : "since its settings have changed";
    };
    const fateOf = (replica: string): string | undefined => {
      const [old, run] = [before.runs[replica]?.at(-1), currentRun(replica, next)];
      if (!old || role.launch || stoppedReplicas(next).has(replica)) return undefined;
      if (run?.finished && run.id !== old.id) return "goes back to the run that it finished before";
      if (run?.finished && (hasOtherFiles(replica, next) || keys))
        return `stays finished, although its ${keys ? `${keys} changed` : "files differ"}; to run it again: tpu-fleet up ${role.id} --rerun`;
      const isAgain = run ? run.id !== old.id : replica in before.finished;
      return isAgain ? `runs again, as a new run, ${whyAgain(old, run)}` : undefined;
    };
    return [...groupBy(role.replicas, fateOf)].flatMap(([fate, some]) => {
      const names = role.points && some.length > 1 ? `${role.id} (${plural(some.length, "point")})` : foldNames(some);
      return fate ? `${names} ${fate}` : [];
    });
  });
}
