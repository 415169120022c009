// Stand-ins for a project's APIs, buckets, service accounts and secrets, with only the inputs that tpu-fleet gives.
import * as z from "zod";
import type { Properties } from "../properties.ts";
import type { Resource } from "../resource.ts";
import { send } from "./api.ts";
import { restResource } from "./rest.ts";
import { type Service, type Settings, settingsFor } from "./settings.ts";

type Request = Parameters<typeof send>[1];

const text = z.string();

export function projectResources(settings: Settings): Record<string, Resource> {
  const caller =
    (service: Service) =>
    async (method: Request["method"], path: string, body?: object, query?: Request["query"]): Promise<Properties> =>
      z.looseObject({}).parse(await send(settingsFor(settings, service), { method, path, body, query }));
  const usage = caller("SERVICE_USAGE");
  const storage = caller("STORAGE");
  const iam = caller("IAM_BETA");
  const secrets = caller("SECRET_MANAGER");
  const servicePath = (id: string): string => `projects/${id.replace("/", "/services/")}`;

  return {
    "gcp:projects/service:Service": restResource({
      inputs: z.strictObject({ project: text, service: text, disableOnDestroy: z.literal(false) }),
      async create({ project, service }) {
        await usage("POST", `${servicePath(`${project}/${service}`)}:enable`, {});
        return `${project}/${service}`;
      },
      read: async (id) => ((await usage("GET", servicePath(id))).state === "ENABLED" ? {} : undefined),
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
      }),
      async create({ project, uniformBucketLevelAccess: enabled, publicAccessPrevention, ...bucket }) {
        const iamConfiguration = { uniformBucketLevelAccess: { enabled }, publicAccessPrevention };
        await storage("POST", "b", { ...bucket, iamConfiguration }, { project });
        return bucket.name;
      },
      read: (name) => storage("GET", `b/${name}`).then(() => ({})),
      remove: (name) => storage("DELETE", `b/${name}`),
    }),

    "gcp:serviceaccount/account:Account": restResource({
      inputs: z.strictObject({ project: text, accountId: text, displayName: text }),
      computed: ["name", "email", "member"],
      create: async ({ project, accountId, ...serviceAccount }) =>
        String((await iam("POST", `projects/${project}/serviceAccounts`, { accountId, serviceAccount })).name),
      async read(name) {
        const { email } = await iam("GET", name);
        return { name, email, member: `serviceAccount:${email}` };
      },
      remove: (name) => iam("DELETE", name),
    }),

    "gcp:secretmanager/secret:Secret": restResource({
      inputs: z.strictObject({ project: text, secretId: text, replication: z.strictObject({ auto: z.object({}) }) }),
      computed: ["name"],
      create: async ({ project, secretId }) =>
        String(
          (await secrets("POST", `projects/${project}/secrets`, { replication: { automatic: {} } }, { secretId })).name,
        ),
      read: (name) => secrets("GET", name),
      remove: (name) => secrets("DELETE", name),
    }),

    "gcp:secretmanager/secretVersion:SecretVersion": restResource({
      inputs: z.strictObject({ secret: text, secretData: text }),
      computed: ["name"],
      async create({ secret, secretData }) {
        const payload = { data: Buffer.from(secretData).toString("base64") };
        return String((await secrets("POST", `${secret}:addVersion`, { payload })).name);
      },
      read: async (name) => ((await secrets("GET", name)).state === "ENABLED" ? { name } : undefined),
      remove: (name) => secrets("POST", `${name}:destroy`, {}),
    }),
  };
}
