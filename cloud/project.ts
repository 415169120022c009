// The few things that `bootstrap` and `watch --deploy` ask of a project without Pulumi.
import { z } from "zod";
import type { Nat } from "../fleet/setup/bootstrap.ts";
import { stateBucketPrefix } from "../fleet/setup/names.ts";
import type { Google } from "./google.ts";

const roots = {
  COMPUTE: "https://compute.googleapis.com/compute/v1/",
  STORAGE: "https://storage.googleapis.com/storage/v1/",
  RESOURCE_MANAGER: "https://cloudresourcemanager.googleapis.com/v1/",
};

/** From the same variables as Pulumi's provider. */
const rootOf = (service: keyof typeof roots): string =>
  process.env[`GOOGLE_${service}_CUSTOM_ENDPOINT`] || roots[service];

const listOf = <T>(item: z.ZodType<T>): z.ZodType<{ items: T[] }> => z.object({ items: z.array(item).default([]) });
const bucketsSchema = listOf(z.object({ name: z.string(), labels: z.record(z.string(), z.string()).optional() }));
const routersSchema = listOf(
  z.object({ name: z.string(), network: z.string(), nats: z.array(z.unknown()).default([]) }),
);
const permissionsSchema = z.object({ permissions: z.array(z.string()).default([]) });

export async function heldPermissions(google: Google, permissions: readonly string[]): Promise<string[]> {
  const url = `${rootOf("RESOURCE_MANAGER")}projects/${google.project}:testIamPermissions`;
  return permissionsSchema.parse(await google.call(url, { method: "POST", data: { permissions } })).permissions;
}

/** The one that an earlier `bootstrap` made in this project. */
export async function findStateBucket(google: Google): Promise<string | undefined> {
  const params = { project: google.project, prefix: stateBucketPrefix };
  const { items } = bucketsSchema.parse(await google.call(`${rootOf("STORAGE")}b`, { params }));
  return items.find(({ labels }) => labels?.["tpu-fleet"] === "state")?.name;
}

/** It is in no stack, so no destroy can delete it. */
export async function createStateBucket(google: Google, name: string, region: string): Promise<void> {
  const data = {
    name,
    location: region,
    labels: { "tpu-fleet": "state" },
    iamConfiguration: { uniformBucketLevelAccess: { enabled: true }, publicAccessPrevention: "enforced" },
  };
  await google.call(`${rootOf("STORAGE")}b`, { method: "POST", params: { project: google.project }, data });
}

export async function natsIn(google: Google, region: string): Promise<(Nat & { router: string })[]> {
  const url = `${rootOf("COMPUTE")}projects/${google.project}/regions/${region}/routers`;
  return routersSchema
    .parse(await google.call(url))
    .items.filter(({ nats }) => nats.length > 0)
    .map(({ name, network }) => ({ router: name, network: network.replace(/.*\//, ""), region }));
}
