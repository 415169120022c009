// The `...IAMMember` resources: each adds one member to one role, and leaves the rest of the policy alone.
import { isDeepStrictEqual } from "node:util";
import pLimit from "p-limit";
import * as z from "zod";
import type { Resource } from "../resource.ts";
import { send } from "./api.ts";
import { batched } from "./batch.ts";
import { restResource } from "./rest.ts";
import { type Service, type Settings, settingsFor } from "./settings.ts";

const grantSchema = z.object({
  role: z.string(),
  member: z.string(),
  condition: z.object({ title: z.string(), expression: z.string() }).optional(),
});
type Grant = z.infer<typeof grantSchema>;

interface Change {
  readonly grant: Grant;
  readonly isWanted: boolean;
}

const policySchema = z.object({
  etag: z.string(),
  bindings: z.array(grantSchema.omit({ member: true }).extend({ members: z.array(z.string()) })).default([]),
});

/** Each change reads the policy and writes it back. */
const inTurn = pLimit(1);

export function grantResources(settings: Settings): Record<string, Resource> {
  /** `key` is the input that names what the grant is on. */
  function grantsOn(service: Service, key: string, pathOf: (name: string) => string): Resource {
    const isBucket = service === "STORAGE";
    const call = (request: Parameters<typeof send>[1]): Promise<unknown> =>
      send(settingsFor(settings, service), request);

    async function read(path: string): Promise<{ etag: string; grants: Grant[] }> {
      const method = isBucket || service === "SECRET_MANAGER" ? "GET" : "POST";
      const { etag, bindings } = policySchema.parse(
        await call({ method, path: isBucket ? path : `${path}:getIamPolicy` }),
      );
      return {
        etag,
        grants: bindings.flatMap(({ members, ...rest }) => members.map((member) => ({ ...rest, member }))),
      };
    }

    async function write(path: string, changes: readonly Change[]): Promise<void> {
      const { etag, grants } = await read(path);
      const untouched = grants.filter((other) => !changes.some(({ grant }) => isDeepStrictEqual(other, grant)));
      const next = [...untouched, ...changes.flatMap(({ grant, isWanted }) => (isWanted ? grant : []))];
      const policy = { etag, bindings: next.map(({ member, ...rest }) => ({ ...rest, members: [member] })) };
      await call(
        isBucket
          ? { method: "PUT", path, body: policy }
          : { method: "POST", path: `${path}:setIamPolicy`, body: { policy } },
      );
    }

    // The real provider batches a project's grants, and no others.
    const change =
      service === "RESOURCE_MANAGER"
        ? batched<Change>((path, changes) => inTurn(write, path, changes))
        : (path: string, one: Change): Promise<void> => inTurn(write, path, [one]);

    const pathIn = (inputs: Record<string, unknown>): string => pathOf(String(inputs[key]));
    return restResource<Record<string, unknown>>({
      inputs: z.strictObject({ ...grantSchema.shape, [key]: z.string() }),
      async create(inputs) {
        await change(pathIn(inputs), { grant: grantSchema.parse(inputs), isWanted: true });
        return [inputs[key], inputs.role, inputs.member].join("/");
      },
      async read(_, known) {
        const { grants } = await read(pathIn(known));
        return grants.some((grant) => isDeepStrictEqual(grant, grantSchema.parse(known))) ? {} : undefined;
      },
      remove: (_, known) => change(pathIn(known), { grant: grantSchema.parse(known), isWanted: false }),
    });
  }

  return {
    "gcp:projects/iAMMember:IAMMember": grantsOn("RESOURCE_MANAGER", "project", (name) => `projects/${name}`),
    "gcp:storage/bucketIAMMember:BucketIAMMember": grantsOn("STORAGE", "bucket", (name) => `b/${name}/iam`),
    "gcp:serviceaccount/iAMMember:IAMMember": grantsOn("IAM_BETA", "serviceAccountId", (name) => name),
    "gcp:secretmanager/secretIamMember:SecretIamMember": grantsOn("SECRET_MANAGER", "secretId", (name) => name),
  };
}
