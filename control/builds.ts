// An image's tag can move, so a role is held to the build that the tag named when its first host was set up.

import type { Seen } from "../fleet/copies.ts";
import { assessGangs } from "../fleet/gang-state.ts";
import { gangsOf } from "../fleet/gangs.ts";
import type { Target } from "../fleet/host-status.ts";
import type { Ledger } from "../fleet/ledger.ts";
import type { Unpinned } from "../fleet/next-step.ts";
import { type Role, rolesOf } from "../fleet/roles.ts";
import { buildKey, hasMovingTag, loginsFor, specsOf } from "../fleet/specs.ts";
import type { Hosts, Ports } from "./ports.ts";
import { updatePlan } from "./stored-plan.ts";

/** A new host's Docker may still be starting. */
const firstLookMs = 120_000;
const laterLookMs = 3000;

/** Asks the host, and stores its answer unless another has come first. Returns the plan that has the build. */
export async function pinBuild(
  ports: Pick<Ports, "hosts" | "store" | "clock">,
  ledger: Ledger,
  target: Target,
  { role, job }: Unpinned,
): Promise<Ledger> {
  const { staged, latest } = await ports.hosts.builds(target, job, loginsFor([role], ledger.desired), firstLookMs);
  const build = { [buildKey(role, ledger.desired)]: staged ?? latest ?? "" };
  // With no stamp, the plan is read afresh and this copy's own changes are never written.
  return updatePlan(ports, { ...ledger, stamp: undefined }, (plan) => ({
    ...plan,
    builds: { ...build, ...plan.builds },
  }));
}

/** Warnings for a person's run. A moved tag restarts nothing by itself. */
export async function movedTags(hosts: Hosts, { ledger, desired, nodes, statuses }: Seen): Promise<string[]> {
  const check = async (role: Role): Promise<string[]> => {
    const build = hasMovingTag(role) && ledger.builds[buildKey(role, desired)];
    if (!build) return [];
    const views = [...assessGangs(ledger, nodes, statuses).values()];
    const { gang, targets: [target] = [] } =
      views.find((view) => view.state === "running" && view.gang.role.id === role.id) ?? {};
    const [job] = (gang && specsOf(gang, gangsOf(ledger), ledger, (slice) => nodes.get(slice))) ?? [];
    if (!job || !target) return [];
    const found = await hosts.builds(target, job, loginsFor([role], desired), laterLookMs).catch(() => undefined);
    if (!found?.latest || found.latest === build) return [];
    return [
      `${role.id}: the tag of ${role.image} has moved, and the role stays on the build that it started with. To run the new one, set its image to ${role.image}@${found.latest}`,
    ];
  };
  return (await Promise.all(rolesOf(desired.config).map(check))).flat();
}
