// Deletes that do not go through Pulumi's provider.
import { isSpent, ownerLabel, type QueuedRequest, type TpuNode } from "../fleet/cloud.ts";
import { ApiError, UserError } from "../fleet/errors.ts";
import type { Operation, Slices } from "./ports.ts";

export interface Removal {
  readonly node?: TpuNode;
  readonly request?: QueuedRequest;
}

const deleteMs = 20 * 60_000;

/** Names repeat and states change, so a delete looks once more. */
export async function isAsSeen(slices: Slices, node: TpuNode): Promise<boolean> {
  const current = await slices.getNode(node);
  return current?.id === node.id && current.state === node.state;
}

/** Begins to delete exactly what was seen, and does nothing if that is another one by now or is in another state. */
export async function beginRemoval(slices: Slices, { node, request }: Removal): Promise<Operation | undefined> {
  if (node) {
    if (!(await isAsSeen(slices, node))) return undefined;
    return request ? slices.deleteRequest(request, true) : slices.deleteNode(node);
  }
  const current = request && (await slices.getRequest(request));
  if (!current || current.createdAt !== request.createdAt || current.state !== request.state) return undefined;
  return slices.deleteRequest(request, false);
}

/** Resolves to whether it is gone. If it was spared, a successor that was made in another zone would leave it to bill. */
export async function deleteAndWait(slices: Slices, { node, request }: Removal): Promise<boolean> {
  const operation = await beginRemoval(slices, { node, request });
  if (operation && !(await operation.end(deleteMs))) throw new ApiError(undefined, "its delete took over 20 minutes");
  const isLeft =
    (node && (await slices.getNode(node))?.id === node.id) || (request && (await slices.getRequest(request)));
  return !isLeft;
}

/** Lets a node that is kept leave the fleet. With the label, the watchdog or a sweep would delete it after all. */
export async function disown(slices: Pick<Slices, "patchNode">, node: TpuNode, owner: string): Promise<void> {
  const { [ownerLabel]: label, ...labels } = node.labels;
  if (label !== owner || isSpent(node) || node.phase === "deleting") return;
  if (node.phase !== "up")
    throw new UserError(
      `${node.name} has retainOnDelete, and cannot leave the fleet while it is ${node.state}. Try again once it is READY.`,
    );
  await slices.patchNode(node, { labels, metadata: node.metadata });
}
