// The few things that are asked of a project's set-up without Pulumi.
import { basename } from "node:path";
import { z } from "zod";
import { ApiError } from "../fleet/errors.ts";
import { networkThingName, stateBucketPrefix } from "../fleet/setup/names.ts";
import type { Machine, Need } from "../fleet/setup/needs.ts";
import type { Google } from "./google.ts";
import { TpuApi } from "./tpu-api/client.ts";

const mostPages = 100;

const roots = {
  COMPUTE: "https://compute.googleapis.com/compute/v1/",
  STORAGE: "https://storage.googleapis.com/storage/v1/",
  IAM: "https://iam.googleapis.com/v1/",
  SECRET_MANAGER: "https://secretmanager.googleapis.com/v1/",
  RESOURCE_MANAGER: "https://cloudresourcemanager.googleapis.com/v1/",
};

/** From the same variables as Pulumi's provider. */
export const rootOf = (service: keyof typeof roots): string =>
  process.env[`GOOGLE_${service}_CUSTOM_ENDPOINT`] || roots[service];

const listOf = <T>(item: z.ZodType<T>): z.ZodType<{ items: T[] }> => z.object({ items: z.array(item).default([]) });
const bucketsSchema = listOf(z.object({ name: z.string(), labels: z.record(z.string(), z.string()).optional() }));
const routersSchema = listOf(
  z.object({ name: z.string(), network: z.string(), nats: z.array(z.unknown()).default([]) }),
);
const softDeleteSchema = z.object({
  softDeletePolicy: z.object({ retentionDurationSeconds: z.coerce.number().default(0) }).prefault({}),
});
const subnetworkSchema = z.object({ privateIpGoogleAccess: z.boolean().default(false) });
const vmPageSchema = z.object({
  items: z.record(z.string(), z.object({ instances: z.array(z.unknown()).default([]) })).default({}),
  nextPageToken: z.string().optional(),
});
const vmSchema = z
  .object({
    zone: z.string(),
    networkInterfaces: z.array(z.object({ network: z.string(), accessConfigs: z.array(z.unknown()).default([]) })),
    serviceAccounts: z.array(z.object({ email: z.string() })).default([]),
  })
  .transform(
    ({ zone, networkInterfaces: [first], serviceAccounts }): Machine => ({
      zone: basename(zone),
      network: first?.network,
      externalIps: Boolean(first?.accessConfigs.length),
      serviceAccount: serviceAccounts[0]?.email,
    }),
  );
const permissionsSchema = z.object({ permissions: z.array(z.string()).default([]) });

/** For `.catch`. */
export const ifForbidden =
  <T>(instead: T) =>
  (error: unknown): T => {
    if (error instanceof ApiError && error.status === 403) return instead;
    throw error;
  };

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

/** How long it keeps what is replaced or deleted. Zero for a bucket that does not exist. */
export async function softDeleteMs(google: Google, bucket: string): Promise<number> {
  const found = (await google.find(`${rootOf("STORAGE")}b/${bucket}`)) ?? {};
  return softDeleteSchema.parse(found).softDeletePolicy.retentionDurationSeconds * 1000;
}

/** `subnetwork` is a path from `projects/`. */
export async function hasPrivateAccess(google: Google, subnetwork: string): Promise<boolean> {
  return subnetworkSchema.parse((await google.find(rootOf("COMPUTE") + subnetwork)) ?? {}).privateIpGoogleAccess;
}

/** In the regions of these `needs`, the NATs that the `bootstrap` of that `name` did not make. */
export async function othersNats(google: Google, name: string, needs: readonly Need[]): Promise<Need[]> {
  const regions = new Set(needs.flatMap((need) => (need.kind === "nat" ? need.region : [])));
  const inRegions = [...regions].map(async (region) => {
    const url = `${rootOf("COMPUTE")}projects/${google.project}/regions/${region}/routers`;
    return routersSchema.parse(await google.call(url)).items.flatMap((router): Need[] => {
      const network = basename(router.network);
      const isOthers = router.nats.length > 0 && router.name !== networkThingName(name, "nat", network);
      return isOthers ? [{ kind: "nat", network, region }] : [];
    });
  });
  return (await Promise.all(inRegions)).flat();
}

/** In every zone. The whole list or an error, never a part. */
export async function listVms<T>(google: Google, schema: z.ZodType<T>, filter?: string): Promise<T[]> {
  const url = `${rootOf("COMPUTE")}projects/${google.project}/aggregated/instances`;
  const found: T[] = [];
  let pageToken: string | undefined;
  for (let pages = 0; pages < mostPages; pages++) {
    const page = vmPageSchema.parse(await google.call(url, { params: { filter, pageToken } }));
    found.push(...Object.values(page.items).flatMap(({ instances }) => instances.map((vm) => schema.parse(vm))));
    pageToken = page.nextPageToken;
    if (!pageToken) return found;
  }
  throw new ApiError(undefined, `The list of the project's VMs did not end within ${mostPages} pages`);
}

/** Every VM and TPU in the project, whoever's it is. */
export async function listMachines(google: Google): Promise<Machine[]> {
  const [vms, nodes] = await Promise.all([listVms(google, vmSchema), new TpuApi(google.project).listNodes("-")]);
  return [...vms, ...nodes];
}
