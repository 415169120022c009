// What a Fleet tells the rest of its program about itself, and whether that is still so.
import { z } from "zod";
import type { TpuNode } from "./cloud.ts";
import { digest, groupBy } from "./collections.ts";
import type { Plan, SlicePlan } from "./plan/types.ts";

export interface FleetSlice {
  /** Such as `pod-1`. */
  readonly name: string;
  readonly pool: string;
  /** The TPU node's name: the slice's, after any `namePrefix`. */
  readonly nodeName: string;
  /** Where it is, or is being asked for. A replacement may be in another of its pool's zones. */
  readonly zone: string;
  readonly acceleratorType: string;
  /** The names of its hosts, in worker order. */
  readonly hosts: readonly string[];
}

export interface FleetHost {
  /** Such as `pod-1-w0`. A slice with one host shares its name. */
  readonly name: string;
  readonly slice: string;
  readonly zone: string;
  /** Absent while its slice is not up. */
  readonly internalIp?: string;
  /** Absent then too, and with `externalIps: false`. */
  readonly externalIp?: string;
}

export interface FleetOutputs {
  readonly slices: readonly FleetSlice[];
  readonly hosts: readonly FleetHost[];
}

export const publishedSchema = z.object({
  output: z.enum(["slices", "hosts"]),
  /** By slice, a digest of what that output said of it. */
  digests: z.record(z.string(), z.string()),
});
export type Published = z.infer<typeof publishedSchema>;

/** In fleet order, and without the slices that have been released. */
export function outputsOf({ slices }: Plan, nodeOf: (slice: SlicePlan) => TpuNode | undefined): FleetOutputs {
  const held = slices.flatMap((plan) => (plan.slice && plan.action !== "release" ? { plan, slice: plan.slice } : []));
  return {
    slices: held.map(({ plan: { name, nodeName, zone }, slice: { poolName, pool, hosts } }) => {
      return { name, pool: poolName, nodeName, zone, acceleratorType: pool.acceleratorType.type, hosts };
    }),
    hosts: held.flatMap(({ plan, slice }) =>
      slice.hosts.map((name, worker) => {
        const { internal, external } = nodeOf(plan)?.workers[worker] ?? {};
        return { name, slice: slice.name, zone: plan.zone, internalIp: internal, externalIp: external };
      }),
    ),
  };
}

export function publishedOf(output: Published["output"], outputs: FleetOutputs): Published {
  const items = groupBy<FleetSlice | FleetHost, string>(outputs[output], (each) =>
    "slice" in each ? each.slice : each.name,
  );
  return { output, digests: Object.fromEntries([...items].map(([slice, said]) => [slice, digest(said)])) };
}

/** The slices that have come up elsewhere, or have been released, since the last `up` told other resources of them. */
export function staleSlices(published: readonly Published[], plan: Plan): string[] {
  const unsettled = new Set(plan.slices.flatMap(({ name, condition }) => (condition === "ready" ? [] : name)));
  const stale = published.flatMap(({ output, digests }) => {
    const now = publishedOf(
      output,
      outputsOf(plan, ({ node }) => node),
    ).digests;
    return Object.keys({ ...digests, ...now }).filter(
      (slice) => digests[slice] !== now[slice] && !unsettled.has(slice),
    );
  });
  return [...new Set(stale)];
}
