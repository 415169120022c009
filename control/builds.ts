// An image's tag can move, so a role is held to the build that the tag named when its first host was set up.

import { gangsOf } from "../fleet/gangs.ts";
import type { Target } from "../fleet/host-status.ts";
import type { JobSpec } from "../fleet/job.ts";
import type { Ledger } from "../fleet/ledger.ts";
import { type Role, rolesOf } from "../fleet/roles.ts";
import { buildKey, hasMovingTag, loginsFor, specsOf } from "../fleet/specs.ts";
import type { Learnt } from "./ask-hosts.ts";
import type { Hosts } from "./ports.ts";

/** A new host's Docker may still be starting. */
const firstLookMs = 120_000;
const laterLookMs = 3000;

export class Builds {
  private readonly asked = new Map<string, Promise<string>>();

  constructor(
    private readonly hosts: Hosts,
    private readonly ledger: Ledger,
  ) {}

  /** Whether a host has to be asked before this role's jobs can be staged. */
  isUnknown(role: Role): boolean {
    const { desired, builds } = this.ledger;
    return hasMovingTag(role, desired) && !(buildKey(role, desired) in builds);
  }

  /** The job with its build, and what the next ledger should learn of that. Only a role's first caller asks its host. */
  async pin(role: Role, target: Target, job: JobSpec): Promise<{ job: JobSpec; builds: Ledger["builds"] }> {
    const { desired, builds } = this.ledger;
    if (!hasMovingTag(role, desired)) return { job, builds: {} };
    const key = buildKey(role, desired);
    const ask = async (): Promise<string> => {
      const { staged, latest } = await this.hosts.builds(target, job, loginsFor([role], desired), firstLookMs);
      return staged ?? latest ?? "";
    };
    // If one host cannot be asked, the next is.
    const asked = this.isUnknown(role)
      ? (this.asked.get(key)?.catch(ask) ?? ask())
      : Promise.resolve(builds[key] ?? "");
    this.asked.set(key, asked);
    const build = await asked;
    return { job: { ...job, build: build || undefined }, builds: { [key]: build } };
  }
}

/** Warnings for a person's run. A moved tag restarts nothing by itself. */
export async function movedTags(
  hosts: Hosts,
  { desired, builds }: Ledger,
  { gangs, ledger, nodes }: Learnt,
): Promise<string[]> {
  const running = [...gangs.values()].filter(({ state }) => state === "running");
  const check = async (role: Role): Promise<string[]> => {
    const build = hasMovingTag(role, desired) && builds[buildKey(role, desired)];
    const { gang, targets: [target] = [] } = running.find((view) => view.gang.role.id === role.id) ?? {};
    const [job] = (build && gang && specsOf(gang, gangsOf(ledger), ledger, (slice) => nodes.get(slice))) || [];
    if (!job || !target) return [];
    const found = await hosts.builds(target, job, loginsFor([role], desired), laterLookMs).catch(() => undefined);
    if (!found?.latest || found.latest === build) return [];
    return [
      `${role.id}: the tag of ${role.image} has moved, and the role stays on the build that it started with. To run the new one, set its image to ${role.image}@${found.latest}`,
    ];
  };
  return (await Promise.all(rolesOf(desired.config).map(check))).flat();
}
