// Where `up` takes two Pulumi runs, the first stops the old job and saves the edit, and the second takes seconds to
// reach the start. The runner starts an attempt only once, so that start can be made here and repeated there.
import { lastAttemptOf, restartInPlace } from "../../control/restart.ts";
import { UserError } from "../../fleet/errors.ts";
import { isStagedInPlace, startedBy } from "../../fleet/started.ts";
import type { StackState } from "../../stack/state.ts";
import { lookOnce } from "../../watchdog/onlooker.ts";
import { openFleet } from "../shared/open-fleet.ts";

const marginMs = 1000;
/** An edit is tried on one replica of each role, and finding that among many would cost more than it saves. */
const mostHosts = 32;

/** Whatever fails here is left to the second run. */
export async function startTried(stack: string, before: StackState, only: readonly string[]): Promise<void> {
  const was = before.ledger;
  if (!was) return;
  try {
    const session = await openFleet(stack);
    const { ledger } = session;
    const replicas = startedBy({ ledger: was, applied: before }, ledger, only);
    const hosts = replicas.flatMap((replica) => ledger.placements[replica]?.hosts ?? []);
    if (hosts.length === 0 || hosts.length > mostHosts) return;
    const { seen, decision } = await lookOnce(session, hosts, marginMs);
    const restarts = replicas.flatMap((replica) => {
      const view = decision.gangs.get(replica);
      const last = view && isStagedInPlace(view, ledger, seen.statuses) && lastAttemptOf(view);
      return last ? { replica, needs: [], last: { ...last, attempt: view.gang.attempt - 1 } } : [];
    });
    await Promise.all(restartInPlace(session.hosts, restarts).values());
  } catch (error) {
    if (!(error instanceof UserError)) throw error;
  }
}
