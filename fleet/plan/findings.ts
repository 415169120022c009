// Matches the cloud's nodes and requests to slices, and says what condition each slice is in.

import {
  type Build,
  type Cloud,
  isDead,
  isSpent,
  lastSeenNodes,
  mismatches,
  nodePath,
  ownerLabel,
  type QueuedRequest,
  type TpuNode,
} from "../cloud.ts";
import { digest, groupBy } from "../collections.ts";
import type { Pool } from "../config/pool.ts";
import { layoutOf, nodePrefix, type Slice } from "../layout.ts";
import type { Finding, PlanInput } from "./types.ts";
import { hidingZone } from "./unread.ts";

type Verdict = Pick<Finding, "condition" | "holds" | "reason">;

export function findSlices(input: PlanInput): Finding[] {
  const { desired, cloud, ledger, applied } = input;
  const layout = layoutOf(desired.config);
  const nodes = groupBy(cloud.nodes, ({ name }) => name);
  const requests = groupBy(cloud.requests, ({ name }) => name);
  const isOurs = (build: Build): boolean => build.labels[ownerLabel] === ledger.owner;

  return [...new Set([...layout.keys(), ...Object.keys(ledger.slices)])].map((name): Finding => {
    const slice = layout.get(name);
    const nodeName = nodePrefix(desired.config) + name;
    // Names are unique only within a zone.
    const pick = <T extends Build>(namesakes: readonly T[] = []): T | undefined =>
      namesakes.find(({ zone }) => zone === ledger.slices[name]?.zone) ??
      namesakes.find(isOurs) ??
      namesakes.find(({ zone }) => slice?.pool.zone.includes(zone));
    const node = keptWaiting(pick(nodes.get(nodeName)), slice);
    const request = pick(requests.get(nodeName));
    const inState = node !== undefined && applied.nodes.has(nodePath(desired.project, node));

    const occupant = node ?? request;
    const hiddenIn = hidingZone({ name, nodeName }, occupant, input);
    if (hiddenIn) {
      const inState = applied.nodes.has(nodePath(desired.project, { zone: hiddenIn, name: nodeName }));
      const reason = `${hiddenIn} cannot be read`;
      return { name, nodeName, slice, inState, condition: "unread", holds: true, reason, hiddenIn };
    }
    const objection = occupant && !isOurs(occupant) ? objectionTo(occupant, node, slice, inState) : undefined;
    const { condition, holds, reason }: Verdict = objection
      ? // Someone may only have taken our label off a node that still runs our jobs.
        { condition: "foreign", holds: inState && !occupant?.labels[ownerLabel], reason: objection }
      : node
        ? judgeNode(node, name, input)
        : judgeRequest(request, slice);
    return { name, nodeName, slice, node, request, inState, condition, holds, reason };
  });
}

/** A group goes on asking through a stockout. With no other zone to try, its successor could only ask again. */
function keptWaiting(node: TpuNode | undefined, slice: Slice | undefined): TpuNode | undefined {
  const isShort = node?.phase === "failed" && node.failure?.kind === "stockout";
  return isShort && slice?.pool.zone.every((zone) => zone === node.zone) ? { ...node, phase: "waiting" } : node;
}

function judgeRequest(request: QueuedRequest | undefined, slice: Slice | undefined): Verdict {
  if (!request) return { condition: "missing", holds: false };
  const reason = `its request is ${request.state}`;
  if (isSpent(request)) return { condition: "dead", holds: false, reason };
  const changed = slice ? mismatches(request, slice.pool) : [];
  // A request that is being granted cannot be withdrawn, so an edit to it is refused.
  return changed.length > 0 && request.phase === "waiting"
    ? { condition: "outdated", holds: false, reason: `${changed.join(" and ")} changed` }
    : { condition: "queued", holds: false, reason };
}

/** Why something without our label cannot be used, unless it can be adopted. */
function objectionTo(
  build: Build,
  node: TpuNode | undefined,
  slice: Slice | undefined,
  inState: boolean,
): string | undefined {
  const subject = `${node ? "node" : "queued request"} ${build.name} in ${build.zone}`;
  const owner = build.labels[ownerLabel];
  const wayOut = inState
    ? "remove it from this stack with pulumi state delete"
    : "set tpu-fleet:namePrefix or rename the pool";
  if (owner) return `${subject} belongs to another stack (${owner}): ${wayOut}`;
  if (!node || !slice) return `${subject} does not carry this stack's label: ${wayOut}`;
  if (!slice.pool.adopt)
    return `${subject} does not carry this stack's label: set adopt: true on the pool, or ${wayOut}`;
  const differing = mismatches(node, slice.pool);
  if (differing.length > 0)
    return `${subject} cannot be adopted, because its ${differing.join(" and ")} is not the pool's`;
  return node.phase === "up" ? undefined : `${subject} cannot be adopted while it is ${node.state}`;
}

function judgeNode(node: TpuNode, name: string, input: PlanInput): Verdict {
  if (isSpent(node)) return { condition: "dead", holds: !isDead(node), reason: `it is ${node.state}` };
  const changed = condemningChanges(node, name, input);
  if (changed.length > 0 && node.phase !== "creating" && node.phase !== "deleting")
    return { condition: "outdated", holds: node.phase !== "waiting", reason: `${changed.join(" and ")} changed` };
  if (node.phase === "up" && node.workers.length > 0) return { condition: "ready", holds: true };
  if (node.phase === "waiting") return { condition: "queued", holds: false, reason: `it is ${node.state}` };
  const holds = node.phase !== "creating" && !input.repair?.dead.includes(node.id);
  return { condition: "busy", holds, reason: `it is ${node.state}` };
}

/**
 * A live node is replaced only if a person changed a setting and the node is seen not to have the new value.
 * Either alone could be the API's spelling, a transform or a default that moved.
 */
export function condemningChanges(node: TpuNode, name: string, { desired, ledger }: PlanInput): string[] {
  const slice = layoutOf(desired.config).get(name);
  const before = slice && ledger.desired.config.quota[slice.poolName];
  if (!slice || !before) return [];
  const condemned = ledger.slices[name]?.replacing === node.id;
  if (!condemned && before === slice.pool) return [];
  return condemned ? mismatches(node, slice.pool) : editedMismatches(node, before, slice.pool);
}

/** The settings that a person has just changed, and in which this node or request is not what they now ask for. */
export function editedMismatches(build: Build, before: Pool, after: Pool): (keyof Pool)[] {
  return mismatches(build, after).filter((key) => digest([before[key]]) !== digest([after[key]]));
}

/** By slice. Jobs in a zone that cannot be read are still restarted where they last were, which the runner checks. */
export function upNodes(findings: readonly Finding[], owner: string, cloud?: Cloud): Map<string, TpuNode> {
  const remembered = (cloud ? lastSeenNodes(cloud) : []).filter(
    ({ phase, labels }) => phase === "up" && labels[ownerLabel] === owner,
  );
  return new Map(
    findings.flatMap(({ name, nodeName, node, condition, hiddenIn }) => {
      const up = hiddenIn ? remembered.find((old) => old.name === nodeName && old.zone === hiddenIn) : node;
      return up && (hiddenIn || condition === "ready") ? [[name, up]] : [];
    }),
  );
}

/** It has a TPU that works or soon will, or a place in the queue. Neither may be had again. */
export function isLive({ condition, node, request }: Finding): boolean {
  const phase = (node ?? request)?.phase ?? "";
  return (
    ["ready", "busy", "outdated", "queued", "unread"].includes(condition) && !["deleting", "suspending"].includes(phase)
  );
}
