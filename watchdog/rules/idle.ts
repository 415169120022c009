// Whatever keeps a gang from running, chips that bill meanwhile are told of. Ordinary waits are only shown, for a while.

import { sum } from "../../fleet/collections.ts";
import type { GangView } from "../../fleet/gang-state.ts";
import { enabledRoles, gangsOf, slicesOf } from "../../fleet/gangs.ts";
import type { History, ReplicaHistory } from "../../fleet/history.ts";
import { isBeingSetUp } from "../../fleet/host-status.ts";
import { isUpFor } from "../../fleet/next-step.ts";
import type { Plan } from "../../fleet/plan/types.ts";
import { foldNames, namesOf } from "../../fleet/text.ts";
import { type TroubleKind, troubleKinds } from "../trouble-kinds.ts";
import type { Draft, Situation } from "./draft.ts";
import { nextWords } from "./jobs/outages.ts";

/** For a create, a boot and a set-up. Each role's `readyTimeout` is added. */
const ordinaryMs = 30 * 60_000;

/** `draft` has every other rule's troubles. */
export function flagIdleGangs(draft: Draft<History["announced"]>, jobs: History["jobs"]): void {
  const { gangs, nodes, findings, ledger, before, statuses, lockHolder, now } = draft.seen;
  const subjectsOf = (some: typeof draft.troubles): Set<string> =>
    new Set(some.map(({ replica, slice }) => replica ?? slice ?? "the fleet"));
  const grave = draft.troubles.filter(({ kind }) => troubleKinds[kind].failsUp);
  const shown = subjectsOf([...grave, ...draft.troubles.filter(({ replica }) => replica)]);
  const told = subjectsOf(grave.filter(({ provisional }) => !provisional));
  // No one can say when capacity will come. By slice, since when it has been awaited.
  const short = new Map<string | undefined, number>();
  for (const { name, condition, request, node } of findings)
    if (condition === "queued") short.set(name, (request ?? node)?.createdAt ?? 0);
  for (const { kind, slice, provisional } of grave)
    if ((kind === "shortage" || kind === "withheld") && !provisional) short.set(slice, 0);
  const patienceMs = ordinaryMs + sum(enabledRoles(ledger).map(({ readyTimeout = 0 }) => readyTimeout));

  draft.history.idle = {};
  for (const [replica, view] of ledger.isGoing ? [] : gangs) {
    const { gang, state, targets } = view;
    const past = jobs[replica];
    // A host that does not answer is a trouble of its own.
    if (!past || state === "running" || state === "finished" || state === "unknown") continue;
    const billing = slicesOf(gang).filter((slice) => nodes.has(slice));
    if (billing.length === 0) continue;
    const needed = targets && gang.needs.find((other) => !isUpFor(replica, gangs.get(other)));
    const awaited = needed ? gangs.get(needed)?.gang : gang;
    const subjects = [gang, awaited ?? gang].flatMap((each) => [needed ?? replica, each.replica, ...slicesOf(each)]);
    const shortSince = Math.min(...subjects.map((each) => short.get(each) ?? Number.POSITIVE_INFINITY));
    const [isShort, isTold] = [Number.isFinite(shortSince), subjects.some((each) => told.has(each))];
    // The replicas of a role wait for the same others.
    const key = `idle/${needed ? gang.role.id : replica}`;
    const isBlocked = !awaited || (state === "pending" && before.starts[replica]?.error);
    const idleSince = before.announced.idle[replica] ?? now;
    if (isShort || (!isTold && (isBlocked || !told.has("the fleet")))) draft.history.idle[replica] = idleSince;
    const isOverdue = draft.isDue(idleSince + patienceMs);
    const provisional = !(key in before.announced.incidents || isShort || (!isTold && (isBlocked || isOverdue)));
    const isUnderWay = state === "pending" && (lockHolder || targets?.some((at) => isBeingSetUp(at, statuses)));
    if (provisional && targets && !needed && (isUnderWay || subjects.some((each) => shown.has(each)))) continue;

    const [kind, why, next] = troubleOf(draft.seen, view, past, needed);
    const reason = `${why}, while ${foldNames(billing)} bills`;
    const since = isShort
      ? Math.min(now, Math.max(idleSince, shortSince))
      : (provisional && past.outage?.at) || idleSince;
    draft.troubles.push({ key, kind, replica, slice: gang.slice.name, reason, next, since, provisional });
  }
}

const noWorkMs = 60 * 60_000;
/** In `idle`, where every other key is a replica. */
const wholeFleet = "the fleet";

/** Under `idle: keep` a fleet outlasts its work, which is easy to forget. */
export function flagIdleFleet(draft: Draft<History["announced"]>, { ledger, slices }: Plan): void {
  const { before, now } = draft.seen;
  const billing = slices.filter(({ action, unsaved }) => action === "keep" && !unsaved);
  if (ledger.isGoing || billing.length === 0 || gangsOf(ledger).size > 0) return;
  const since = before.announced.idle[wholeFleet] ?? now;
  draft.history.idle[wholeFleet] = since;
  if (!draft.isDue(since + noWorkMs)) return;
  const reason = `the fleet has had no work for an hour, while ${namesOf(billing)} bills`;
  const next = "give it work, set idle: release, or run tpu-fleet down";
  draft.troubles.push({ key: "no-work", kind: "no-work", reason, next, since });
}

function troubleOf(
  { nodes, gangs, before, now }: Situation,
  { gang, state, why }: GangView,
  past: ReplicaHistory,
  needed: string | undefined,
): [kind: TroubleKind, why: string, next: string] {
  const { replica, role } = gang;
  const lacking = slicesOf(gang).filter((slice) => !nodes.has(slice));
  if (lacking.length > 0) {
    const share = `${slicesOf(gang).length - lacking.length} of its ${slicesOf(gang).length} slices`;
    return ["incomplete", `${replica} has ${share}, and waits for ${foldNames(lacking)}`, "it starts once it has all"];
  }
  if (needed) {
    const lack = gangs.get(needed)?.targets ? "is not ready" : "has no slice";
    return ["unmet-need", `${role.id} needs ${needed}, which ${lack}`, "it starts once that is ready"];
  }
  if (state === "draining") return ["notice", `${replica} has had a notice`, "it restarts once it has ended"];
  if (state !== "pending" && state !== "waiting") {
    const next = past.outage?.step ? nextWords(past.outage, past, now) : "it is restarted";
    return ["interrupted", `${replica} is down: ${past.outage?.why ?? why}`, next];
  }
  const error = before.starts[replica]?.error;
  const reason = `${replica} has not started with its current settings${error ? ` (${error})` : ""}`;
  return ["not-set-up", reason, "it starts once its hosts are set up, and any earlier copy has stopped"];
}
