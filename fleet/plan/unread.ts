// A zone that cannot be read holds up what is or may be in it, and nothing else.
import { type Build, type Cloud, hides, nodePath, ownerLabel } from "../cloud.ts";
import { digest } from "../collections.ts";
import { layoutOf, poolNameOf } from "../layout.ts";
import { foldNames, namesOf } from "../text.ts";
import type { Finding, PlanInput } from "./types.ts";

/** The unread zone that a slice may be in. `occupant` is what has its name in the zones that were read. */
export function hidingZone(
  { name, nodeName }: Pick<Finding, "name" | "nodeName">,
  occupant: Build | undefined,
  { desired, cloud, ledger, applied }: PlanInput,
): string | undefined {
  const entry = ledger.slices[name];
  if (occupant?.labels[ownerLabel] === ledger.owner) return undefined;
  const hiding = cloud.unread?.filter((each) => hides(each, nodeName));
  return hiding?.find(({ zone, found }) => {
    // The ledger is saved before any create, so it names the zone even of one that was killed.
    const isRecorded = entry?.zone === zone || entry?.leaving === zone;
    return (
      isRecorded || applied.nodes.has(nodePath(desired.project, { zone, name: nodeName })) || found?.includes(name)
    );
  })?.zone;
}

/** For each zone, that it cannot be read, and what waits for it. */
export function unreadNotices(
  slices: readonly Finding[],
  { unread = [] }: Cloud,
): { zone: string; since?: number; text: string }[] {
  return unread.map(({ zone, message, since, readPools = [] }) => {
    const held = slices.filter(({ hiddenIn }) => hiddenIn === zone);
    const what = held.length > 0 ? `${namesOf(held)} may be there, and must wait` : "nothing is created there";
    const others = readPools.length > 0 ? ". Pools of the other API go on" : "";
    return { zone, since, text: `${zone} cannot be read (${message}), so this is incomplete: ${what}${others}` };
  });
}

const buildSettings = ["acceleratorType", "capacity", "reservation", "externalIps", "network", "subnetwork"] as const;

/** Whether an edit condemns a node is judged once, with the node in sight. Saved now, it would never be judged. */
export function* unreadRefusals(slices: readonly Finding[], { desired, cloud, ledger }: PlanInput): Generator<string> {
  const before = layoutOf(ledger.desired.config);
  for (const { zone, message, unasked = [] } of cloud.unread ?? []) {
    const edited = slices.filter(({ name, slice, hiddenIn }) => {
      if (hiddenIn !== zone) return false;
      const [was, pool] = [before.get(name)?.pool, desired.config.quota[poolNameOf(name)]];
      if (!pool) return true;
      if (!was || !slice) return false;
      const isRebuilt = buildSettings.some((key) => digest([was[key]]) !== digest([pool[key]]));
      return isRebuilt || (was.zone.includes(zone) && !pool.zone.includes(zone));
    });
    if (edited.length > 0)
      yield `this change would delete ${namesOf(edited)}, and ${zone} cannot be read (${message}): undo it until it can`;
    if (unasked.length > 0 && Object.keys(ledger.slices).length === 0)
      yield `${zone} cannot be read (${message}), and the state does not say whether ${foldNames(unasked)} is there already: try again, or take that zone out of the pool`;
  }
}
