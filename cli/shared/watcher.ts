// What commands need to know and say of the watchdog.

import { readDeployment } from "../../control/deployment.ts";
import type { Holder } from "../../control/lease.ts";
import { readLease } from "../../control/lease.ts";
import type { Store } from "../../control/ports.ts";
import { isOlder } from "../../control/stored.ts";
import { span } from "../../fleet/text.ts";
import { describeWatcher } from "../../stack/watcher.ts";

export interface Notice {
  readonly kind: "watchdog-quiet" | "warning";
  readonly reason: string;
  readonly next: string;
}

/** All that is amiss with the watchdog. Of kind `watchdog-quiet` if the fleet may go unwatched. */
export async function watchdogNotices(store: Store, watcher: Holder | undefined): Promise<Notice[]> {
  const older =
    watcher && isOlder(watcher) ? fromOlderRelease(describeWatcher(watcher), Boolean(watcher.deployment)) : undefined;
  const notices = [older, await quietDeployment(store, watcher), unsharedStore(store)];
  return notices.flatMap((notice) => notice ?? []);
}

const fromOlderRelease = (where: string, isDeployed: boolean): Notice => ({
  kind: "watchdog-quiet",
  reason: `the watchdog (${where}) is from an older release, which cannot read what this one stores`,
  next: isDeployed
    ? "deploy it again with tpu-fleet watch --deploy --confirm"
    : "restart tpu-fleet watch with this release",
});

/** What to say if a watchdog was deployed, and it is not the one that acts. */
async function quietDeployment(store: Store, watcher: Holder | undefined): Promise<Notice | undefined> {
  const deployment = watcher?.deployment ? undefined : await readDeployment(store);
  if (!deployment) return undefined;
  const where = `${deployment.vm} in ${deployment.zone}`;
  if (isOlder(deployment)) return fromOlderRelease(where, true);
  const { holder, ageMs } = await readLease(store);
  return {
    kind: "watchdog-quiet",
    reason: `the deployed watchdog (${where}) has gone quiet${holder?.deployment ? `: it was last heard ${span(ageMs)} ago` : ""}`,
    next: `${watcher ? "another stands in" : "nothing is repaired"}; read that VM's serial console, or run tpu-fleet watch --deploy --confirm again`,
  };
}

export const unsharedStore = ({ isShared, location }: Store): Notice | undefined =>
  isShared
    ? undefined
    : {
        kind: "warning",
        reason: `the watchdog's history, logs and lease are on this machine alone, in ${location}`,
        next: "to share them, set tpu-fleet:bucket, or keep the state in gs://",
      };
