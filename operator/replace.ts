// Replaces slices as the watchdog does: delete through the API, then refresh-and-up.
import { setTimeout as sleep } from "node:timers/promises";
import { ownerLabel, type TpuNode } from "../fleet/cloud.ts";
import { groupBy } from "../fleet/collections.ts";
import { UserError } from "../fleet/errors.ts";
import { hasExpired, timeOf } from "../fleet/expiry.ts";
import { gangsOf } from "../fleet/gangs.ts";
import { guardOf, howToLift } from "../fleet/guards.ts";
import { locate } from "../fleet/layout.ts";
import type { SlicePlan } from "../fleet/plan/types.ts";
import { namesOf } from "../fleet/text.ts";
import { act, type Hands } from "../watchdog/act.ts";
import { reportOf } from "../watchdog/assess.ts";
import type { Session } from "../watchdog/session.ts";
import type { Outcome } from "../watchdog/types.ts";
import type { Look, Lookout } from "./look.ts";
import { troublesOf } from "./troubles.ts";

export interface DoomedSlice extends SlicePlan {
  readonly node: TpuNode;
  /** Those that are interrupted. */
  readonly replicas: readonly string[];
}

const why = "someone ran tpu-fleet replace";
const deadlineMs = 60 * 60_000;
/** Waiting does not cure these. */
const setbacks = ["shortage", "withheld", "foreign", "stuck", "set-up-failed", "repair-failed", "blind"];

/** Refuses the whole request if any part of it is doubtful. */
export function chooseDoomed(
  { at, seen: { ledger, applied, cloud }, decision }: Look,
  hosts: readonly string[],
): DoomedSlice[] {
  const names = new Set(hosts.map((host) => locate(host).slice));
  const gangs = [...gangsOf(ledger).values()];
  const hidden = decision.plan?.slices.find(({ name, hiddenIn }) => names.has(name) && hiddenIn);
  if (hidden) throw new UserError(`${hidden.name} is left alone, because ${hidden.reason}. Leave it out, or wait.`);
  const plans = decision.plan?.slices.filter(({ name, node }) => names.has(name) && node) ?? [];
  if (plans.length === 0)
    throw new UserError("What you selected has no TPU now, so there is nothing to replace. See tpu-fleet status.");
  if (hasExpired(ledger.order.config.limits, timeOf(cloud, at)))
    throw new UserError("The grant in tpu-fleet:limits has ended, so no new slice would be created.");
  return plans.map(({ node, ...plan }) => {
    if (node?.labels[ownerLabel] !== ledger.owner)
      throw new UserError(`${plan.name} does not carry this stack's label, so it is left alone.`);
    if (node.state === "CREATING") throw new UserError(`${plan.name} is still being created. Leave it out, or wait.`);
    const guard = guardOf(node, ledger.order.project, applied.guards);
    if (guard) throw new UserError(`${plan.name} has Pulumi's ${guard}. Leave it out, or ${howToLift[guard]}.`);
    const replicas = gangs.filter(({ slice }) => slice.name === plan.name).map(({ replica }) => replica);
    return { ...plan, node, replicas };
  });
}

const handsOf = (session: Session, stack: string, signal: AbortSignal): Hands => ({
  session,
  stack,
  signal,
  onHost: (target, work) => session.dialer.visit(target, work),
});

/** Saves the evidence of the hosts that answer first. Returns why it failed, if it did. */
export async function deleteSlice(
  lookout: Lookout,
  look: Look,
  doomed: DoomedSlice,
  signal: AbortSignal,
): Promise<string | undefined> {
  const { name, node, request, replicas, zone } = doomed;
  const { session, stack } = lookout;
  if (node.state === "DELETING") return undefined;
  const witnesses = replicas.map((replica) => {
    const hosts = look.seen.ledger.placements[replica]?.hosts ?? [];
    return { replica, hosts: hosts.filter((host) => reportOf(host, node, look.seen.sights)) };
  });
  const action = { kind: "delete", slice: name, why, node, request, witnesses } as const;
  session.journal.append([
    { version: 1, at: Date.now(), kind: "delete", slice: name, zone, message: `deleting ${name}: ${why}` },
  ]);
  const { error } = await act(action, handsOf(session, stack, signal));
  const after = error ? undefined : await session.api.getNode(node);
  const spared = after?.id === node.id && after.state !== node.state && after.state !== "DELETING";
  return spared ? `it became ${after.state} meanwhile, and was left alone` : error;
}

/** Whether there is nothing more to wait for, or else a setback that concerns these slices. */
export function progressOf(look: Look, doomed: readonly DoomedSlice[]): "done" | "waiting" | { setbacks: string[] } {
  const { plan, gangs } = look.decision;
  const plans = new Map(plan?.slices.map((slice) => [slice.name, slice]));
  const isRenewed = ({ name, node: old }: DoomedSlice): boolean => {
    const { node, slice, condition = "released" } = plans.get(name) ?? {};
    if (condition === "released" || (condition === "queued" && !node)) return true;
    const isSetUp = (host: string): boolean => look.seen.applied.inits.get(host)?.node === node?.id;
    return condition === "ready" && node?.id !== old.id && Boolean(slice?.hosts.every(isSetUp));
  };
  const moved = new Set(doomed.flatMap(({ replicas }) => replicas));
  const unstarted = [...gangs.values()].some(
    ({ gang, state }) => state === "pending" && [gang.replica, ...gang.needs].some((replica) => moved.has(replica)),
  );
  if (doomed.every(isRenewed) && !unstarted && !look.seen.lockHolder) return "done";

  const homes = [...moved].flatMap((replica) => gangs.get(replica)?.gang.slice.name ?? []);
  const concerned = new Set([...doomed.map(({ name }) => name), ...homes]);
  // A shortage that is due another try, as in the pool's next zone, is not yet the last word.
  const settled = ({ kind, slice }: { kind: string; slice?: string }): boolean =>
    kind !== "shortage" || plans.get(slice ?? "")?.action === "wait";
  const hidden = [...plans.values()].filter(({ name, hiddenIn }) => hiddenIn && concerned.has(name));
  if (hidden.length > 0) return { setbacks: hidden.map(({ name, reason }) => `${name}: ${reason}`) };
  const met = troublesOf(look).filter(
    (t) => setbacks.includes(t.kind) && (!t.slice || concerned.has(t.slice)) && settled(t),
  );
  const trying = look.seen.lockHolder || look.decision.actions.some(({ kind }) => kind === "repair");
  return met.length > 0 && !trying ? { setbacks: met.map(({ reason }) => reason) } : "waiting";
}

function statesOf({ decision }: Look, doomed: readonly DoomedSlice[]): string {
  const stateOf = ({ name }: DoomedSlice): string =>
    decision.plan?.slices.find((slice) => slice.name === name)?.node?.state ?? "gone";
  return [...groupBy(doomed, stateOf)].map(([state, alike]) => `${namesOf(alike)}: ${state}`).join("; ");
}

/**
 * A watchdog on this machine does the work, if there is one. Otherwise this runs the repairs that it would, and
 * nothing else of what it decides: replacing one slice is no licence to delete another.
 */
export async function awaitRenewal(
  lookout: Lookout,
  before: Look,
  doomed: readonly DoomedSlice[],
  signal: AbortSignal,
  say: (line: string) => void,
): Promise<Look> {
  const deadline = Date.now() + deadlineMs;
  let earlier = before;
  let outcomes: Outcome[] = [];
  let known: Look["seen"]["sights"] | undefined = before.seen.sights;
  while (!signal.aborted && Date.now() < deadline) {
    const history = earlier.watcher ? undefined : earlier.decision.history;
    const look = await lookout.look({ fresh: true, history, outcomes, known });
    const failedRun = outcomes.flatMap(
      ({ error, failures = [] }) =>
        error ?? failures.filter(({ create }) => !create).map(({ slice, message }) => `${slice}: ${message}`),
    );
    const progress = progressOf(look, doomed);
    if (progress === "done") return look;
    const problems = progress === "waiting" ? failedRun : progress.setbacks;
    if (problems.length > 0) {
      const next = look.watcher ? "The watchdog keeps trying." : "To keep trying, run tpu-fleet watch.";
      throw new UserError(`The replacement is not complete. ${next}\n  ${problems.slice(0, 10).join("\n  ")}`);
    }
    const states = statesOf(look, doomed);
    if (states !== statesOf(earlier, doomed)) say(states);
    const repair = look.watcher ? undefined : look.decision.actions.find(({ kind }) => kind === "repair");
    if (repair?.kind === "repair") {
      say(look.decision.events.find(({ kind }) => kind === "repair")?.message ?? "running pulumi up");
      outcomes = [await act(repair, handsOf(lookout.session, lookout.stack, signal))];
      known = undefined;
    } else {
      outcomes = [];
      await sleep(1000);
    }
    earlier = look;
  }
  throw new UserError("The replacement is not complete. tpu-fleet watch finishes it.");
}
