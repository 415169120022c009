// Quota, capacity and the create rate. All three refuse with code 8, and only the wording tells them apart.
import type { Settings } from "../protocol.ts";
import { type ApiError, exhausted, internalError, traced } from "./errors.ts";
import { isSpot, type NodeSpec, regionOf } from "./spec.ts";

const MINUTE_MS = 60_000;

export function stockout(zone: string): ApiError {
  return exhausted(
    `There is no more capacity in the zone "${zone}"; you can try in another zone where Cloud TPU Nodes are offered (see https://cloud.google.com/tpu/docs/regions)`,
  );
}

/** Throws unless the project's quota has room for `wanted` beside what is `held`. */
export function checkQuota({ quotas }: Settings, wanted: NodeSpec[], held: NodeSpec[], via: "node" | "queue"): void {
  for (const { zone, family, spot, limit } of quotas) {
    const counts = (spec: NodeSpec): boolean =>
      spec.project === wanted[0]?.project &&
      spec.zone === zone &&
      spec.shape.family === family &&
      isSpot(spec) === spot;
    const total = [...held, ...wanted].filter(counts).reduce((sum, spec) => sum + spec.shape.size, 0);
    if (!wanted.some(counts) || total <= limit) continue;
    const metric = `TPU${family.toUpperCase()}${spot ? "Preemptible" : ""}PerProjectPerZoneForTPUAPI`;
    throw exhausted(
      via === "queue"
        ? `Quota '${metric}' exhausted. Limit ${limit} in zone ${zone}`
        : `Quota limit '${metric}' has been exceeded. Limit: ${limit} in zone ${zone}.`,
    );
  }
}

export function addressShortage(
  { addressQuota }: Settings,
  wanted: NodeSpec,
  running: NodeSpec[],
): ApiError | undefined {
  const region = regionOf(wanted.zone);
  const limit = addressQuota[region];
  const counts = (spec: NodeSpec): boolean =>
    spec.project === wanted.project &&
    regionOf(spec.zone) === region &&
    Boolean(spec.fields.networkConfig.enableExternalIps);
  if (limit === undefined || !counts(wanted)) return undefined;
  if ([...running, wanted].filter(counts).reduce((sum, spec) => sum + spec.shape.workers, 0) <= limit) return undefined;
  return noAddresses();
}

const noAddresses = (): ApiError => exhausted("You have reached IN_USE_ADDRESSES limit.");

/** Throws the one refusal that comes at once. */
export function checkAccess({ refusals }: Settings, { zone, shape }: NodeSpec): void {
  if (refusals[zone] === "no-access")
    throw traced(
      "PERMISSION_DENIED",
      `User does not have permission to submit requests for accelerator type "${shape.acceleratorType}" in location ${zone}.`,
    );
}

/** The others, which come inside the operation. */
export function chosenRefusal({ refusals }: Settings, { zone }: NodeSpec): ApiError | undefined {
  if (refusals[zone] === "addresses") return noAddresses();
  if (refusals[zone] === "no-reservation") return traced("NOT_FOUND", "Reservation not found");
  return refusals[zone] === "internal" ? internalError() : undefined;
}

/** Counts each project's creates, in all zones together, over the last minute. */
export class CreateRate {
  private recent: { project: string; at: number }[] = [];

  admit({ createsPerMinute }: Settings, project: string, now: number): void {
    if (createsPerMinute === null) return;
    this.recent = this.recent.filter(({ at }) => now - at < MINUTE_MS);
    if (this.recent.filter((create) => create.project === project).length >= createsPerMinute)
      throw exhausted(
        `Quota exceeded for quota metric 'CreateNode requests' and limit 'Maximum number of CreateNode requests per minute' of service 'tpu.googleapis.com' for consumer 'project:${project}'.`,
      );
    this.recent.push({ project, at: now });
  }
}
