// Pulumi's own `protect` and `retainOnDelete`. The engine honours them, and so must every delete that goes around it.
import { isSpent, nodePath, type TpuNode } from "./cloud.ts";

export type Guard = "protect" | "retainOnDelete";

/** By the path of the node. */
export type Guards = ReadonlyMap<string, Guard>;

/** What keeps this node from being deleted. Nothing keeps a dead one, which only holds quota and a name. */
export function guardOf(node: TpuNode | undefined, project: string, guards: Guards | undefined): Guard | undefined {
  return node && !isSpent(node) ? guards?.get(nodePath(project, node)) : undefined;
}

export const howToLift: Readonly<Record<Guard, string>> = {
  protect: "run pulumi state unprotect on it, and take protect out of the program if it is there",
  retainOnDelete: "take retainOnDelete out of the program, and run up",
};
