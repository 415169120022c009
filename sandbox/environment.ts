import { delimiter, join } from "node:path";
import { type Daemon, type Manifest, pathIn } from "./folder.ts";

export type Environment = Record<string, string>;

const DEFAULT_PROJECT = "sandbox-project";

/** Settings that would put a real account, or other plugins, ahead of the sandbox's. */
const OVERRIDES = [
  "GOOGLE_CREDENTIALS",
  "GOOGLE_CLOUD_KEYFILE_JSON",
  "GCLOUD_KEYFILE_JSON",
  "GOOGLE_IMPERSONATE_SERVICE_ACCOUNT",
  "CLOUDSDK_ACTIVE_CONFIG_NAME",
  "CLOUDSDK_AUTH_ACCESS_TOKEN_FILE",
  "CLOUDSDK_AUTH_CREDENTIAL_FILE_OVERRIDE",
  "CLOUDSDK_AUTH_IMPERSONATE_SERVICE_ACCOUNT",
  "CLOUDSDK_CORE_ACCOUNT",
  "PULUMI_ACCESS_TOKEN",
  "PULUMI_CONFIG_PASSPHRASE_FILE",
  "PULUMI_CREDENTIALS_PATH",
  "PULUMI_DEBUG_PROVIDERS",
  "PULUMI_IGNORE_AMBIENT_PLUGINS",
];

/**
 * All that keeps a process on loopback. A user's shell and its plugins, a host's logins and a plain VM each get the
 * whole of it, so an endpoint that is added here is added everywhere. It holds no credential.
 */
export function endpoints(ports: { api: number; ssh: number }, metadataAddress: string, project: string): Environment {
  return {
    TPU_FLEET_SSH_PORT: String(ports.ssh),
    TPU_FLEET_IAP_URL: `ws://127.0.0.1:${ports.api}`,
    ...googleEnvironment(ports.api, metadataAddress, project),
    ...providerEndpoints(ports.api),
    ...pulumiEnvironment,
  };
}

/** For gcloud and Google's libraries, each of which reads its own variable. */
function googleEnvironment(apiPort: number, metadataAddress: string, project: string): Environment {
  const api = `http://127.0.0.1:${apiPort}`;
  return {
    STORAGE_EMULATOR_HOST: api,
    GCE_METADATA_IP: metadataAddress,
    GCE_METADATA_HOST: metadataAddress,
    GCE_METADATA_ROOT: metadataAddress,
    CLOUDSDK_API_ENDPOINT_OVERRIDES_TPU: `${api}/`,
    CLOUDSDK_API_ENDPOINT_OVERRIDES_COMPUTE: `${api}/compute/v1/`,
    CLOUDSDK_API_ENDPOINT_OVERRIDES_STORAGE: `${api}/storage/v1/`,
    // gcloud's calls to any other service end at the emulator, which refuses to pass them on.
    CLOUDSDK_PROXY_TYPE: "http",
    CLOUDSDK_PROXY_ADDRESS: "127.0.0.1",
    CLOUDSDK_PROXY_PORT: String(apiPort),
    CLOUDSDK_CORE_PROJECT: project,
    CLOUDSDK_CORE_CHECK_GCE_METADATA: "false",
    CLOUDSDK_CORE_DISABLE_PROMPTS: "true",
    CLOUDSDK_CORE_DISABLE_USAGE_REPORTING: "true",
    CLOUDSDK_COMPONENT_MANAGER_DISABLE_UPDATE_CHECK: "true",
    CLOUDSDK_SURVEY_DISABLE_PROMPTS: "true",
    // Without this, gcloud probes for a metadata server to build its User-Agent.
    CLOUDSDK_METRICS_ENVIRONMENT: "test",
  };
}

/** Keeps Pulumi off the network. */
const pulumiEnvironment: Environment = {
  PULUMI_SKIP_UPDATE_CHECK: "true",
  PULUMI_SKIP_CONFIRMATIONS: "true",
  PULUMI_DISABLE_AUTOMATIC_PLUGIN_ACQUISITION: "true",
  PULUMI_DISABLE_REGISTRY_RESOLVE: "true",
  PULUMI_GCP_SKIP_REGION_VALIDATION: "true",
};

/** Where Pulumi's provider, and so tpu-fleet, finds each service. */
function providerEndpoints(apiPort: number): Environment {
  const paths = {
    TPU_V2: "v2alpha1",
    COMPUTE: "compute/beta",
    STORAGE: "storage/v1",
    IAM: "iam/v1",
    IAM_BETA: "iam/v1",
    RESOURCE_MANAGER: "resourcemanager/v1",
    SERVICE_USAGE: "serviceusage/v1",
    SECRET_MANAGER: "secretmanager/v1",
  };
  return Object.fromEntries(
    Object.entries(paths).map(([service, path]) => [
      `GOOGLE_${service}_CUSTOM_ENDPOINT`,
      `http://127.0.0.1:${apiPort}/${path}/`,
    ]),
  );
}

/** What to add to `current` so that pulumi, tpu-fleet and gcloud act on the sandbox and on nothing else. */
export function userEnvironment(
  dir: string,
  { token, stateBucket }: Manifest,
  daemon: Daemon,
  current: NodeJS.ProcessEnv,
): Environment {
  const api = `127.0.0.1:${daemon.apiPort}`;
  const noProxy = prepend("127.0.0.1", current.no_proxy ?? current.NO_PROXY, ",");
  return {
    PATH: prepend(pathIn(dir, "bin"), current.PATH, delimiter),
    TPU_FLEET_SANDBOX: dir,
    TPU_FLEET_HOME: pathIn(dir, "fleet"),
    SSH_AUTH_SOCK: "",

    PULUMI_HOME: pathIn(dir, "pulumi"),
    PULUMI_BACKEND_URL: stateBucket ? `gs://${stateBucket}` : `file://${pathIn(dir, "state")}`,
    // The same in every sandbox, because a stack's config file outlives the sandbox and remembers it.
    PULUMI_CONFIG_PASSPHRASE: "sandbox",

    GOOGLE_PROJECT: DEFAULT_PROJECT,
    GOOGLE_OAUTH_ACCESS_TOKEN: token,
    // A missing file ends the search for default credentials before it finds the user's own.
    GOOGLE_APPLICATION_CREDENTIALS: join(pathIn(dir, "gcloud"), "no-credentials.json"),
    CLOUDSDK_CONFIG: pathIn(dir, "gcloud"),
    CLOUDSDK_AUTH_ACCESS_TOKEN: token,

    ...endpoints({ api: daemon.apiPort, ssh: daemon.sshPort }, api, DEFAULT_PROJECT),
    // Given a scheme, Pulumi looks up a host called "http".
    ...(stateBucket && { STORAGE_EMULATOR_HOST: api }),

    NO_PROXY: noProxy,
    no_proxy: noProxy,
    ...Object.fromEntries(OVERRIDES.filter((name) => current[name]).map((name) => [name, ""])),
  };
}

function prepend(first: string, list: string | undefined, separator: string): string {
  return [first, ...(list ?? "").split(separator).filter((item) => item && item !== first)].join(separator);
}
