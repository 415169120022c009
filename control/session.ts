import { type Cloud, lastSeenNodes, ownerLabel } from "../fleet/cloud.ts";
import { groupBy } from "../fleet/collections.ts";
import { type Target, targetsOn } from "../fleet/host-status.ts";
import { layoutOf, nodePrefix } from "../fleet/layout.ts";
import type { Ledger } from "../fleet/ledger.ts";
import type { Journal } from "./journal.ts";
import type { FleetState, Ports } from "./ports.ts";

/** A launched fleet: the ways to it, and its state as last read. */
export interface Session extends Ports {
  readonly state: FleetState;
  readonly ledger: Ledger;
  readonly journal: Journal;
}

/** Every host of our slices that are up, in fleet order, and then of those that have left the config. */
export function targetsOf({ desired, owner, slices }: Ledger, cloud: Cloud): Target[] {
  const up = [...cloud.nodes, ...lastSeenNodes(cloud)].filter(
    ({ phase, labels }) => phase === "up" && labels[ownerLabel] === owner,
  );
  const nodes = groupBy(up, ({ name }) => name);
  return [...new Set([...layoutOf(desired.config).keys(), ...Object.keys(slices)])].flatMap((name) => {
    const namesakes = nodes.get(nodePrefix(desired.config) + name);
    // An old plan may name another zone, and is put right only once the hosts have been heard.
    const node = namesakes?.find(({ zone }) => zone === slices[name]?.zone) ?? namesakes?.[0];
    return node ? targetsOn(node, name) : [];
  });
}
