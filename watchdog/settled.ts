// Whether a command has anything left to wait for. It goes by the plan, the cloud and the hosts, and not by anyone's
// actions, so the answer is the same whoever holds the lease.

import type { GangView } from "../fleet/gang-state.ts";
import { gangsOf, slicesOf } from "../fleet/gangs.ts";
import { isPrepared, targetsOn } from "../fleet/host-status.ts";
import type { Ledger } from "../fleet/ledger.ts";
import { whyUnready } from "../fleet/plan/rollout.ts";
import type { SlicePlan } from "../fleet/plan/types.ts";
import { withoutSecrets } from "../fleet/secrets.ts";
import { type TroubleKind, troubleKinds } from "./trouble-kinds.ts";
import type { Round, Trouble } from "./types.ts";

/** Those that keep a slice from coming or going. Any other may be left from its last node. */
const stopsSlice: readonly TroubleKind[] = ["stuck", "delete-failed", "protected"];

export interface Problem {
  /** One of the whole fleet's has none. */
  readonly slice?: string;
  readonly text: string;
}

/** A zone that cannot be read may hide anything, however briefly. */
const isProblem = ({ kind, provisional }: Trouble): boolean =>
  troubleKinds[kind].failsUp && (!provisional || kind === "unreadable");

const endsEveryWait = ({ kind, slice }: Trouble): boolean =>
  !slice && Boolean(troubleKinds[kind].haltsRepairs || troubleKinds[kind].endsWait || kind === "locked");

export function problemsOf({ seen, decision }: Round): Problem[] {
  const neverReady = [...decision.gangs.values()].flatMap((view) => {
    const why = view.state !== "running" && whyUnready(view);
    return why ? { slice: view.gang.slice.name, text: withoutSecrets(why, seen.ledger.desired) } : [];
  });
  const told = decision.troubles
    .filter(isProblem)
    .map(({ slice, reason, next }) => ({ slice, text: `${reason}; ${next}` }));
  return [...told, ...neverReady];
}

/** Everything, or what is on the slices that `concerns` picks, works or has met a problem. The wait `began` on that plan. */
export function isSettled(round: Round, began: Ledger, concerns = (_slice: string): boolean => true): boolean {
  const { seen, decision } = round;
  const { plan, gangs } = decision;
  const troubles = decision.troubles.filter(({ provisional }) => !provisional);
  if (!plan || troubles.some(endsEveryWait)) return true;
  const isRollingOut = ({ trial, held }: Ledger): boolean =>
    Boolean(trial) || (held.length > 0 && !troubles.some(({ kind }) => kind === "held"));
  if ([seen.ledger, plan.ledger].some(isRollingOut)) return false;

  const troubled = new Set(problemsOf(round).map(({ slice }) => slice));
  // A busy sweep always has some seat between two points.
  const isTurningOver = Object.keys(plan.ledger.finished).length > Object.keys(began.finished).length;
  const planned = [...gangsOf(plan.ledger).values()];
  const later = planned.filter(({ role, replica }) => isTurningOver && role.points && !(replica in began.placements));
  const excused = new Set([...troubled, ...later.flatMap(slicesOf)]);

  const isUnderWay = ({ name, slice, node, condition, action }: SlicePlan): boolean => {
    if (troubles.some((each) => each.slice === name && stopsSlice.includes(each.kind))) return false;
    if (node && plan.ledger.slices[name]?.deleting === node.id) return true;
    if (condition === "ready" && slice && node) {
      const isSetUp = targetsOn(node, name).every((at) =>
        isPrepared(at, seen.statuses, plan.ledger.generations[at.host]),
      );
      return !excused.has(name) && (action === "import" || !isSetUp);
    }
    const isChanging = node?.phase === "creating" || node?.phase === "deleting";
    return (
      action !== "wait" || condition === "dead" || condition === "outdated" || (isChanging && condition === "busy")
    );
  };
  if (plan.slices.some((slice) => concerns(slice.name) && isUnderWay(slice))) return false;

  // What needs a role that is down may never start. One that is on its way is waited for itself.
  const isUp = (view?: GangView): boolean => view?.state === "running" && !view.unready;
  const ready = new Set(plan.slices.flatMap(({ name, condition }) => (condition === "ready" ? name : [])));
  return !planned.some((gang) => {
    const { state = "pending", unready } = gangs.get(gang.replica) ?? {};
    const [slices, mayStart] = [slicesOf(gang), gang.needs.every((other) => isUp(gangs.get(other)))];
    const isAwaited = slices.some(concerns) && slices.every((name) => ready.has(name) && !excused.has(name));
    return isAwaited && (state === "running" ? unready : mayStart && (state === "pending" || state === "unset"));
  });
}
