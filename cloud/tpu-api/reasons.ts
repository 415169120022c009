// Why a create failed. Stockout, quota and rate limit share one error code, so only the words tell them apart.
import type { Reason } from "../../fleet/shortage.ts";

const noCapacity = new RegExp(
  [
    "no more capacity",
    "insufficient (reserved )?capacity",
    // These two are capacity that was given and taken back.
    "in state PREEMPTED",
    "an internal error has occurred",
  ].join("|"),
  "i",
);

export function reasonOf(message: string): Reason {
  if (/requests per minute/i.test(message)) return { kind: "rate-limit", message };
  if (/does not have permission to submit requests/i.test(message)) return { kind: "no-access", message };
  if (/reservation not found/i.test(message)) return { kind: "no-reservation", message };
  if (noCapacity.test(message)) return { kind: "stockout", message };
  const metric = /Quota (?:limit )?'([^']+)'|'([^']+)' quota|reached ([A-Z_]+) limit/.exec(message);
  if (!metric) return { kind: "rejected", message };
  const limit = /Limit:? (\d+)/.exec(message)?.[1];
  return { kind: "quota", message, metric: metric.slice(1).find(Boolean), limit: limit ? Number(limit) : undefined };
}
