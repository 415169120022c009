// Service accounts and IAM policies. Only an account that was made here is held to its roles: the user, and any other
// account, may do anything.
import { randomBytes } from "node:crypto";
import { z } from "zod";
import { ApiError, alreadyExists, badRequest, notFound } from "../cloud/errors.ts";
import { parseBody } from "../cloud/spec.ts";
import type { Conditions } from "../conditions.ts";
import { type Call, type Route, readJson, routesFrom } from "../http.ts";

const policySchema = z.object({
  etag: z.string().optional(),
  bindings: z
    .array(
      z.object({
        role: z.string().startsWith("roles/"),
        members: z.array(z.string().regex(/^(user|group|serviceAccount):\S+@\S+$/)),
        condition: z.object({ title: z.string(), expression: z.string() }).optional(),
      }),
    )
    .default([]),
});
type Policy = z.infer<typeof policySchema>;
export type Binding = Policy["bindings"][number];

const accountBody = z.object({
  accountId: z.string().regex(/^[a-z][-a-z0-9]{4,28}[a-z0-9]$/),
  serviceAccount: z.object({ displayName: z.string().max(100).optional() }).optional(),
});

interface Account {
  readonly name: string;
  readonly email: string;
  readonly projectId?: string;
  readonly displayName?: string;
}

export class Iam {
  private readonly accounts = new Map<string, { account: Account; token: string; madeAt: number }>();
  /** By `projects/P`, `buckets/B`, `serviceAccounts/EMAIL` or `projects/P/secrets/S`. */
  private readonly policies = new Map<string, Policy>();

  constructor(
    readonly userToken: string,
    private readonly conditions: Conditions,
  ) {}

  tokenOf(email: string): string {
    return this.accounts.get(email)?.token ?? this.userToken;
  }

  accountWith(token: string): string | undefined {
    return [...this.accounts.values()].find((each) => each.token === token)?.account.email;
  }

  bindingsOf(email: string, resource: string): Binding[] {
    return this.policy(resource).bindings.filter(({ members }) => members.includes(`serviceAccount:${email}`));
  }

  forget(resource: string): void {
    this.policies.delete(resource);
  }

  routes(): Route[] {
    const accounts = "/iam/v1/projects/(?<project>[^/]+)/serviceAccounts";
    const account = `${accounts}/(?<email>[^/:]+)`;
    const holders: [kind: string, path: string, resourceOf: (params: Call["params"]) => string][] = [
      ["projects", "/resourcemanager/v1/(?<name>projects/[^/:]+)", ({ name = "" }) => name],
      ["secrets", "/secretmanager/v1/(?<name>projects/[^/]+/secrets/[^/:]+)", ({ name = "" }) => name],
      ["serviceAccounts", account, ({ email }) => `serviceAccounts/${email}`],
    ];
    const bucket = "/storage/v1/b/(?<bucket>[^/]+)/iam";
    const set = async (resource: string, { request }: Call): Promise<Policy> => {
      const body = parseBody(z.looseObject({}), await readJson(request));
      return this.setPolicy(resource, parseBody(policySchema, body.policy ?? body));
    };
    return [
      ...routesFrom([
        ["serviceAccounts.create", "POST", accounts, (call) => this.create(call)],
        ["serviceAccounts.get", "GET", account, (call) => this.find(call)],
        ["serviceAccounts.delete", "DELETE", account, (call) => void this.accounts.delete(this.find(call).email)],
        ["buckets.getIamPolicy", "GET", bucket, ({ params }) => this.policy(`buckets/${params.bucket}`)],
        ["buckets.setIamPolicy", "PUT", bucket, (call) => set(`buckets/${call.params.bucket}`, call)],
      ]),
      ...holders.flatMap(([kind, path, resourceOf]) =>
        routesFrom([
          [
            `${kind}.getIamPolicy`,
            kind === "secrets" ? "GET" : "POST",
            `${path}:getIamPolicy`,
            ({ params }) => this.policy(resourceOf(params)),
          ],
          [`${kind}.setIamPolicy`, "POST", `${path}:setIamPolicy`, (call) => set(resourceOf(call.params), call)],
        ]),
      ),
    ];
  }

  private policy(resource: string): Policy {
    return this.policies.get(resource) ?? { etag: "ACAB", bindings: [] };
  }

  private setPolicy(resource: string, { etag, bindings }: Policy): Policy {
    if (etag && etag !== this.policy(resource).etag)
      throw new ApiError("ABORTED", "There were concurrent policy changes. Please retry the whole read-modify-write.");
    const isNew = (madeAt: number): boolean => Date.now() < madeAt + this.conditions.settings.accountDelayMs;
    for (const [email, { madeAt }] of this.accounts)
      if (isNew(madeAt) && bindings.some(({ members }) => members.includes(`serviceAccount:${email}`)))
        throw badRequest(`Service account ${email} does not exist.`);
    this.policies.set(resource, { etag: randomBytes(6).toString("base64"), bindings });
    return this.policy(resource);
  }

  private async create({ request, params: { project } }: Call): Promise<Account> {
    const { accountId, serviceAccount } = parseBody(accountBody, await readJson(request));
    const email = `${accountId}@${project}.iam.gserviceaccount.com`;
    const account = {
      ...serviceAccount,
      name: `projects/${project}/serviceAccounts/${email}`,
      email,
      projectId: project,
    };
    if (this.accounts.has(email)) throw alreadyExists(account.name);
    this.accounts.set(email, { account, token: `sandbox-${randomBytes(16).toString("hex")}`, madeAt: Date.now() });
    return account;
  }

  private find({ params: { email = "" } }: Call): Account {
    const found = this.accounts.get(email);
    if (!found) throw notFound(email);
    return found.account;
  }
}
