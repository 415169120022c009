// The one order in which gangs start. A Pulumi run, the watchdog and `restart` differ only in how they take each step.
import type { Gang } from "../fleet/gangs.ts";
import { once } from "../fleet/memo.ts";
import { isOwnHead } from "../fleet/roles.ts";

/** Each step resolves to whether it succeeded. */
export interface StartSteps<G> {
  /** Puts its job on every one of its hosts, and starts nothing. */
  stage(gang: G): Promise<boolean>;
  /** Ends every earlier copy of it, wherever that is. Succeeds only once that is certain. */
  stopEarlier(gang: G): Promise<boolean>;
  /** Starts it on every host, and waits until it is ready. */
  start(gang: G): Promise<boolean>;
  /** For a replica that is needed and is not among those being started. */
  isRunning(replica: string): Promise<boolean>;
}

export const allTrue = async (steps: readonly Promise<boolean>[]): Promise<boolean> =>
  (await Promise.all(steps)).every(Boolean);

/** Returns a function that starts a replica once, after all that it needs, and resolves to whether it is ready. */
export function startOrder<G extends Pick<Gang, "replica" | "needs">>(
  gangs: ReadonlyMap<string, G>,
  steps: StartSteps<G>,
): (replica: string) => Promise<boolean> {
  const mayStart: (gang: G) => Promise<boolean> = once(async (gang) => {
    const needs = gang.needs.map(async (other) => {
      if (!isOwnHead(gang.replica, other)) return started(other);
      // A Ray head may not be ready until its workers have joined, and they wait for it by themselves.
      const head = gangs.get(other);
      return !head || mayStart(head);
    });
    // The stop comes last, so that a start which cannot succeed ends nothing. Without it, a replica could run twice.
    return (await allTrue([steps.stage(gang), ...needs])) && steps.stopEarlier(gang);
  });
  const started = once(async (replica: string): Promise<boolean> => {
    const gang = gangs.get(replica);
    return gang ? (await mayStart(gang)) && steps.start(gang) : steps.isRunning(replica);
  });
  return started;
}
