// Why the cloud would not create a slice, and when to ask again.
import { z } from "zod";
import { backoffMs } from "./backoff.ts";

export const shortageSchema = z.object({
  kind: z.enum(["stockout", "quota", "rate-limit", "rejected"]),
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
}

/** Stockout, quota and rate limit share one error code, so only the words tell them apart. */
export function classify(message: string): Pick<Shortage, "kind" | "metric" | "limit"> {
  if (/requests per minute/i.test(message)) return { kind: "rate-limit" };
  if (/no more capacity|insufficient (reserved )?capacity|in state PREEMPTED/i.test(message))
    return { kind: "stockout" };
  const metric = /Quota (?:limit )?'([^']+)'|'([^']+)' quota/.exec(message);
  if (!metric) return { kind: "rejected" };
  const limit = /Limit:? (\d+)/.exec(message)?.[1];
  return { kind: "quota", metric: metric[1] ?? metric[2], limit: limit === undefined ? undefined : Number(limit) };
}

/** A wave of creates that is refused counts as one try. */
export function withRefusals(shortages: Shortages, refusals: readonly Refusal[]): Shortages {
  const next = { ...shortages };
  for (const { pool, zone, message, at } of refusals) {
    const key = shortageKey(pool, zone);
    if (at <= (next[key]?.at ?? 0)) continue;
    next[key] = { ...classify(message), message: message.slice(0, 400), at, tries: (shortages[key]?.tries ?? 0) + 1 };
  }
  return next;
}

export function retryAt(shortage: Shortage, baseMs: number): number {
  if (shortage.kind === "rate-limit") return shortage.at + 60_000;
  // Only a person can lift a limit of zero.
  if (shortage.limit === 0) return shortage.at + 30 * 60_000;
  return shortage.at + backoffMs(baseMs, shortage.tries, String(shortage.at));
}

/** The kind, the limit and what a person could do about it. */
export function explain({ kind, metric, limit, message }: Shortage, zone: string): string {
  switch (kind) {
    case "stockout":
      return `stockout: no capacity in ${zone}; more zones or queued: true would help`;
    case "quota":
      return `quota: ${metric}${limit === undefined ? "" : ` (limit ${limit})`} is used up in ${zone}; raise it or lower count`;
    case "rate-limit":
      return "rate limit: too many creates in a minute";
    case "rejected":
      if (message.includes("state to become 'success'"))
        return `the create timed out in ${zone}, which may hide a refusal for quota; set gcp:requestTimeout to 20s to see it`;
      return `the create failed in ${zone}: ${message}`;
  }
}
