import type { Accelerator, Capacity, Family } from "./accelerators.ts";

export const pricesDate = "2026-12";

/** The boot disk of a Compute Engine host, which bills apart. Google's own 10 GB would not hold one image. */
export const usualDiskGb = 200;

/** List prices in USD for a chip-hour, in the cheapest usual region. Spot prices move: these are mid-range. */
const prices: Record<Family, { onDemand: number; pod?: number; spot?: number; flex?: number }> = {
  v2: { onDemand: 1.24, pod: 1.5, spot: 0.39 },
  v3: { onDemand: 2.2, pod: 2 },
  v4: { onDemand: 3.22, spot: 0.92 },
  v5p: { onDemand: 4.2, spot: 2.1, flex: 2.1 },
  v5litepod: { onDemand: 1.2, spot: 0.42, flex: 0.6 },
  v6e: { onDemand: 2.7, spot: 0.95, flex: 1.35 },
  tpu7x: { onDemand: 12, flex: 6 },
};

/** For one slice. `ceiling` says that no spot price is known, so that this is the on-demand one. */
export function hourlyPrice(
  { family, chips, hosts }: Accelerator,
  capacity: Capacity,
): { usd: number; ceiling: boolean } {
  const { onDemand, pod = onDemand, spot, flex } = prices[family];
  const full = hosts > 1 ? pod : onDemand;
  if (capacity === "flex-start") return { usd: chips * (flex ?? full), ceiling: false };
  const interruptible = capacity === "spot" || capacity === "preemptible";
  return { usd: chips * (interruptible ? (spot ?? full) : full), ceiling: interruptible && spot === undefined };
}
