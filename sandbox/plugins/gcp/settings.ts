import parseDuration from "parse-duration";
import * as z from "zod";
import { isLoopback } from "../loopback.ts";
import type { Properties } from "../properties.ts";

export interface Settings {
  /** Ends in a slash. */
  readonly endpoint: string;
  /** Where the other services' endpoints are read from. */
  readonly env: NodeJS.ProcessEnv;
  readonly accessToken: string | undefined;
  /** Asked for a token when there is none. */
  readonly metadataHost: string | undefined;
  readonly project: string | undefined;
  readonly zone: string | undefined;
  readonly pollIntervalMs: number;
  readonly requestTimeoutMs: number;
  readonly defaultLabels: Readonly<Record<string, string>>;
  readonly addsAttributionLabel: boolean;
}

const duration = z
  .string()
  .transform((text) => parseDuration(text))
  .pipe(z.number("not a duration, such as 10s").positive());

/** Provider config that is not a string usually arrives as JSON. */
function json<Schema extends z.ZodType>(schema: Schema): z.ZodType<z.output<Schema>> {
  return z.preprocess((value) => (typeof value === "string" ? JSON.parse(value) : value), schema);
}

const configSchema = z.object({
  tpuV2CustomEndpoint: z.string().optional(),
  accessToken: z.string().optional(),
  project: z.string().optional(),
  zone: z.string().optional(),
  pollInterval: duration.default(10_000),
  requestTimeout: duration.default(120_000),
  defaultLabels: json(z.record(z.string(), z.string())).default({}),
  addPulumiAttributionLabel: json(z.boolean()).default(true),
});

export function readSettings(properties: Properties, env: NodeJS.ProcessEnv): Settings {
  const { data: config, error } = configSchema.safeParse(properties);
  if (error) throw new Error(`invalid gcp config:\n${z.prettifyError(error)}`);
  const endpoint = checkedEndpoint("TPU_V2", config.tpuV2CustomEndpoint || env.GOOGLE_TPU_V2_CUSTOM_ENDPOINT);
  const accessToken = config.accessToken || env.GOOGLE_OAUTH_ACCESS_TOKEN;
  const metadataHost = isLoopback(env.GCE_METADATA_HOST?.replace(/:\d+$/, "") ?? "")
    ? env.GCE_METADATA_HOST
    : undefined;
  if (!accessToken && !metadataHost)
    throw new Error("no credentials: set GOOGLE_OAUTH_ACCESS_TOKEN or gcp:accessToken");
  return {
    endpoint,
    env,
    accessToken,
    metadataHost,
    project:
      config.project ||
      env.GOOGLE_PROJECT ||
      env.GOOGLE_CLOUD_PROJECT ||
      env.GCLOUD_PROJECT ||
      env.CLOUDSDK_CORE_PROJECT,
    zone: config.zone || env.GOOGLE_ZONE || env.GCLOUD_ZONE || env.CLOUDSDK_COMPUTE_ZONE,
    pollIntervalMs: config.pollInterval,
    requestTimeoutMs: config.requestTimeout,
    defaultLabels: config.defaultLabels,
    addsAttributionLabel: config.addPulumiAttributionLabel,
  };
}

export type Service =
  "TPU_V2" | "COMPUTE" | "STORAGE" | "IAM_BETA" | "RESOURCE_MANAGER" | "SERVICE_USAGE" | "SECRET_MANAGER";

/** The same settings, aimed at another service. */
export function settingsFor(settings: Settings, service: Service): Settings {
  return { ...settings, endpoint: checkedEndpoint(service, settings.env[`GOOGLE_${service}_CUSTOM_ENDPOINT`]) };
}

function checkedEndpoint(service: Service, endpoint = ""): string {
  const name = service.replace("_V2", "");
  if (!URL.canParse(endpoint) || !isLoopback(new URL(endpoint).hostname)) {
    throw new Error(
      `the sandbox's gcp plugin calls loopback addresses only, and its ${name} endpoint is ${endpoint || "not set"}. ` +
        `Set GOOGLE_${service}_CUSTOM_ENDPOINT as \`tpu-fleet sandbox env\` does.`,
    );
  }
  if (!endpoint.endsWith("/")) throw new Error(`the ${name} endpoint ${endpoint} must end in a slash`);
  return endpoint;
}
