// Why a replica is not running yet, for `status`, `wait` and `launch` to say.
import { groupBy } from "../collections.ts";
import { enabledRoles, gangsOf, overReplicas, slicesOf } from "../gangs.ts";
import { layoutOf } from "../layout.ts";
import type { Ledger } from "../ledger.ts";
import { once } from "../memo.ts";
import { type Role, roleIdOf } from "../roles.ts";
import { choicesOf } from "../seats.ts";
import { awaitedStages } from "../stages.ts";
import { foldNames } from "../text.ts";
import type { Plan, SlicePlan } from "./types.ts";

const mostNamed = 4;

/** Returns what gives the words after "waits for". */
export function waitReasons(plan: Plan | undefined, stored: Ledger): (replica: string) => string | undefined {
  const ledger = plan?.ledger ?? stored;
  const roles = enabledRoles(ledger);
  const slices = new Map(plan?.slices.map((slice) => [slice.name, slice]));
  const ofRole = once((id: string) => roles.flatMap((role) => (role.id === id ? whyNoSeat(role, ledger) : []))[0]);
  return (replica) => {
    const gang = gangsOf(ledger).get(replica);
    if (!gang) return ofRole(roleIdOf(replica));
    const [lacking] = slicesOf(gang).flatMap((name) => (slices.get(name)?.condition === "ready" ? [] : name));
    if (lacking) return `${lacking}, ${stateOf(slices.get(lacking))}`;
    return gang.needs.length > 0 ? `${foldNames(gang.needs)}, which it needs` : undefined;
  };
}

function stateOf(slice: SlicePlan | undefined): string {
  const { condition, node, reason } = slice ?? {};
  if (condition === "queued") return "which is in Google's queue";
  if (node) return `which is ${node.state}`;
  return reason ? `which cannot be had yet: ${reason}` : "which is to be created";
}

function whyNoSeat(role: Role, ledger: Ledger): string {
  const stages = awaitedStages(role, enabledRoles(ledger), overReplicas(ledger));
  if (stages.length > 0) return `${stages.map(({ id }) => id).join(" and ")} to finish`;
  if (role.serves) return `${role.serves}, whose hosts it shares`;
  const seated = role.replicas.filter((replica) => replica in ledger.placements).length;
  if (role.points && role.count !== undefined && seated >= role.count) return `its turn, since count is ${role.count}`;
  const hosts = new Set(choicesOf(role, layoutOf(ledger.desired.config)).seats.flatMap((seat) => seat.hosts));
  const rivals = Object.entries(ledger.placements).filter(([, at]) => at.hosts.some((host) => hosts.has(host)));
  const shares = [...groupBy(rivals, ([replica]) => roleIdOf(replica))].map(
    ([id, { length }]) => `${id} has ${length}`,
  );
  const holders = shares.slice(0, mostNamed).join(", ") + (shares.length > mostNamed ? ", ..." : "");
  return `a seat in ${role.pools.join(" or ")}${holders && ` (${holders})`}`;
}
