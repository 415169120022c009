// Why the cloud would not create a slice, and when to ask again.
import { z } from "zod";
import type { Capacity } from "./accelerators.ts";
import { backoffMs } from "./backoff.ts";

export const shortageSchema = z.object({
  kind: z.enum(["stockout", "quota", "rate-limit", "no-access", "rejected"]),
  message: z.string(),
  metric: z.string().optional(),
  limit: z.number().optional(),
  at: z.number(),
  /** Refusals in a row. */
  tries: z.number(),
});
type Shortage = z.infer<typeof shortageSchema>;

/** By `shortageKey`. */
export type Shortages = Readonly<Record<string, Shortage>>;

export const shortageKey = (pool: string, zone: string): string => `${pool}/${zone}`;

export interface Refusal {
  readonly pool: string;
  readonly zone: string;
  readonly message: string;
  readonly at: number;
  /** The pool's. */
  readonly capacity?: Capacity;
}

/** In place of Google's reason, which can come minutes after the node has gone, or never. */
export const neverReady = "the node went away before it was ever READY";
const reasonLagMs = 15 * 60_000;

const noCapacity = new RegExp(
  [
    "no more capacity",
    "insufficient (reserved )?capacity",
    neverReady,
    // These two are capacity that was given and taken back.
    "in state PREEMPTED",
    "an internal error has occurred",
  ].join("|"),
  "i",
);

/** Stockout, quota and rate limit share one error code, so only the words tell them apart. */
export function classify(message: string, capacity?: Capacity): Pick<Shortage, "kind" | "metric" | "limit"> {
  if (/requests per minute/i.test(message)) return { kind: "rate-limit" };
  if (/does not have permission to submit requests/i.test(message)) return { kind: "no-access" };
  // Google says this when it has no spot capacity. Only of a reserved pool does it mean what it says.
  if (/reservation not found/i.test(message)) return { kind: capacity === "reserved" ? "rejected" : "stockout" };
  if (noCapacity.test(message)) return { kind: "stockout" };
  const metric = /Quota (?:limit )?'([^']+)'|'([^']+)' quota|reached ([A-Z_]+) limit/.exec(message);
  if (!metric) return { kind: "rejected" };
  const limit = /Limit:? (\d+)/.exec(message)?.[1];
  return {
    kind: "quota",
    metric: metric.slice(1).find(Boolean),
    limit: limit === undefined ? undefined : Number(limit),
  };
}

/** A wave of creates that is refused counts as one try, and a reason that comes late as none. */
export function withRefusals(shortages: Shortages, refusals: readonly Refusal[]): Shortages {
  const next = { ...shortages };
  for (const { pool, zone, message, at, capacity } of refusals) {
    const key = shortageKey(pool, zone);
    const last = next[key];
    const told = { ...classify(message, capacity), message: message.slice(0, 400) };
    const explains = last?.message === neverReady && message !== neverReady && Math.abs(at - last.at) < reasonLagMs;
    if (explains) next[key] = { ...told, at: Math.max(at, last.at), tries: last.tries };
    else if (at > (last?.at ?? 0)) next[key] = { ...told, at, tries: (shortages[key]?.tries ?? 0) + 1 };
  }
  return next;
}

export function retryAt(shortage: Shortage, baseMs: number): number {
  if (shortage.kind === "rate-limit") return shortage.at + 60_000;
  // Only a person can lift a limit of zero, or give access.
  if (shortage.limit === 0 || shortage.kind === "no-access") return shortage.at + 30 * 60_000;
  return shortage.at + backoffMs(baseMs, shortage.tries, String(shortage.at));
}

/** The kind, the limit and what a person could do about it. */
export function explain({ kind, metric, limit, message }: Shortage, zone: string): string {
  switch (kind) {
    case "stockout":
      if (message === neverReady)
        return `stockout, most likely: in ${zone}, ${message}; more zones or queued: true would help`;
      return `stockout: no capacity in ${zone}; more zones or queued: true would help`;
    case "no-access":
      return `no access: this project may not ask for the pool's type and capacity in ${zone}; check them against your grant`;
    case "quota":
      if (metric === "IN_USE_ADDRESSES")
        return `quota: ${metric}${limit === undefined ? "" : ` (limit ${limit})`}, the external addresses of ${zone}'s region, is used up; raise it or set externalIps: false`;
      return `quota: ${metric}${limit === undefined ? "" : ` (limit ${limit})`} is used up in ${zone}; raise it or lower count`;
    case "rate-limit":
      return "rate limit: too many creates in a minute";
    case "rejected":
      if (message.includes("state to become 'success'"))
        return `the create timed out in ${zone}, which may hide a refusal for quota; set gcp:requestTimeout to 20s to see it`;
      return `the create failed in ${zone}: ${message}`;
  }
}
