// Why the cloud would not create a slice, and when to ask again.
import { z } from "zod";
import { backoffMs } from "./backoff.ts";
import type { Pool } from "./config/pool.ts";
import type { Slice } from "./layout.ts";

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

/** Why the cloud refused a create. */
export interface Reason extends Pick<Shortage, "message" | "metric" | "limit"> {
  readonly kind: Shortage["kind"] | "no-reservation";
}

export interface Refusal {
  readonly slice: Pick<Slice, "poolName"> & { readonly pool: Pick<Pool, "capacity"> };
  readonly zone: string;
  readonly reason: Reason;
  readonly at: number;
}

/** In place of Google's reason, which can come minutes after the node has gone, or never. */
export const neverReady: Reason = { kind: "stockout", message: "the node went away before it was ever READY" };
const reasonLagMs = 15 * 60_000;

/** A wave of creates that is refused counts as one try, and a reason that comes late as none. */
export function withRefusals(shortages: Shortages, refusals: readonly Refusal[]): Shortages {
  const next = { ...shortages };
  for (const { slice, zone, reason, at } of refusals) {
    const key = shortageKey(slice.poolName, zone);
    const last = next[key];
    // Google misses a reservation when it has no spot capacity. Only of a reserved pool does that mean what it says.
    const ifNoReservation = slice.pool.capacity === "reserved" ? "rejected" : "stockout";
    const kind = reason.kind === "no-reservation" ? ifNoReservation : reason.kind;
    const told = { ...reason, kind, message: reason.message.slice(0, 400) };
    const explains =
      last?.message === neverReady.message && reason !== neverReady && Math.abs(at - last.at) < reasonLagMs;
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
      if (message === neverReady.message)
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
