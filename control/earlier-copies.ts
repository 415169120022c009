// Making sure that nothing is left of a replica before it starts. Each of these throws if it cannot be sure.

import { isDead } from "../fleet/cloud.ts";
import { UserError } from "../fleet/errors.ts";
import { jobsOn, reportOf, type Target } from "../fleet/host-status.ts";
import type { SlicePlan } from "../fleet/plan/types.ts";
import { foldNames } from "../fleet/text.ts";
import type { Hosts, JobAttempt, Ports } from "./ports.ts";
import { onEveryHost } from "./restart.ts";

/** For a host that has been set up before, and so is not booting. */
export const usualPatienceMs = 15_000;

/** Ends it on hosts that it has left, unless their node is gone. */
export async function retireFrom(
  { slices, hosts }: Pick<Ports, "slices" | "hosts">,
  { node, condition, hiddenIn }: Partial<SlicePlan>,
  left: readonly string[],
  replica: string,
): Promise<void> {
  if (!node && hiddenIn) throw new UserError(`${hiddenIn} cannot be read`);
  if (!node) return;
  const isGone = async (): Promise<boolean> => {
    const now = await slices.getNode(node);
    return now?.id !== node.id || isDead(now);
  };
  try {
    // A replacement node may have this address by now, and hold this very replica.
    if (condition === "outdated" && (await isGone())) return;
    await Promise.all(left.map((host) => hosts.retire({ host, node }, replica)));
  } catch (error) {
    if (!(error instanceof UserError) || !(await isGone().catch(() => false))) throw error;
  }
}

/** Each host ends its own earlier attempt as it starts. With several, all must have done so before any starts. */
export async function stopEarlierAttempt(hosts: Hosts, targets: readonly Target[], job: JobAttempt): Promise<void> {
  const statuses = await hosts.ask(targets, usualPatienceMs);
  const records = targets.map((target) => jobsOn(target, statuses).find(({ hash }) => hash === job.hash));
  const behind = targets.filter((_, rank) => (records[rank]?.attempt ?? 0) < job.attempt);
  if (behind.length === 0) return;
  const notStarted = (why: string): UserError => new UserError(`${job.replica} was not started, because ${why}`);
  const silent = targets.flatMap((target) => (reportOf(target, statuses) ? [] : target.host));
  if (silent.length > 0) throw notStarted(`${foldNames(silent)} does not answer`);
  if (behind.length < targets.length || records.includes(undefined))
    throw notStarted("its hosts are out of step, as after one has lost its disk");
  const running = targets.filter((_, rank) => records[rank]?.state === "running");
  await onEveryHost(running, (target) => hosts.stop(target, { ...job, attempt: job.attempt - 1 }));
}
