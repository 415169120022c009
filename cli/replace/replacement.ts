// Replaces slices as the watchdog does: delete through the API, then refresh-and-up.

import type { Lease } from "../../control/lease.ts";
import type { Session } from "../../control/session.ts";
import { ownerLabel, type TpuNode } from "../../fleet/cloud.ts";
import { groupBy } from "../../fleet/collections.ts";
import { UserError } from "../../fleet/errors.ts";
import { hasExpired, timeOf } from "../../fleet/expiry.ts";
import { jobsAnsweringOn } from "../../fleet/gang-state.ts";
import { gangsOf, slicesOf } from "../../fleet/gangs.ts";
import { guardOf, howToLift } from "../../fleet/guards.ts";
import type { History } from "../../fleet/history.ts";
import { locate } from "../../fleet/layout.ts";
import { once } from "../../fleet/memo.ts";
import type { SlicePlan } from "../../fleet/plan/types.ts";
import { namesOf } from "../../fleet/text.ts";
import { act } from "../../watchdog/act.ts";
import { runLoop } from "../../watchdog/loop.ts";
import { keepLooking } from "../../watchdog/onlooker.ts";
import type { Round } from "../../watchdog/types.ts";
import { troublesOf } from "../status/troubles.ts";

export interface OldSlice extends SlicePlan {
  readonly node: TpuNode;
  /** Those that are interrupted. */
  readonly replicas: readonly string[];
}

const why = "someone ran tpu-fleet replace";
const deadlineMs = 60 * 60_000;
/** Waiting does not cure these. */
const setbacks = ["shortage", "withheld", "foreign", "stuck", "set-up-failed", "repair-failed", "blind"];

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

/** Saves the evidence of the hosts that answer first. Returns why it failed, if it did. */
export async function deleteSlice(
  session: Session,
  { seen, decision }: Round,
  { name, node, request, zone }: OldSlice,
  signal: AbortSignal,
): Promise<string | undefined> {
  if (node.phase === "deleting") return undefined;
  const evidenceFrom = jobsAnsweringOn(node, decision.gangs, seen.statuses);
  const message = `deleting ${name}: ${why}`;
  await session.journal.append([{ version: 1, at: Date.now(), kind: "delete", slice: name, zone, message }]);
  const { error } = await act({ kind: "delete", slice: name, why, node, request, evidenceFrom }, session, signal);
  const after = error ? undefined : await session.slices.getNode(node);
  const spared = after?.id === node.id && after.state !== node.state && after.phase !== "deleting";
  return spared ? `it became ${after.state} meanwhile, and was left alone` : error;
}

/** Whether there is nothing more to wait for, or else a setback that concerns these slices. */
export function progressOf(round: Round, old: readonly OldSlice[]): "done" | "waiting" | { setbacks: string[] } {
  const { plan, gangs } = round.decision;
  const isRunning = round.seen.lockHolder || round.seen.running.length > 0;
  const plans = new Map(plan?.slices.map((slice) => [slice.name, slice]));
  const isRenewed = ({ name, node: former }: OldSlice): boolean => {
    const { node, slice, condition = "released" } = plans.get(name) ?? {};
    if (condition === "released" || (condition === "queued" && !node)) return true;
    const isSetUp = (host: string): boolean => round.seen.applied.inits.get(host)?.node === node?.id;
    return condition === "ready" && node?.id !== former.id && Boolean(slice?.hosts.every(isSetUp));
  };
  const moved = new Set(old.flatMap(({ replicas }) => replicas));
  const unstarted = [...gangs.values()].some(
    ({ gang, state }) => state === "pending" && [gang.replica, ...gang.needs].some((replica) => moved.has(replica)),
  );
  if (old.every(isRenewed) && !unstarted && !isRunning) return "done";

  const homes = [...moved].flatMap((replica) => gangs.get(replica)?.gang.slice.name ?? []);
  const concerned = new Set([...old.map(({ name }) => name), ...homes]);
  // A shortage that is due another try, as in the pool's next zone, is not yet the last word.
  const settled = ({ kind, slice }: { kind: string; slice?: string }): boolean =>
    kind !== "shortage" || plans.get(slice ?? "")?.action === "wait";
  const hidden = [...plans.values()].filter(({ name, hiddenIn }) => hiddenIn && concerned.has(name));
  if (hidden.length > 0) return { setbacks: hidden.map(({ name, reason }) => `${name}: ${reason}`) };
  const met = troublesOf(round).filter(
    (t) => setbacks.includes(t.kind) && (!t.slice || concerned.has(t.slice)) && settled(t),
  );
  const trying = isRunning || round.decision.actions.some(({ kind }) => kind === "repair");
  return met.length > 0 && !trying ? { setbacks: met.map(({ reason }) => reason) } : "waiting";
}

function statesOf({ decision }: Round, old: readonly OldSlice[]): string {
  const stateOf = ({ name }: OldSlice): string =>
    decision.plan?.slices.find((slice) => slice.name === name)?.node?.state ?? "gone";
  return [...groupBy(old, stateOf)].map(([state, alike]) => `${namesOf(alike)}: ${state}`).join("; ");
}

/**
 * The watchdog does the work, if there is one. With the `lease` instead, this runs the repairs that it would, and
 * nothing else of what it decides: replacing one slice is no licence to delete another.
 */
export async function awaitRenewal(
  session: Session,
  old: readonly OldSlice[],
  { history, lease, signal }: { history: History; lease?: Lease; signal: AbortSignal },
): Promise<Round> {
  const deadline = Date.now() + deadlineMs;
  const isWatched = !lease;
  const rounds = lease
    ? runLoop(session, { history, signal, lease, may: ["repair", "abort"] })
    : keepLooking(session, { everyMs: 500, signal });
  const sayOnce = once((line: string) => console.error(line));
  for await (const round of rounds) {
    const progress = progressOf(round, old);
    if (progress === "done") return round;
    const failedRun = round.seen.outcomes.flatMap(
      ({ error, failures = [] }) =>
        error ??
        failures.flatMap(({ kind, slice, message }) => (slice && kind !== "resource" ? `${slice}: ${message}` : [])),
    );
    const problems = progress === "waiting" ? failedRun : progress.setbacks;
    if (problems.length > 0) {
      const next = isWatched ? "The watchdog keeps trying." : "To keep trying, run tpu-fleet watch.";
      throw new UserError(`The replacement is not complete. ${next}\n  ${problems.slice(0, 10).join("\n  ")}`);
    }
    sayOnce(statesOf(round, old));
    for (const { kind, message } of round.decision.events) if (kind === "repair" && !isWatched) console.error(message);
    if (round.at > deadline) break;
  }
  throw new UserError("The replacement is not complete. tpu-fleet watch finishes it.");
}
