// What to do about each slice, and in which zone.
import { findAccelerator } from "../accelerators.ts";
import { nodePath, ownerLabel, unreadZone } from "../cloud.ts";
import { sortBy } from "../collections.ts";
import { hasExpired, timeOf } from "../expiry.ts";
import { Grant, type Use } from "../grant.ts";
import { type Guard, guardOf, howToLift } from "../guards.ts";
import { nodePrefix, type Slice } from "../layout.ts";
import type { Offer } from "../seats.ts";
import { explain, retryAt, shortageKey } from "../shortage.ts";
import { namesOf } from "../text.ts";
import type { Finding, PlanInput, SlicePlan } from "./types.ts";

export const needsCreate = ({ condition }: Finding): boolean => ["missing", "dead", "outdated"].includes(condition);

function useOf({ node, request, slice, hiddenIn }: Finding): Use | undefined {
  if (slice && hiddenIn) return { ...slice.pool, zone: hiddenIn };
  const build = node ?? request;
  const acceleratorType = findAccelerator(build?.acceleratorType ?? "") ?? slice?.pool.acceleratorType;
  if (!build || !acceleratorType) return undefined;
  return { acceleratorType, zone: build.zone, capacity: build.capacity, externalIps: build.externalIps };
}

/** The grant less what these slices already hold. */
function grantAfter(findings: readonly Finding[], { desired }: PlanInput): Grant {
  const grant = new Grant(desired.config.limits);
  if (grant.isUnlimited) return grant;
  for (const finding of findings) {
    const use = finding.condition === "foreign" ? undefined : useOf(finding);
    if (use) grant.take(use);
  }
  return grant;
}

/** The rate limit is the whole project's, so it says nothing about a zone. */
function refusedAt({ poolName }: Slice, zone: string, { shortages }: PlanInput): number {
  const shortage = shortages[shortageKey(poolName, zone)];
  return shortage && shortage.kind !== "rate-limit" ? shortage.at : 0;
}

/** The zone refused longest ago, or never, so that one that stays empty cannot starve the others. */
function bestZone(slice: Slice, grant: Grant, input: PlanInput, replacing?: Use): string | undefined {
  const affordable = slice.pool.zone.filter((zone) => grant.fits({ ...slice.pool, zone }, replacing));
  const begun = input.repair && input.isUnderWay ? input.ledger.slices[slice.name]?.zone : undefined;
  const order = (zone: string): number[] => [
    Number(zone !== begun),
    Number(!isRead(slice, zone, input)),
    refusedAt(slice, zone, input),
  ];
  return sortBy(affordable, order)[0];
}

const isRead = ({ name }: Slice, zone: string, { cloud, desired }: PlanInput): boolean =>
  !unreadZone(cloud, zone, nodePrefix(desired.config) + name);

/** Whether its node is to be deleted whatever this plan makes of it. A person's run may take back what only a run meant to do. */
export function isCondemned({ name, node }: Finding, { ledger, repair, isUnderWay }: PlanInput): boolean {
  const { deleting, runDeletes } = ledger.slices[name] ?? {};
  const isBinding = isUnderWay && (repair || runDeletes !== "alone");
  return Boolean(node && (repair?.condemned.includes(name) || (isBinding && deleting === node.id)));
}

export function offersOf(findings: readonly Finding[], input: PlanInput): Map<string, Offer> {
  const grant = grantAfter(
    findings.filter((finding) => !needsCreate(finding)),
    input,
  );
  const unfit = new Set(input.repair?.unfit);
  const delayOf = (finding: Finding): Offer["delay"] => {
    const { name, slice, condition, node, request, holds } = finding;
    // A slice that does not answer yet is no nearer than one that is still being created.
    if (condition === "ready") return isCondemned(finding, input) ? undefined : [unfit.has(name) ? 1 : 0, 0];
    if (!slice || condition === "foreign" || condition === "unread" || (["busy", "dead"].includes(condition) && holds))
      return undefined;
    if (node?.phase === "creating" || request?.phase === "granting") return [1, 0];
    const zone = condition === "queued" ? (node ?? request)?.zone : bestZone(slice, grant, input);
    if (zone && !isRead(slice, zone, input)) return undefined;
    return zone ? [2, refusedAt(slice, zone, input)] : [3, 0];
  };
  return new Map(findings.map((finding) => [finding.name, { holds: finding.holds, delay: delayOf(finding) }]));
}

/** Flex-start is bought for a length of time. Only work, or a person, asks for another. */
function keepsSpare(finding: Finding, { repair }: PlanInput): boolean {
  const { idle, capacity } = finding.slice?.pool ?? {};
  return idle === "keep" && !(repair && capacity === "flex-start" && needsCreate(finding));
}

function holdsResults({ name, condition }: Finding, { repair, learnt, ledger }: PlanInput): boolean {
  const unsaved = (repair ?? learnt)?.unsaved;
  return condition === "ready" && (unsaved ? unsaved.includes(name) : ledger.slices[name]?.unsaved === true);
}

/** While the plan may yet be taken back, it costs no live slice. */
export function whyNothingGoes({ ledger, repair, rollout = ledger }: PlanInput): string | undefined {
  if (repair && ledger.isGoing) return undefined;
  if (repair && ledger.isRebuilt) return "the plan has been rebuilt from an old copy";
  return rollout.trial && "the edit is still on trial";
}

export function chooseActions(
  findings: readonly Finding[],
  working: ReadonlySet<string>,
  input: PlanInput,
): { slices: SlicePlan[]; excesses: string[] } {
  const guardOn = ({ node, nodeName, hiddenIn }: Finding): Guard | undefined =>
    hiddenIn
      ? input.applied.guards?.get(nodePath(input.desired.project, { zone: hiddenIn, name: nodeName }))
      : guardOf(node, input.desired.project, input.applied.guards);
  // Being idle is no one's wish to delete it, so a slice with a guard stays as a spare.
  const isIdle = (finding: Finding): boolean =>
    !keepsSpare(finding, input) && !working.has(finding.name) && guardOn(finding) === undefined;
  const isGoing = input.repair && input.ledger.isGoing;
  const doubtOf = ({ name }: Finding): string | undefined =>
    whyNothingGoes(input) ?? (input.learnt?.kept?.includes(name) ? "its outputs are not saved" : undefined);
  const isWanted = (finding: Finding): boolean =>
    finding.slice !== undefined && !isGoing && (!isIdle(finding) || holdsResults(finding, input));
  // Pulumi creates before it deletes, so slices on their way out still count against what may be created now.
  const grantNow = grantAfter(findings, input);
  const grantAtEnd = grantAfter(
    findings.filter((finding) => isWanted(finding) && !needsCreate(finding)),
    input,
  );

  const plans = new Map<string, SlicePlan>();
  const mostPressing = (f: Finding): number[] => [f.slice?.pool.zone.length ?? 0, Number(!working.has(f.name))];
  for (const finding of sortBy(findings, mostPressing)) {
    const { slice, node, request, condition, inState } = finding;
    const [zone, doubt] = [(node ?? request)?.zone ?? "", doubtOf(finding)];
    if (finding.hiddenIn) {
      const unwanted = !isWanted(finding);
      plans.set(finding.name, { ...finding, zone: finding.hiddenIn, action: "wait", clear: false, unwanted });
    } else if (!slice || !isWanted(finding)) {
      if (!node && !request) continue;
      // Even one that could be adopted: it becomes ours to delete only once it has been put to use.
      if (!inState && (node ?? request)?.labels[ownerLabel] !== input.ledger.owner) continue;
      const unsettled = ["creating", "deleting", "granting"].includes((node ?? request)?.phase ?? "");
      const action = condition === "foreign" || unsettled || doubt ? "wait" : "release";
      const clear = action === "release" && !inState;
      plans.set(finding.name, { ...finding, reason: finding.reason ?? doubt, zone, action, unwanted: true, clear });
    } else if (doubt && condition === "outdated") {
      plans.set(finding.name, { ...finding, zone, action: "wait", clear: false, reason: doubt });
    } else if (needsCreate(finding)) {
      const replacing = useOf(finding);
      const zoneNow = bestZone(slice, grantNow, input, replacing);
      const zoneAtEnd = zoneNow ?? bestZone(slice, grantAtEnd, input) ?? slice.pool.zone[0] ?? "";
      if (zoneNow && !isRead(slice, zoneNow, input)) {
        grantAtEnd.take({ ...slice.pool, zone: zoneNow });
        // An entry that named that zone would say that the slice may be in it.
        const known = zone || input.ledger.slices[finding.name]?.zone;
        const reason = `${zoneNow} cannot be read`;
        if (known) plans.set(finding.name, { ...finding, zone: known, action: "wait", clear: false, reason });
        continue;
      }
      if (zoneNow) grantNow.take({ ...slice.pool, zone: zoneNow }, replacing);
      grantAtEnd.take({ ...slice.pool, zone: zoneAtEnd });
      const reason = "it does not fit tpu-fleet:limits until other slices are released";
      plans.set(
        finding.name,
        zoneNow
          ? obtain(finding, slice, zoneNow, input)
          : { ...finding, zone: zone || zoneAtEnd, action: "wait", clear: false, reason },
      );
    } else {
      const action = condition !== "ready" ? "wait" : inState ? "keep" : "import";
      plans.set(finding.name, { zone, action, clear: false, unsaved: isIdle(finding) || undefined, ...finding });
    }
  }
  const slices = findings.flatMap(({ name }) => plans.get(name) ?? []);
  return { slices, excesses: [...guardRefusals(slices, guardOn), ...grantAtEnd.excesses()] };
}

/** The engine would object only after the ledger is saved. A retained node may leave, but its name stays taken. */
function* guardRefusals(
  slices: readonly SlicePlan[],
  guardOn: (finding: Finding) => Guard | undefined,
): Generator<string> {
  for (const guard of ["protect", "retainOnDelete"] as const) {
    const doomed = slices
      .filter((plan) => guardOn(plan) === guard && plan.condition !== "foreign" && plan.node?.phase !== "deleting")
      .filter(({ unwanted, condition }) => (unwanted ? guard === "protect" : condition === "outdated"));
    if (doomed.length > 0)
      yield `this change would delete ${namesOf(doomed)}, which Pulumi's ${guard} forbids: undo it, or ${howToLift[guard]}`;
  }
}

function obtain(finding: Finding, slice: Slice, zone: string, input: PlanInput): SlicePlan {
  const { desired, repair, shortages, applied, now } = input;
  const occupant = finding.node ?? finding.request;
  const ask = slice.pool.queued ? "request" : "create";
  if (!repair) {
    const byEngine = finding.inState && !finding.request && !slice.pool.queued;
    // The engine would leave a dead node with `retainOnDelete` in its successor's way.
    const isGuarded = finding.node !== undefined && applied.guards?.has(nodePath(desired.project, finding.node));
    const clear = occupant !== undefined && (!byEngine || Boolean(isGuarded));
    return { ...finding, zone, action: byEngine ? "replace" : ask, clear };
  }
  // An engine-driven replacement that fails or is killed can leak the node, so the watchdog deletes it first.
  if (occupant) return { ...finding, zone: occupant.zone, action: "wait", clear: false };
  const waiting = { ...finding, zone, action: "wait", clear: false } as const;
  if (hasExpired(desired.config.limits, timeOf(input.cloud, now))) return { ...waiting, reason: "the grant has ended" };
  const rateLimits = Object.values(shortages).filter(({ kind }) => kind === "rate-limit");
  for (const shortage of [shortages[shortageKey(slice.poolName, zone)], ...rateLimits]) {
    const due = shortage ? retryAt(shortage, desired.config.watchdog.backoff) : now;
    if (shortage && due > now) return { ...waiting, reason: explain(shortage, zone), retryAt: due };
  }
  return { ...finding, zone, action: ask, clear: false };
}
