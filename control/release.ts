// The last look at the nodes that Pulumi is about to drop. It deletes them by name, long after the plan was made.
import pLimit from "p-limit";
import { locationOf, ownerLabel, type TpuNode } from "../fleet/cloud.ts";
import { UserError } from "../fleet/errors.ts";
import { guardOf } from "../fleet/guards.ts";
import { nodePrefix } from "../fleet/layout.ts";
import type { Plan } from "../fleet/plan/types.ts";
import type { FleetState, Slices } from "./ports.ts";
import { disown } from "./removal.ts";

/** Throws rather than let a stranger's node be deleted, since a run that fails deletes nothing. */
export async function vetReleases(
  { slices, ledger }: Plan,
  state: FleetState,
  api: Slices,
  inScope: (slice: string) => boolean,
): Promise<void> {
  const { config } = ledger.desired;
  const declared = new Set(
    slices.filter((s) => s.action !== "release" && s.inState).map(({ zone, nodeName }) => `${zone}/${nodeName}`),
  );
  const dropped = [...state.nodes]
    .map(locationOf)
    .filter(({ zone, name }) => !declared.has(`${zone}/${name}`) && inScope(name.slice(nodePrefix(config).length)));
  const nodes = (await pLimit(16).map(dropped, (at) => api.getNode(at))).flatMap((node) => node ?? []);
  const isRetained = (node: TpuNode): boolean => guardOf(node, api.project, state.guards) === "retainOnDelete";

  const strangers = nodes.filter((node) => node.labels[ownerLabel] !== ledger.owner && !isRetained(node));
  if (strangers.length > 0)
    throw new UserError(
      `${strangers.map(({ name, zone }) => `${name} in ${zone}`).join(", ")}: no longer this stack's, so nothing was ` +
        "released. Remove it from this stack with pulumi state delete, and run up again.",
    );
  const released = new Set(slices.flatMap(({ action, node }) => (action === "release" && node ? node.id : [])));
  const leaving = nodes.filter((node) => isRetained(node) && released.has(node.id));
  await pLimit(16).map(leaving, (node) => disown(api, node, ledger.owner));
}
