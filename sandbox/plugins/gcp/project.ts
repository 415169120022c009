// Stand-ins for a project's APIs, buckets, service accounts and secrets, with only the inputs that tpu-fleet gives.
import { setTimeout as sleep } from "node:timers/promises";
import * as z from "zod";
import { type Properties, pick } from "../properties.ts";
import type { Resource } from "../resource.ts";
import { send } from "./api.ts";
import { batched } from "./batch.ts";
import { restResource } from "./rest.ts";
import { type Service, type Settings, settingsFor } from "./settings.ts";

type Request = Parameters<typeof send>[1];

/** The real provider holds a new account's create open this long, in the hope that grants can then see it. */
const ACCOUNT_SETTLES_MS = 10_000;

const text = z.string();
const bucketSchema = z.object({
  name: text,
  location: text,
  labels: z.record(text, text).default({}),
  softDeletePolicy: z.object({ retentionDurationSeconds: z.coerce.number() }),
  iamConfiguration: z
    .object({
      uniformBucketLevelAccess: z.object({ enabled: z.boolean() }).default({ enabled: false }),
      publicAccessPrevention: text.default("inherited"),
    })
    .prefault({}),
});
const servicesSchema = z.object({ services: z.array(z.object({ config: z.object({ name: text }) })).default([]) });

export function projectResources(settings: Settings): Record<string, Resource> {
  const caller =
    (service: Service) =>
    async (method: Request["method"], path: string, body?: object, query?: Request["query"]): Promise<Properties> =>
      z.looseObject({}).parse(await send(settingsFor(settings, service), { method, path, body, query }));
  const usage = caller("SERVICE_USAGE");
  const storage = caller("STORAGE");
  const iam = caller("IAM_BETA");
  const secrets = caller("SECRET_MANAGER");
  const projects = caller("RESOURCE_MANAGER");
  const enable = batched<string>((project, serviceIds) =>
    usage("POST", `projects/${project}/services:batchEnable`, { serviceIds }),
  );

  return {
    "gcp:projects/service:Service": restResource({
      inputs: z.strictObject({ project: text, service: text, disableOnDestroy: z.literal(false) }),
      async create({ project, service }) {
        await enable(project, service);
        return `${project}/${service}`;
      },
      async read(id) {
        const [project, service] = id.split("/");
        await projects("GET", `projects/${project}`);
        const listed = await usage("GET", `projects/${project}/services`, undefined, { filter: "state:ENABLED" });
        return servicesSchema.parse(listed).services.some(({ config }) => config.name === service) ? {} : undefined;
      },
      remove: async () => {},
    }),

    "gcp:storage/bucket:Bucket": restResource({
      inputs: z.strictObject({
        project: text,
        name: text,
        location: text,
        labels: z.record(text, text),
        uniformBucketLevelAccess: z.boolean(),
        publicAccessPrevention: text,
        softDeletePolicy: z.strictObject({ retentionDurationSeconds: z.number() }).optional(),
      }),
      updatable: ["labels", "softDeletePolicy"],
      update: (name, { labels, softDeletePolicy }) => storage("PATCH", `b/${name}`, { labels, softDeletePolicy }),
      async create({ project, uniformBucketLevelAccess: enabled, publicAccessPrevention, ...bucket }) {
        const iamConfiguration = { uniformBucketLevelAccess: { enabled }, publicAccessPrevention };
        await storage("POST", "b", { ...bucket, iamConfiguration }, { project });
        return bucket.name;
      },
      async read(name) {
        const { iamConfiguration: access, ...bucket } = bucketSchema.parse(await storage("GET", `b/${name}`));
        const { uniformBucketLevelAccess, publicAccessPrevention } = access;
        return { ...bucket, uniformBucketLevelAccess: uniformBucketLevelAccess.enabled, publicAccessPrevention };
      },
      // A bucket does not name its project, so the real provider looks that up by its number.
      imported: (outputs) => ({ project: settings.project, ...outputs }),
      remove: (name) => storage("DELETE", `b/${name}`),
    }),

    "gcp:serviceaccount/account:Account": restResource({
      inputs: z.strictObject({ project: text, accountId: text, displayName: text }),
      computed: ["name", "email", "member"],
      async create({ project, accountId, ...serviceAccount }) {
        const { name } = await iam("POST", `projects/${project}/serviceAccounts`, { accountId, serviceAccount });
        await sleep(ACCOUNT_SETTLES_MS);
        return String(name);
      },
      async read(name) {
        const { email, projectId: project, displayName } = await iam("GET", name);
        const [accountId] = String(email).split("@");
        return { name, email, member: `serviceAccount:${email}`, project, accountId, displayName };
      },
      imported: (outputs) => pick(outputs, ["project", "accountId", "displayName"]),
      remove: (name) => iam("DELETE", name),
    }),

    "gcp:secretmanager/secret:Secret": restResource({
      inputs: z.strictObject({ project: text, secretId: text, replication: z.strictObject({ auto: z.object({}) }) }),
      computed: ["name"],
      create: async ({ project, secretId }) =>
        String(
          (await secrets("POST", `projects/${project}/secrets`, { replication: { automatic: {} } }, { secretId })).name,
        ),
      read: (name) => secrets("GET", name).then(() => ({ name })),
      remove: (name) => secrets("DELETE", name),
    }),

    "gcp:secretmanager/secretVersion:SecretVersion": restResource({
      inputs: z.strictObject({ secret: text, secretData: text }),
      computed: ["name"],
      async create({ secret, secretData }) {
        const payload = { data: Buffer.from(secretData).toString("base64") };
        const name = String((await secrets("POST", `${secret}:addVersion`, { payload })).name);
        await secrets("POST", `${name}:enable`, {});
        return name;
      },
      read: async (name) => ((await secrets("GET", name)).state === "ENABLED" ? { name } : undefined),
      remove: (name) => secrets("POST", `${name}:destroy`, {}),
    }),
  };
}
