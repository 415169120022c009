import { messageOf, UserError } from "../fleet/errors.ts";
import type { Target } from "../fleet/host-status.ts";

/** Waits for all of them even if one fails, so that nothing is still under way when the next step is taken. */
export async function onEveryHost(targets: readonly Target[], call: (target: Target) => Promise<void>): Promise<void> {
  const results = await Promise.allSettled(targets.map(call));
  const failures = results.flatMap((result, i) =>
    result.status === "rejected" ? `${targets[i]?.host}: ${messageOf(result.reason)}` : [],
  );
  if (failures.length > 0) throw new UserError(failures.slice(0, 5).join("; "));
}
