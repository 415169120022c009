// Which slices a person may have replaced, and how that wish gets into the plan. The lease's holder carries it out.

import type { Session } from "../../control/session.ts";
import { updatePlan } from "../../control/stored-plan.ts";
import { ownerLabel, type TpuNode } from "../../fleet/cloud.ts";
import { UserError } from "../../fleet/errors.ts";
import { hasExpired, timeOf } from "../../fleet/expiry.ts";
import { gangsOf, slicesOf } from "../../fleet/gangs.ts";
import { guardOf, howToLift } from "../../fleet/guards.ts";
import { locate } from "../../fleet/layout.ts";
import type { Ledger } from "../../fleet/ledger.ts";
import type { SlicePlan } from "../../fleet/plan/types.ts";
import { isSettled, problemsOf } from "../../watchdog/settled.ts";
import type { Round } from "../../watchdog/types.ts";

export interface OldSlice extends SlicePlan {
  readonly node: TpuNode;
  /** Those that are interrupted. */
  readonly replicas: readonly string[];
}

/** Refuses the whole request if any part of it is doubtful. */
export function chooseOldSlices(
  { at, seen: { ledger, applied, cloud }, decision }: Round,
  hosts: readonly string[],
): OldSlice[] {
  const names = new Set(hosts.map((host) => locate(host).slice));
  const gangs = [...gangsOf(ledger).values()];
  const hidden = decision.plan?.slices.find(({ name, hiddenIn }) => names.has(name) && hiddenIn);
  if (hidden) throw new UserError(`${hidden.name} is left alone, because ${hidden.reason}. Leave it out, or wait.`);
  const plans = decision.plan?.slices.filter(({ name, node }) => names.has(name) && node) ?? [];
  if (plans.length === 0)
    throw new UserError("What you selected has no TPU now, so there is nothing to replace. See tpu-fleet status.");
  if (hasExpired(ledger.desired.config.limits, timeOf(cloud, at)))
    throw new UserError("The grant in tpu-fleet:limits has ended, so no new slice would be created.");
  return plans.map(({ node, ...plan }) => {
    if (node?.labels[ownerLabel] !== ledger.owner)
      throw new UserError(`${plan.name} does not carry this stack's label, so it is left alone.`);
    if (node.phase === "creating") throw new UserError(`${plan.name} is still being created. Leave it out, or wait.`);
    const guard = guardOf(node, ledger.desired.project, applied.guards);
    if (guard) throw new UserError(`${plan.name} has Pulumi's ${guard}. Leave it out, or ${howToLift[guard]}.`);
    const replicas = gangs.filter((gang) => slicesOf(gang).includes(plan.name)).map(({ replica }) => replica);
    return { ...plan, node, replicas };
  });
}

/** The wish names the node, so it cannot cost a slice its next one. */
export function setWish(
  session: Session,
  old: readonly OldSlice[],
  wish: { readonly discardsResults: boolean } | undefined,
): Promise<Ledger> {
  return updatePlan(session, session.ledger, (latest) => {
    const slices = { ...latest.slices };
    for (const { name, node } of old) {
      const entry = slices[name];
      if (entry)
        slices[name] = { ...entry, toReplace: wish && node.id, discards: wish?.discardsResults ? node.id : undefined };
    }
    return { ...latest, slices };
  });
}

/** Undefined while there is more to wait for. Then the setbacks that concern these slices and their work, if any. */
export function setbacksOf(round: Round, began: Ledger, old: readonly OldSlice[]): string[] | undefined {
  const { slices = [], ledger = began } = round.decision.plan ?? {};
  const moved = new Set(old.flatMap(({ replicas }) => replicas));
  const homes = [...gangsOf(ledger).values()].flatMap((gang) =>
    [gang.replica, ...gang.needs].some((replica) => moved.has(replica)) ? slicesOf(gang) : [],
  );
  const concerned = new Set([...old.map(({ name }) => name), ...homes]);
  if (!isSettled(round, began, (slice) => concerned.has(slice))) return undefined;
  const met = problemsOf(round);
  const undone = slices.flatMap(({ name, node, condition, reason = "it was not deleted" }) => {
    const isOld = old.some((each) => each.node.id === node?.id);
    const isDone = !concerned.has(name) || (!isOld && (condition === "ready" || condition === "queued"));
    return isDone || met.some(({ slice }) => slice === name) ? [] : `${name}: ${reason}`;
  });
  // The fleet's own troubles matter only if they may be why.
  const own = met.filter(({ slice }) => (slice ? concerned.has(slice) : undone.length > 0));
  return [...own.map(({ text }) => text), ...undone];
}
