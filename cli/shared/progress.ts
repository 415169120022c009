// What hosts are doing before their jobs run, as `status` and `up` show it.
import { lastReached } from "../../fleet/applied.ts";
import { groupBy, sortBy } from "../../fleet/collections.ts";
import { reportOf } from "../../fleet/host-status.ts";
import type { HostTask } from "../../fleet/job.ts";
import { withoutSecrets } from "../../fleet/secrets.ts";
import { foldNames, span } from "../../fleet/text.ts";
import { harmless } from "../../host/terminal-text.ts";
import type { Round } from "../../watchdog/types.ts";

const labels = { booting: "booting", pulling: "pulling", setup: "in setup", ready: "getting ready" } as const;

export interface Progress {
  readonly step: keyof typeof labels;
  readonly since: string;
  /** Of its `setup`. */
  readonly lastLine: string | null;
}

const isShown = (task: HostTask): task is HostTask & Pick<Progress, "step"> => task.step in labels;

/** By host. */
export function progressOf({ at, seen, decision }: Round): Map<string, Progress> {
  const progress = new Map<string, Progress>();
  for (const { slice, node, condition } of decision.plan?.slices ?? []) {
    if (!slice || !node || condition === "foreign") continue;
    for (const host of slice.hosts) {
      const report = reportOf({ host, node }, seen.statuses);
      const task = typeof report === "object" && report.tasks?.find(isShown);
      const isUnheard = node.phase === "up" && seen.statuses.get(host)?.kind === "silent";
      if (task) {
        const lastLine = withoutSecrets(harmless(task.line), seen.ledger.desired) || null;
        // By how long it has been, since the host's clock may be wrong.
        progress.set(host, { step: task.step, since: new Date(at - report.now + task.since).toISOString(), lastLine });
      } else if (node.phase === "creating" || (isUnheard && lastReached(seen.applied, host) !== node.id))
        progress.set(host, { step: "booting", since: new Date(node.createdAt).toISOString(), lastLine: null });
    }
  }
  return progress;
}

/** A line for each step, with the time and the last line of the host that has been at it longest. */
export function progressLines(progress: Iterable<readonly [host: string, Progress]>, now: number): string[] {
  return [...groupBy([...progress], ([, { step }]) => step).values()].flatMap((hosts) => {
    const [slowest] = sortBy(hosts, ([, { since }]) => [Date.parse(since)]);
    if (!slowest) return [];
    const [host, { step, since, lastLine }] = slowest;
    const names = foldNames(hosts.map(([name]) => name));
    const who = names.length > 60 ? `${hosts.length} hosts` : names;
    return `${labels[step]} for ${span(now - Date.parse(since))}: ${who}${lastLine ? ` (${host}: ${lastLine})` : ""}`;
  });
}
