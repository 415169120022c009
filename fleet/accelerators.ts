export const families = ["v2", "v3", "v4", "v5p", "v5litepod", "v6e", "tpu7x"] as const;
export type Family = (typeof families)[number];

export const capacities = ["on-demand", "spot", "preemptible", "reserved", "flex-start"] as const;
export type Capacity = (typeof capacities)[number];

/** The Cloud TPU API, and Compute Engine. */
export const apis = ["tpu", "compute"] as const;
export type Api = (typeof apis)[number];

export interface Accelerator {
  /** Google's name, such as `v4-32`. */
  readonly type: string;
  readonly family: Family;
  readonly hosts: number;
  readonly chips: number;
  readonly runtime: string;
  /** Such as `2x4x4`, if its pool has chosen one or its API needs to be told. */
  readonly topology?: string;
  /** Its metadata server has Compute Engine's names for things, which not every framework knows. */
  readonly isCompute?: boolean;
}

interface FamilyFacts {
  /** What the number in a type's name counts. A chip has two cores. */
  readonly counts: "cores" | "chips";
  readonly sizes: readonly number[];
  readonly runtime: string;
}

const stepsOf128 = (last: number): number[] => Array.from({ length: last / 128 }, (_, i) => 128 * (i + 1));
const chipSizes = [1, 4, 8, 16, 32, 64, 128, 256];

const catalogue: Record<Family, FamilyFacts> = {
  v2: { counts: "cores", sizes: [8, 32, 128, 256, 512], runtime: "tpu-ubuntu2204-base" },
  v3: { counts: "cores", sizes: [8, 32, 64, 128, 256, 512, 1024, 2048], runtime: "tpu-ubuntu2204-base" },
  v4: { counts: "cores", sizes: [8, 16, 32, 64, ...stepsOf128(8192)], runtime: "tpu-ubuntu2204-base" },
  v5p: { counts: "cores", sizes: [8, 16, 32, 64, ...stepsOf128(12288)], runtime: "v2-alpha-tpuv5" },
  v5litepod: { counts: "chips", sizes: chipSizes, runtime: "v2-alpha-tpuv5-lite" },
  v6e: { counts: "chips", sizes: chipSizes, runtime: "v2-alpha-tpuv6e" },
  // Compute Engine has images, and no runtime versions.
  tpu7x: { counts: "cores", sizes: [8, 16, 32, 64, ...stepsOf128(18432)], runtime: "" },
};

function acceleratorOf(family: Family, size: number): Accelerator {
  const { counts, runtime } = catalogue[family];
  const chips = counts === "cores" ? size / 2 : size;
  // A v5e or v6e host has up to eight chips when it is alone, and four in a pod.
  const hosts = counts === "chips" && chips <= 8 ? 1 : chips / 4;
  return { type: `${family}-${size}`, family, hosts, chips, runtime };
}

export const accelerators: readonly Accelerator[] = families.flatMap((family) =>
  catalogue[family].sizes.map((size) => acceleratorOf(family, size)),
);
const byType = new Map(accelerators.map((accelerator) => [accelerator.type, accelerator]));

/** Google markets `v5litepod` as v5e and `tpu7x` as v7, and people type either. */
export function apiSpelling(typed: string): string {
  return typed
    .trim()
    .toLowerCase()
    .replace(/^(v5e|v5lite)(?=-|$)/, "v5litepod")
    .replace(/^(tpu7|v7x?)(?=-|$)/, "tpu7x");
}

export function findAccelerator(typed: string): Accelerator | undefined {
  return byType.get(apiSpelling(typed));
}

export function regionOf(zone: string): string {
  return zone.slice(0, zone.lastIndexOf("-"));
}
