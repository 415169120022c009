// Stops and restarts gangs where they are, with no Pulumi run.

import pLimit from "p-limit";
import { messageOf, UserError } from "../fleet/errors.ts";
import type { GangView } from "../fleet/gang-state.ts";
import type { Gang } from "../fleet/gangs.ts";
import type { Target } from "../fleet/host-status.ts";
import { isOwnHead } from "../fleet/roles.ts";
import type { Hosts, JobAttempt } from "./ports.ts";
import { startOrder } from "./start-order.ts";

export interface GangAttempt extends JobAttempt {
  readonly targets: readonly Target[];
}

/** An attempt to follow with the next one, or else why that must not be done. */
export type Restart = Pick<Gang, "replica" | "needs"> &
  ({ readonly last: GangAttempt } | { readonly obstacle: string });

const gangsAtOnce = 32;

/** Its latest attempt, if its hosts are up and its spec is known. */
export function lastAttemptOf({ gang, targets, hash, attempt }: GangView): GangAttempt | undefined {
  return targets && hash
    ? { replica: gang.replica, targets, hash, attempt, readyMs: gang.role.readyTimeout }
    : undefined;
}

/** Waits for all of them even if one fails, so that nothing is still under way when the next step is taken. */
export async function onEveryHost(targets: readonly Target[], call: (target: Target) => Promise<void>): Promise<void> {
  const results = await Promise.allSettled(targets.map(call));
  const failures = results.flatMap((result, i) =>
    result.status === "rejected" ? `${targets[i]?.host}: ${messageOf(result.reason)}` : [],
  );
  if (failures.length > 0) throw new UserError(failures.slice(0, 5).join("; "));
}

/**
 * Resolves, by replica, to why it was not restarted, or to undefined. The runner stops and starts by attempt number,
 * under a lock, so someone who does the same meanwhile starts nothing twice. After `signal`, no more gangs are stopped.
 */
export function restartInPlace(
  hosts: Hosts,
  restarts: readonly Restart[],
  signal?: AbortSignal,
): Map<string, Promise<string | undefined>> {
  const awaited = new Set(
    restarts.flatMap(({ replica, needs }) => needs.filter((other) => !isOwnHead(replica, other))),
  );
  const limit = pLimit(gangsAtOnce);
  const failures = new Map<string, string>();
  const step =
    (work: (last: GangAttempt) => Promise<void>) =>
    async (restart: Restart): Promise<boolean> => {
      if ("obstacle" in restart) failures.set(restart.replica, restart.obstacle);
      else await work(restart.last).catch((error: unknown) => failures.set(restart.replica, messageOf(error)));
      return !failures.has(restart.replica);
    };
  const stop = async (last: GangAttempt): Promise<void> => {
    if (signal?.aborted) throw new UserError("interrupted, so it was left as it is");
    await onEveryHost(last.targets, (target) => hosts.stop(target, last));
  };
  const startNext = ({ targets, ...last }: GangAttempt): Promise<void> => {
    const [next, untilReady] = [{ ...last, attempt: last.attempt + 1 }, awaited.has(last.replica)];
    return onEveryHost(targets, (target) => hosts.start(target, next, { untilReady }));
  };

  const started = startOrder(new Map(restarts.map((restart) => [restart.replica, restart])), {
    stage: step(async () => {}),
    stopEarlier: step((last) => limit(stop, last)),
    start: step(startNext),
    isRunning: async () => true,
  });
  const outcomeOf = async ({ replica, needs }: Restart): Promise<string | undefined> => {
    if (await started(replica)) return undefined;
    const lacking = needs.find((other) => failures.has(other)) ?? needs[0];
    return failures.get(replica) ?? `it needs ${lacking}, so it was left as it is`;
  };
  return new Map(restarts.map((restart) => [restart.replica, outcomeOf(restart)]));
}
