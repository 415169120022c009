// Finds and deletes whatever carries a stack's label in one API, for `down` and for a destroy.
import pLimit from "p-limit";
import { systemClock } from "../control/clock.ts";
import { tries } from "../control/retry.ts";
import { type Build, isChanging, ownerLabel, type QueuedRequest, type TpuNode } from "../fleet/cloud.ts";
import { ApiError, UserError } from "../fleet/errors.ts";
import { type Guards, guardOf } from "../fleet/guards.ts";
import { once } from "../fleet/memo.ts";
import type { SliceApi } from "./api.ts";

export interface SweepScope {
  readonly owner: string;
  readonly zones: readonly string[];
  /** Nodes that may exist. A list can leave one out, so these are also asked for by name. */
  readonly names?: readonly string[];
  readonly guards?: Guards;
}

export interface Owned {
  readonly nodes: readonly TpuNode[];
  readonly requests: readonly QueuedRequest[];
  /** The nodes that are not to be deleted: they lack the owner's label, or have a guard. */
  readonly others: readonly TpuNode[];
  /** The zones that could not be read, and why. */
  readonly unread: readonly { readonly zone: string; readonly error: ApiError }[];
}

/** A zone that cannot be read hides only what is in it. */
export async function listOwned(api: SliceApi, { owner, zones, names = [], guards }: SweepScope): Promise<Owned> {
  const unread: Owned["unread"][number][] = [];
  const read = async <T>(zone: string, ask: () => Promise<T>): Promise<T | undefined> => {
    if (unread.some((each) => each.zone === zone)) return undefined;
    return ask().catch((error: unknown) => {
      if (!(error instanceof ApiError) || error.status === 401) throw error;
      if (!unread.some((each) => each.zone === zone)) unread.push({ zone, error });
      return undefined;
    });
  };
  const inEveryZone = async <T>(list: (zone: string) => Promise<T[]>): Promise<T[]> =>
    (await Promise.all(zones.map((zone) => read(zone, () => list(zone))))).flatMap((items) => items ?? []);
  const isLabelled = ({ labels }: Build): boolean => labels[ownerLabel] === owner;

  const requests = await inEveryZone(async (zone) => api.listRequests?.(zone) ?? []);
  const listed = await inEveryZone((zone) => api.listNodes(zone));
  const present = new Set(listed.map(({ zone, name }) => `${zone}/${name}`));
  const found = new Set(listed.filter(isLabelled).map(({ name }) => name));
  const doubtful = names
    .flatMap((name) => (found.has(name) ? [] : zones.map((zone) => ({ zone, name }))))
    .filter(({ zone, name }) => !present.has(`${zone}/${name}`));
  const unlisted = await pLimit(16).map(doubtful, (at) => read(at.zone, () => api.getNode(at)));

  const all = [...listed, ...unlisted.flatMap((node) => node ?? [])];
  const isOurs = (node: TpuNode): boolean => isLabelled(node) && !guardOf(node, api.project, guards);
  const others = all.filter((node) => !isOurs(node));
  // Deleting a request deletes its node.
  const holdsAnother = ({ zone, name }: QueuedRequest): boolean =>
    others.some((node) => node.zone === zone && node.request === name);
  return {
    nodes: all.filter(isOurs),
    requests: requests.filter((request) => isLabelled(request) && !holdsAnother(request)),
    others,
    unread,
  };
}

const sweepMs = 20 * 60_000;
/** For a zone that cannot be read, once there is nothing else to wait for. */
const unreadMs = 10_000;
/** A request can be PROVISIONING for two hours, and then give a node that bills. */
const provisioningMs = 3 * 3_600_000;

/** Deletes every node and request with this owner's label, waiting out those that cannot be deleted yet. */
export async function sweep(
  api: SliceApi,
  scope: SweepScope,
  say: (line: string) => void,
  signal?: AbortSignal,
): Promise<void> {
  const began = Date.now();
  let deadline = began + sweepMs;
  let busyAt = began;
  const sayOnce = once(say);
  let names = scope.names ?? [];
  let refusal: ApiError | undefined;
  const note = (error: unknown): void => {
    if (!(error instanceof ApiError) || error.status === 401) throw error;
    if (!refusal) say(`still trying: ${error.message}`);
    refusal = error;
  };
  for await (const _ of tries(systemClock, { firstMs: 100, mostMs: 5000 })) {
    const { nodes, requests, unread } = await listOwned(api, { ...scope, names });
    if (unread.length === 0) names = nodes.map(({ name }) => name);
    for (const { error } of unread) note(error);
    // Requests go first, or they would bring new nodes.
    const due: Build[] = [...requests, ...nodes.filter((node) => !requests.some(({ name }) => name === node.request))];
    if (due.length + unread.length === 0) return;

    // Waiting does not cure a lack of permission.
    let forbidden = unread.filter(({ error }) => error.status === 403).length;
    await pLimit(16).map(due, async (build) => {
      const { name, zone, state, phase } = build;
      if (phase === "deleting" || signal?.aborted) return;
      if (phase === "granting") deadline = Math.min(Date.now() + sweepMs, began + provisioningMs);
      if (isChanging(build) && !api.deletesAtAnyTime) {
        const why = phase === "granting" ? ", which can last 2 hours. The node that it brings would bill" : "";
        return sayOnce(`waiting to delete ${name} in ${zone}: Google refuses while it is ${state}${why}`);
      }
      sayOnce(`deleting ${name} in ${zone}`);
      await ("id" in build ? api.deleteNode(build) : api.deleteRequest?.(build, true))?.catch((error: unknown) => {
        note(error);
        if (refusal?.status === 403) forbidden++;
      });
    });
    if (due.length > 0) busyAt = Date.now();
    if (
      Date.now() > Math.min(deadline, busyAt + unreadMs) ||
      signal?.aborted ||
      forbidden === due.length + unread.length
    ) {
      const left = [
        ...due.map(({ name, zone, state }) => `${name} in ${zone} (${state})`),
        ...unread.map(({ zone }) => `whatever is in ${zone}, which cannot be read`),
      ];
      throw new UserError(
        `This is incomplete. These are not deleted yet and may bill: ${left.join(", ")}. Run tpu-fleet down --confirm to finish. ${refusal?.message ?? ""}`.trim(),
      );
    }
  }
}
