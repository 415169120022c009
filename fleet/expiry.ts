// The end of the grant, after which TPUs bill at list price.
import type { Cloud } from "./cloud.ts";
import type { Limits } from "./config/schema.ts";
import type { Ledger } from "./ledger.ts";
import { plural } from "./text.ts";

const dayMs = 86_400_000;

const isMoment = (expires: string): boolean => expires.includes("T");

/** A day lasts to its end. */
export function endOf({ expires }: Limits): number {
  return expires === undefined ? Number.POSITIVE_INFINITY : Date.parse(expires) + (isMoment(expires) ? 0 : dayMs);
}

/** Google's clock, where it is known, decides what is billed. This machine's may be wrong by years. */
export const timeOf = (cloud: Cloud | undefined, now: number): number => cloud?.readAt ?? now;

export const hasExpired = (limits: Limits, now: number): boolean => now >= endOf(limits);

/** 0.1.0 promised to keep slices after the date, so one that it stored is no wish to delete them. */
export const isReleaseAnnounced = ({ releaseAt, desired }: Ledger): boolean =>
  releaseAt !== undefined && releaseAt === desired.config.limits.expires;

/** Healthy TPUs are deleted on this, so nothing but Google's own clock will do. */
export const isReleaseDue = (ledger: Ledger, cloud: Cloud | undefined): boolean =>
  isReleaseAnnounced(ledger) && cloud?.readAt !== undefined && hasExpired(ledger.desired.config.limits, cloud.readAt);

/** What every run that stores the date says. */
export function releaseAnnouncement({ desired: { config } }: Ledger): string[] {
  if (!config.limits.expires) return [];
  const kept = Object.keys(config.quota).filter((pool) => config.quota[pool]?.protect);
  const end = new Date(endOf(config.limits)).toISOString().replace(".000", "");
  const but = kept.length > 0 ? `, but for the protected ${kept.join(", ")}` : "";
  return [
    `When the grant ends, at ${end}, the watchdog stops the jobs and releases every TPU and queued request${but}.`,
  ];
}

/** Something to say from the grant's last week on. */
export function expiryWarning(limits: Limits, now: number): string | undefined {
  if (!limits.expires) return undefined;
  const when = `${isMoment(limits.expires) ? "at" : "on"} ${limits.expires}`;
  if (hasExpired(limits, now))
    return `The grant ended ${when}, so TPUs are now billed. Release them, or move tpu-fleet:limits.expires.`;
  const days = Math.ceil((endOf(limits) - now) / dayMs);
  return days > 7
    ? undefined
    : `The grant ends ${when}, within ${plural(days, "day")}. TPUs held after that are billed.`;
}
