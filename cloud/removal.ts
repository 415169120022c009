// Every delete that does not go through Pulumi's provider.
import { setTimeout as sleep } from "node:timers/promises";
import pLimit from "p-limit";
import { type Build, ownerLabel, type QueuedRequest, type TpuNode } from "../fleet/cloud.ts";
import { UserError } from "../fleet/errors.ts";
import { ApiError } from "./google.ts";
import type { TpuApi } from "./tpu.ts";
import type { Operation } from "./tpu-wire.ts";

export interface Doomed {
  readonly node?: TpuNode;
  readonly request?: QueuedRequest;
}

/**
 * Begins to delete exactly what was seen. Names repeat and states change, so it looks once more,
 * and does nothing if the node is another one by now or is in another state.
 */
export async function beginRemoval(api: TpuApi, { node, request }: Doomed): Promise<Operation | undefined> {
  if (node) {
    const current = await api.getNode(node);
    if (current?.id !== node.id || current.state !== node.state) return undefined;
    return request ? api.deleteRequest(request, true) : api.deleteNode(node);
  }
  const current = request && (await api.getRequest(request));
  if (!current || current.createdAt !== request.createdAt || current.state !== request.state) return undefined;
  return api.deleteRequest(request, false);
}

interface SweepScope {
  readonly owner: string;
  readonly zones: readonly string[];
}

/** `others` are the nodes in those zones that lack the owner's label. */
export async function listOwned(
  api: TpuApi,
  { owner, zones }: SweepScope,
): Promise<{ nodes: TpuNode[]; requests: QueuedRequest[]; others: TpuNode[] }> {
  const isOurs = ({ labels }: Build): boolean => labels[ownerLabel] === owner;
  const requests = (await Promise.all(zones.map((zone) => api.listRequests(zone)))).flat();
  const all = (await Promise.all(zones.map((zone) => api.listNodes(zone)))).flat();
  return { requests: requests.filter(isOurs), nodes: all.filter(isOurs), others: all.filter((node) => !isOurs(node)) };
}

/** Deletes every node and request with this owner's label, waiting out those that are still being created. */
export async function sweep(
  api: TpuApi,
  scope: SweepScope,
  say: (line: string) => void,
  signal?: AbortSignal,
): Promise<void> {
  const deadline = Date.now() + 20 * 60_000;
  const announced = new Set<string>();
  let lastRefusal = "";
  const tolerate = (error: unknown): undefined => {
    if (!(error instanceof ApiError) || error.status === 401 || error.status === 403) throw error;
    if (!lastRefusal) say(`still trying: ${error.message}`);
    lastRefusal = error.message;
  };
  for (let waitMs = 100; ; waitMs = Math.min(2 * waitMs, 5000)) {
    // A zone that cannot be read must not keep the others billing.
    const unread: string[] = [];
    const lists = await Promise.all(
      scope.zones.map((zone) =>
        listOwned(api, { ...scope, zones: [zone] }).catch((error: unknown) => {
          unread.push(`whatever is in ${zone}`);
          return tolerate(error);
        }),
      ),
    );
    const nodes = lists.flatMap((list) => list?.nodes ?? []);
    const requests = lists.flatMap((list) => list?.requests ?? []);
    const left = [...[...requests, ...nodes].map(({ name }) => name), ...unread];
    if (left.length === 0) return;
    if (Date.now() > deadline || signal?.aborted)
      throw new UserError(`These could not be deleted and may still bill: ${left.join(", ")}. ${lastRefusal}`);

    // Requests go first, or they would bring new nodes.
    const due: Build[] = [...requests, ...nodes.filter((node) => !requests.some(({ name }) => name === node.request))];
    await pLimit(16).map(
      due.filter(({ state }) => state !== "DELETING"),
      async (build) => {
        if (!announced.has(build.name)) say(`deleting ${build.name} in ${build.zone}`);
        announced.add(build.name);
        await ("id" in build ? api.deleteNode(build) : api.deleteRequest(build, true)).catch(tolerate);
      },
    );
    await sleep(waitMs);
  }
}
