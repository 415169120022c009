// A gang that spans slices cannot go on without one of them. The rest are told to stop, which gives them time to save.

import type { GangView } from "../../../fleet/gang-state.ts";
import { slicesOf } from "../../../fleet/gangs.ts";
import type { ReplicaHistory } from "../../../fleet/history.ts";
import { jobsOn, targetsOn } from "../../../fleet/host-status.ts";
import type { JobsDraft } from "./reducer.ts";

const againAfterMs = 10_000;

export function stopSurvivors(draft: JobsDraft, { gang }: GangView, past: ReplicaHistory): void {
  const { findings, nodes, statuses, now } = draft.seen;
  const { replica } = gang;
  const slices = slicesOf(gang);
  const lost = slices.length > 1 && findings.find(({ name, holds }) => !holds && slices.includes(name));
  if (!lost) return;
  const targets = slices.flatMap((slice) => {
    const node = nodes.get(slice);
    return node ? targetsOn(node, slice) : [];
  });
  const running = targets.flatMap((target) =>
    jobsOn(target, statuses).flatMap((job) =>
      job.replica === replica && job.state === "running" ? { target, ...job } : [],
    ),
  );
  const [first] = running;
  if (!first || !draft.isDue((past.survivorsStoppedAt ?? 0) + againAfterMs)) return;
  past.survivorsStoppedAt = now;
  const why = `it has lost ${lost.name}`;
  const attempt = Math.max(...running.map((job) => job.attempt));
  const stop = { replica, hash: first.hash, attempt, targets: running.map(({ target }) => target) };
  draft.actions.push({ kind: "stop", outage: why, why, ...stop });
  draft.events.push({ kind: "interrupted", replica, message: `${replica}: ${why}; stopping it on its other slices` });
}
