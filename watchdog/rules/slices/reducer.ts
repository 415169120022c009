// What has become of each slice's node, and which of those that are still up should go.

import { lastReached } from "../../../fleet/applied.ts";
import { isChanging } from "../../../fleet/cloud.ts";
import type { History, SliceHistory } from "../../../fleet/history.ts";
import { locate } from "../../../fleet/layout.ts";
import type { Ledger } from "../../../fleet/ledger.ts";
import type { Finding } from "../../../fleet/plan/types.ts";
import { neverReady, type Refusal } from "../../../fleet/shortage.ts";
import type { DeleteAction } from "../../types.ts";
import { type Decided, Draft, type Situation } from "../draft.ts";
import { endGrant } from "./grant.ts";
import { notePulses } from "./pulse.ts";
import { tendResults } from "./results.ts";
import { endRun } from "./run-end.ts";
import { tendSickness } from "./sickness.ts";
import { tendSpotNode } from "./spot.ts";

export interface SlicesDecided extends Decided<History["slices"]> {
  /** By slice, why its jobs are down, as an event's kind. */
  readonly lost: ReadonlyMap<string, string>;
  /** Creates that have come to nothing, and when each began. */
  readonly refused: readonly (Refusal & { readonly since: number })[];
  readonly condemned: readonly Condemned[];
  /** Those that should be given no new work. */
  readonly unfit: ReadonlySet<string>;
  /** Those that the end of the grant, or of their run, releases or has released. No other rule may give them work, or miss them. */
  readonly ending: ReadonlySet<string>;
  /** Those that hold results which are not safe yet. */
  readonly unsaved: ReadonlySet<string>;
  /** Those whose hosts all answer, and that have been up for a healthy spell. */
  readonly proven: ReadonlySet<string>;
}

/** A live slice for the repairs reducer to delete. */
export type Condemned = { readonly finding: Finding } & Omit<DeleteAction, "kind" | "slice">;

export class SlicesDraft extends Draft<History["slices"]> implements SlicesDecided {
  readonly lost = new Map<string, string>();
  readonly refused: SlicesDecided["refused"][number][] = [];
  readonly condemned: Condemned[] = [];
  readonly unfit = new Set<string>();
  readonly ending = new Set<string>();
  readonly unsaved = new Set<string>();
  readonly proven = new Set<string>();

  of(name: string): SliceHistory {
    this.history.byName[name] ??= {};
    return this.history.byName[name];
  }

  /** Whether we have asked for that node's deletion. */
  hasDeleted(name: string, nodeId: string | undefined): boolean {
    return nodeId !== undefined && this.seen.before.repairs.bySlice[name]?.deletes?.key === nodeId;
  }
}

export function reduceSlices(seen: Situation): SlicesDecided {
  const draft = new SlicesDraft(seen, seen.before.slices);
  draft.history.byName = Object.fromEntries(seen.findings.map(({ name }) => [name, draft.of(name)]));
  draft.history.trustedSince = seen.readFailure ? undefined : (draft.history.trustedSince ?? seen.now);
  for (const finding of seen.findings) {
    if (finding.hiddenIn) draft.unfit.add(finding.name);
    else noteNode(draft, finding);
    notePulses(draft, finding);
  }
  endGrant(draft);
  const staying = (): Finding[] => seen.findings.filter(({ name }) => !draft.ending.has(name));
  for (const finding of staying()) endRun(draft, finding);
  tendResults(draft);
  for (const finding of staying()) {
    draft.of(finding.name).savingSince = undefined;
    tendSpotNode(draft, finding);
    tendReplacement(draft, finding);
  }
  tendSickness(draft);
  for (const finding of seen.findings) noteFate(draft, finding);
  return draft;
}

/** Google keeps no word of a preemption once the node is gone. */
function noteFate(draft: SlicesDraft, finding: Finding): void {
  const { name, slice, node, hiddenIn } = finding;
  const { ledger, applied, before, reclaimed, outcomes } = draft.seen;
  const past = draft.of(name);
  const last = before.slices.byName[name]?.node ?? lastReached(applied, slice?.hosts[0]);
  const isPreempted =
    draft.lost.get(name) === "preempted" ||
    (node && reclaimed?.get(node.id)) ||
    outcomes.some(({ foundDead }) => foundDead?.includes(name));
  if (past.readySince !== undefined) past.fate = undefined;
  else if (isLetGo(finding, undefined, ledger)) past.fate = "let-go";
  else if (isPreempted) past.fate = "preempted";
  // A first create that is refused was never the slice's node.
  else if (last && last !== node?.id && !hiddenIn && lastReached(applied, slice?.hosts[0]))
    past.fate ??= isLetGo(finding, last, ledger) || draft.hasDeleted(name, last) ? "let-go" : "vanished";
}

function tendReplacement({ seen, condemned }: SlicesDraft, finding: Finding): void {
  const { name, node } = finding;
  if (!node || isChanging(node) || seen.ledger.slices[name]?.toReplace !== node.id) return;
  condemned.push({ finding, why: "someone ran tpu-fleet replace", drains: true });
}

export function deadNodes({ byName }: History["slices"]): string[] {
  return Object.values(byName).flatMap(({ dead, node }) => (dead && node ? node : []));
}

/** A run saves its plan before it deletes, so this holds even if no watchdog saw that run. */
function isLetGo({ name, slice }: Finding, nodeId: string | undefined, { slices, placements }: Ledger): boolean {
  const { replacing, deleting, unsaved } = slices[name] ?? {};
  if (nodeId && [replacing, deleting].includes(nodeId)) return true;
  const hasWork = Object.values(placements).some(({ hosts }) => hosts.some((host) => locate(host).slice === name));
  return slice?.pool.idle === "release" && !hasWork && !unsaved;
}

/** Compares the slice's node with the one last seen. */
function noteNode(draft: SlicesDraft, finding: Finding): void {
  const { name, slice, node, request, condition } = finding;
  const { now, ledger, applied, lockHolder } = draft.seen;
  const past = draft.of(name);
  const setUpOn = lastReached(applied, slice?.hosts[0]);
  const lose = (kind: string, what: string): void => {
    draft.events.push({ kind, slice: name, zone: node?.zone ?? ledger.slices[name]?.zone, message: `${name} ${what}` });
    draft.lost.set(name, kind);
  };
  noteCreate(draft, finding, setUpOn);
  const isGoing = !node || node.phase === "deleting";
  const isMissed = isGoing && slice && past.readySince !== undefined && !isLetGo(finding, past.node, ledger);
  if (isMissed && !draft.hasDeleted(name, past.node)) {
    // A person's run may be replacing it, which is no news.
    if (lockHolder) draft.lost.set(name, "vanished");
    // The queue deletes a preempted node by itself.
    else if (request?.phase === "suspending" || request?.phase === "dead") lose("preempted", "was preempted");
    else lose("vanished", node ? "is being deleted, and not by the watchdog" : "has vanished");
  }
  const isUp = node?.phase === "up" && !node.inMaintenance;
  if (!isUp && (past.readySince !== undefined || (condition === "dead" && !past.dead))) past.lostAt = now;
  if (past.node !== node?.id) {
    if (past.savingSince !== undefined) draft.lost.set(name, "released");
    const forgotten = {
      dead: false,
      unhealthy: undefined,
      pulses: undefined,
      readySince: undefined,
      unsaved: undefined,
      saves: undefined,
    };
    Object.assign(past, { ...forgotten, node: node?.id, booting: setUpOn !== node?.id });
  }
  if (node?.phase === "dead" && condition === "dead" && !past.dead) {
    past.dead = true;
    // A group that we delete is without VMs just before it goes.
    if (!draft.hasDeleted(name, node.id)) lose(node.failure ? "faulty" : "preempted", `is ${node.state}`);
  } else if (node?.phase === "broken" && past.readySince !== undefined) lose("faulty", `is ${node.state}`);
  if (node?.inMaintenance || node?.phase === "repairing") draft.lost.set(name, "maintenance");
  // A node that is only called unhealthy keeps its machines until it is seen to be back.
  if (node?.phase === "repairing" || (isUp && past.inMaintenance)) past.booting = true;
  past.inMaintenance = node?.inMaintenance || undefined;
  if (isUp) past.unhealthy = undefined;
  past.readySince = isUp ? (past.readySince ?? now) : undefined;
  past.deletingSince = node?.phase === "deleting" ? (past.deletingSince ?? now) : undefined;
}

/** A refusal takes minutes, long after the run has stopped waiting, and its node may go well before Google says why. */
function noteCreate(draft: SlicesDraft, { name, slice, node, condition }: Finding, setUpOn: string | undefined): void {
  const { now } = draft.seen;
  const past = draft.of(name);
  const { coming } = past;
  const isSame = node?.id === past.node;
  if (node?.phase === "creating" && isSame && coming) return;
  past.coming = node?.phase === "creating" && condition !== "foreign" ? { zone: node.zone, since: now } : undefined;
  const hasGone = !node || (isSame && (node.phase === "deleting" || condition === "dead"));
  // It may have come up, and been set up, while no one was watching.
  if (!coming || !slice || !hasGone || setUpOn === past.node || node?.phase === "failed") return;
  const { zone } = coming;
  draft.refused.push({ ...coming, slice, reason: neverReady, at: now });
  draft.events.push({
    kind: "refused",
    slice: name,
    zone,
    message: `${name} was refused in ${zone}: it never became READY`,
  });
}
