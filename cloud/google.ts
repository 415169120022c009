// Authenticated calls to Google's REST APIs, with errors reduced to one type that holds no token.
import { readFileSync } from "node:fs";
import { type AuthClient, GoogleAuth, OAuth2Client, UserRefreshClient } from "google-auth-library";
import { z } from "zod";
import { ApiError, messageOf } from "../fleet/errors.ts";
import { signIn } from "./login.ts";

interface Request {
  readonly method?: "GET" | "POST" | "PUT" | "PATCH" | "DELETE";
  readonly params?: Readonly<Record<string, string | undefined>>;
  readonly headers?: Readonly<Record<string, string>>;
  readonly data?: unknown;
  /** A status that is an answer, beside those of success. */
  readonly accepts?: number;
  readonly timeoutMs?: number;
  /** By default, JSON is parsed. */
  readonly responseType?: "text" | "stream";
}

interface Answer {
  readonly status: number;
  readonly data: unknown;
  readonly headers: Readonly<Record<string, string | undefined>>;
}

const failureSchema = z.object({
  response: z.object({
    status: z.number(),
    data: z.unknown(),
    config: z.object({ url: z.coerce.string() }).optional(),
  }),
});
const bodySchema = z.object({ error: z.object({ message: z.string() }) });
const tokenErrorSchema = z.object({ error: z.string() });

export class Google {
  /** The time that Google gave in its last answer. */
  answeredAt?: number;
  private client?: Promise<AuthClient>;

  constructor(readonly project: string) {}

  async call(url: string, request?: Request): Promise<unknown> {
    return (await this.send(url, request)).data;
  }

  async send(
    url: string,
    { method = "GET", params, timeoutMs = 30_000, accepts, ...rest }: Request = {},
  ): Promise<Answer> {
    const client = await this.signedIn();
    const given = Object.fromEntries(Object.entries(params ?? {}).filter(([, value]) => value !== undefined));
    const retryConfig = { retry: 2, httpMethodsToRetry: ["GET"] };
    const validateStatus = (status: number): boolean => status < 300 || status === accepts;
    const options = { url, method, params: given, timeout: timeoutMs, retryConfig, validateStatus, ...rest };
    try {
      const answer = await client.request(options);
      this.answeredAt = Date.parse(answer.headers.date) || undefined;
      return answer;
    } catch (error) {
      const response = failureSchema.safeParse(error).data?.response;
      // Whoever has an upload's id can write its object.
      const said =
        bodySchema.safeParse(response?.data).data?.error.message ?? messageOf(error).replace(/[?&]upload_id=\S+/, "");
      const what = `${method} ${new URL(url).pathname}`;
      if (!response) throw new ApiError(undefined, `Google did not answer ${what}: ${said}${nodeHint(said)}`);
      // Getting a token is part of the call. What that server answers says nothing of the thing asked for.
      if (!response.config?.url.startsWith(new URL(url).href)) throw tokenFailure(response.status, response.data);
      throw new ApiError(
        response.status,
        `Google answered ${what} with ${response.status}: ${said.replace(/\.$/, "")}${this.hint(response.status, said, client.quotaProjectId)}`,
      );
    }
  }

  /** Undefined only when Google itself says that there is no such thing. */
  find(url: string, request?: Request): Promise<unknown> {
    return this.call(url, request).catch(undefinedOn(404));
  }

  /** For a protocol that `call` does not speak. It is renewed shortly before it runs out. */
  async token(): Promise<string> {
    const client = await this.signedIn();
    try {
      return (await client.getAccessToken()).token ?? "";
    } catch (error) {
      const response = failureSchema.safeParse(error).data?.response;
      if (response) throw tokenFailure(response.status, response.data);
      throw new ApiError(undefined, `No Google token could be had: ${messageOf(error)}`);
    }
  }

  /** A person's login or a bare token runs out, which a service account does not. */
  async expires(): Promise<boolean> {
    return Boolean(process.env.GOOGLE_OAUTH_ACCESS_TOKEN) || (await this.signedIn()) instanceof UserRefreshClient;
  }

  private hint(status: number, said: string, quotaProject = this.project): string {
    const setQuotaProject = `Run gcloud auth application-default set-quota-project ${this.project}`;
    if (/requires a quota project/.test(said)) return `. ${setQuotaProject}`;
    // Google asks whether the API is on, and may be used, in the project that the login names.
    if (
      quotaProject !== this.project &&
      status === 403 &&
      /has not been used|is disabled|serviceusage|has been deleted/i.test(said)
    )
      return `. The Google login counts its calls against ${quotaProject}, which is not the fleet's project. ${setQuotaProject}`;
    if (/TPU API (has not been used|is disabled)/.test(said))
      return `. Run gcloud services enable tpu.googleapis.com --project ${this.project}`;
    if (status !== 401) return "";
    return process.env.GOOGLE_OAUTH_ACCESS_TOKEN
      ? ". The token in GOOGLE_OAUTH_ACCESS_TOKEN has expired or is wrong: renew it, or unset it"
      : `. The Google login has expired or been revoked. ${signIn}`;
  }

  private signedIn(): Promise<AuthClient> {
    this.client ??= findCredentials(this.project).catch(() => {
      this.client = undefined;
      // The library's own message can quote a malformed key.
      throw new ApiError(401, `No usable Google credentials were found. ${signIn}`);
    });
    return this.client;
  }
}

/** For `.catch`: that one status is an answer. */
export const undefinedOn =
  (status: number) =>
  (error: unknown): undefined => {
    if (!(error instanceof ApiError && error.status === status)) throw error;
  };

/** bin/check-node.js refuses the releases that are known for it, but plain `pulumi` does not pass through there. */
const nodeHint = (said: string): string =>
  /premature close/i.test(said) ? `. If this lasts, upgrade Node from ${process.version}: some releases cause it` : "";

function tokenFailure(status: number, body: unknown): ApiError {
  const code = tokenErrorSchema.safeParse(body).data?.error;
  if (code === "invalid_grant")
    return new ApiError(401, `The Google login has expired or been revoked (invalid_grant). ${signIn}`);
  const what = `No Google token could be had: its source answered ${status}${code ? ` (${code})` : ""}`;
  return status >= 500 || status === 429 ? new ApiError(undefined, what) : new ApiError(401, `${what}. ${signIn}`);
}

/** Where the provider looks when `gcp:project` is not set. */
export function projectFromEnvironment(): string | undefined {
  const { GOOGLE_PROJECT, GOOGLE_CLOUD_PROJECT, CLOUDSDK_CORE_PROJECT } = process.env;
  return GOOGLE_PROJECT || GOOGLE_CLOUD_PROJECT || CLOUDSDK_CORE_PROJECT || undefined;
}

/** From the same variables as Pulumi's provider, so that both act as the same account. */
async function findCredentials(projectId: string): Promise<AuthClient> {
  const { env } = process;
  const token = env.GOOGLE_OAUTH_ACCESS_TOKEN;
  const key = env.GOOGLE_CREDENTIALS || env.GOOGLE_CLOUD_KEYFILE_JSON || env.GCLOUD_KEYFILE_JSON;
  if (token) return new OAuth2Client({ credentials: { access_token: token } });
  const credentials = key ? JSON.parse(key.trimStart().startsWith("{") ? key : readFileSync(key, "utf8")) : undefined;
  return new GoogleAuth({
    projectId,
    credentials,
    scopes: "https://www.googleapis.com/auth/cloud-platform",
  }).getClient();
}
