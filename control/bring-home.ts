// The last chance for results on slices that are being given up.

import { messageOf, UserError } from "../fleet/errors.ts";
import type { Statuses, Target } from "../fleet/host-status.ts";
import { jobsOn, reportOf } from "../fleet/host-status.ts";
import { locate } from "../fleet/layout.ts";
import type { Ledger } from "../fleet/ledger.ts";
import { unsavedOn } from "../fleet/results.ts";
import { span } from "../fleet/text.ts";
import type { Ports } from "./ports.ts";
import { within } from "./retry.ts";

const patienceMs = 5 * 60_000;

/** Ends every job on these hosts, with its time to save, and saves what it has left. Returns why not, by slice. */
export async function bringHome(
  { hosts, clock }: Pick<Ports, "hosts" | "clock">,
  { generations }: Ledger,
  targets: readonly Target[],
  statuses: Statuses,
): Promise<Map<string, string>> {
  const failures = new Map<string, string>();
  const unfinished = new Set(targets);
  const clear = async (target: Target): Promise<void> => {
    if (!reportOf(target, statuses)) throw new UserError("it does not answer");
    // Those that have ended too, which someone with an older plan could start again.
    await Promise.allSettled(
      jobsOn(target, statuses).map(({ replica }) => hosts.retire(target, replica, generations[target.host] ?? 0)),
    );
    const saves = unsavedOn(target, statuses).map(({ replica }) => hosts.save(target, replica, true));
    for (const save of await Promise.allSettled(saves)) if (save.status === "rejected") throw save.reason;
  };
  const fail = ({ host }: Target, why: string): unknown => failures.set(locate(host).slice, `${host}: ${why}`);
  const clearing = targets.map((target) =>
    clear(target)
      .catch((error: unknown) => fail(target, messageOf(error)))
      .finally(() => unfinished.delete(target)),
  );
  await within(clock, patienceMs, Promise.all(clearing));
  for (const target of unfinished) fail(target, `it took more than ${span(patienceMs)}`);
  return failures;
}
