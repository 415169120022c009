// What a first create needs, checked beforehand, so that it is all said at once and in plain words.
import { existsSync, realpathSync } from "node:fs";
import { createRequire } from "node:module";
import { basename, dirname, join } from "node:path";
import { z } from "zod";
import { ComputeApi } from "../../cloud/compute/client.ts";
import { projectFromEnvironment } from "../../cloud/google.ts";
import { stateLoginMistake } from "../../cloud/login.ts";
import { TpuApi } from "../../cloud/tpu-api/client.ts";
import type { Api } from "../../fleet/accelerators.ts";
import { sortBy } from "../../fleet/collections.ts";
import { longestVariable } from "../../fleet/config/cross-check.ts";
import { ApiError, UserError } from "../../fleet/errors.ts";
import { findOnPath } from "../../host/path.ts";
import { type ConfigFile, configFiles, projectFile } from "../../stack/config-files.ts";
import { zonesByApi } from "../../stack/holdings.ts";
import { projectRoot } from "../../stack/project.ts";
import { runPulumi } from "../../stack/pulumi.ts";
import { nodeTypes } from "../../stack/resources.ts";

interface Lack {
  /** A run would fail. Anything that is merely likely to is a warning. */
  readonly fatal: boolean;
  readonly message: string;
}

const oldestEngine = "3.125.0";
/** That of the oldest SDK which the package accepts. */
const advisedEngine = "3.248.0";
const install = "https://www.pulumi.com/docs/install/";

const fatal = (message: string): Lack[] => [{ fatal: true, message }];
const warning = (message: string): Lack[] => [{ fatal: false, message }];

/** For the Pulumi project in the current folder. It fetches absent plugins, as the first run would. */
export async function preflight(
  project: string | undefined,
  stack: string,
  apis = { tpu: true, compute: false },
): Promise<Lack[]> {
  return (await Promise.all([pulumiLacks(stack), googleLacks(project, apis), identityLacks()])).flat();
}

/**
 * For a stack that has TPUs, checks only that Pulumi can pass its config on: a fleet that exists must stay within
 * reach, whatever else is amiss.
 */
export async function preflightFirstRun(stack: string, warn: (text: string) => void): Promise<void> {
  const [state, configured] = await Promise.all([
    runPulumi(["stack", "export", "--stack", stack]),
    runPulumi(["config", "--json", "--show-secrets", "--stack", stack]),
  ]);
  const config = parsed(configured.stdout, configSchema) ?? {};
  const project = config["gcp:project"]?.value ?? projectFromEnvironment();
  const lacks = configured.ok ? sizeLacks(config) : valueLacks(configured.stderr, stack);
  const { zones, computeZones = [] } = zonesByApi(config["tpu-fleet:quota"]?.objectValue) ?? {};
  const apis = { tpu: zones?.length !== 0 || computeZones.length === 0, compute: computeZones.length > 0 };
  if (!nodeTypes.some((type) => state.stdout.includes(type))) lacks.push(...(await preflight(project, stack, apis)));
  for (const lack of lacks) if (!lack.fatal) warn(lack.message);
  const stoppers = lacks.filter((lack) => lack.fatal).map(({ message }) => `\n  ${message}`);
  if (stoppers.length > 0) throw new UserError(`Nothing was changed, because:${stoppers.join("")}`);
}

const configSchema = z.record(
  z.string(),
  z.object({ value: z.string().optional(), objectValue: z.unknown().optional() }),
);

/** Pulumi hands the program all its config as JSON in one variable, in which Go escapes `<`, `>` and `&`. */
function sizeLacks(config: z.infer<typeof configSchema>): Lack[] {
  const values = Object.entries(config).map(([key, { value = "" }]) => [key, value] as const);
  const variable = `PULUMI_CONFIG=${JSON.stringify(Object.fromEntries(values))}`;
  const bytes = Buffer.byteLength(variable.replace(/[<>&]/g, "\\u0000"));
  if (bytes <= longestVariable || process.platform !== "linux") return [];
  const [largest] = sortBy(values, ([, value]) => [-value.length])[0] ?? [];
  return fatal(
    `The stack's config is ${Math.ceil(bytes / 1024)} KB, and Pulumi can pass a program 128 KB. The largest key is ${largest}: move long scripts and values into files in a role's workdir.`,
  );
}

/** Pulumi gives up on a few numbers, the older engines with a crash, and does not say where they are. */
function valueLacks(complaint: string, stack: string): Lack[] {
  const isInfinite = (text: string): boolean => /^[+-]?\.(inf|nan)$/i.test(text);
  const isHuge = (text: string): boolean => /^(\d+|0x[\da-f]+)$/i.test(text) && BigInt(text) >> 63n === 1n;
  const isBlamed = (text: string): boolean =>
    (isInfinite(text) && complaint.includes("unsupported value")) || (isHuge(text) && complaint.includes("uint64"));
  return Object.values(configFiles(projectRoot(), basename(stack))).flatMap((file: ConfigFile) =>
    file
      .unquoted()
      .filter(({ text }) => isBlamed(text))
      .flatMap(({ text, line }) =>
        fatal(`Pulumi cannot read ${text} on line ${line} of ${file.name}: write "${text}".`),
      ),
  );
}

async function pulumiLacks(stack: string): Promise<Lack[]> {
  const engine = findOnPath("pulumi");
  if (!engine) return fatal(`pulumi is not on PATH. Install it: ${install}`);
  return (await Promise.all([versionLacks(), pluginLacks(engine), backendLacks(stack)])).flat();
}

async function versionLacks(): Promise<Lack[]> {
  const version = /\d+\.\d+\.\d+/.exec((await runPulumi(["version"])).stdout)?.[0];
  const isBefore = (other: string): boolean => (version ?? other).localeCompare(other, "en", { numeric: true }) < 0;
  const upgrade = `Install ${advisedEngine} or later: ${install}`;
  if (isBefore(oldestEngine)) return fatal(`Pulumi ${version} is too old. ${upgrade}`);
  if (!isBefore(advisedEngine)) return [];
  return warning(`Pulumi ${version} will do for a rehearsal, but old engines can corrupt a stack's state. ${upgrade}`);
}

const namedSchema = z.array(
  z.object({ name: z.string(), kind: z.string().optional(), version: z.string().optional() }),
);
const projectSchema = z.object({ plugins: z.object({ providers: namedSchema }) });
const aboutSchema = z.object({ runtime: z.object({ language: z.string() }) });

async function pluginLacks(engine: string): Promise<Lack[]> {
  const cached = (await ask(["plugin", "ls", "--json"], namedSchema)) ?? [];
  const host = "pulumi-language-nodejs";
  const hasHost =
    findOnPath(host) ||
    existsSync(join(dirname(realpathSync(engine)), host)) ||
    cached.some(({ kind, name }) => kind === "language" && name === "nodejs") ||
    // Behind a version manager's shim, only the engine knows where it looks. This is slow, so it comes last.
    (await ask(["about", "--json"], aboutSchema));
  if (!hasHost) return fatal(`${engine} came without ${host}, so it cannot run this program. Reinstall it: ${install}`);

  const pinned = projectSchema.safeParse(projectFile(projectRoot()).content).data?.plugins.providers ?? [];
  const lacks = ["gcp", "command"].map(async (name) => {
    const { version } = createRequire(import.meta.url)(`@pulumi/${name}/package.json`) as { version: string };
    const isThere =
      cached.some((plugin) => plugin.name === name && plugin.version === version) ||
      pinned.some((plugin) => plugin.name === name) ||
      findOnPath(`pulumi-resource-${name}`) ||
      process.env.PULUMI_DEBUG_PROVIDERS?.includes(`${name}:`);
    return isThere ? [] : fetchPlugin(name, version);
  });
  return (await Promise.all(lacks)).flat();
}

async function fetchPlugin(name: string, version: string): Promise<Lack[]> {
  const args = ["plugin", "install", "resource", name, version];
  const absent = (why: string): Lack[] =>
    fatal(`Pulumi's ${name} plugin is absent, and ${why}. Get it with: pulumi ${args.join(" ")}`);
  if (/^(true|1)$/i.test(process.env.PULUMI_DISABLE_AUTOMATIC_PLUGIN_ACQUISITION ?? ""))
    return absent("PULUMI_DISABLE_AUTOMATIC_PLUGIN_ACQUISITION forbids fetching it");
  console.error(`Fetching Pulumi's ${name} plugin.`);
  const { ok, stderr } = await runPulumi(args, { deadlineMs: 15 * 60_000 });
  return ok ? [] : absent(`could not be fetched (${lastLine(stderr)})`);
}

const secretsSchema = z.object({ secretsprovider: z.string().optional(), encryptionsalt: z.string().optional() });

async function backendLacks(stack: string): Promise<Lack[]> {
  const backend = await ask(["whoami", "--json"], z.object({ url: z.string() }));
  const mistake = stateLoginMistake();
  if (mistake && (backend?.url ?? "gs://").startsWith("gs://")) return fatal(mistake);
  if (!backend)
    return fatal("Pulumi cannot reach a place for its state. Run pulumi login gs://BUCKET, or pulumi login --local.");
  const secrets = secretsSchema.safeParse(configFiles(projectRoot(), basename(stack)).stack.content).data;
  const byDefault = secrets?.encryptionsalt || !backend.url.startsWith("http") ? "passphrase" : "service";
  const { PULUMI_CONFIG_PASSPHRASE: passphrase, PULUMI_CONFIG_PASSPHRASE_FILE: file } = process.env;
  if ((secrets?.secretsprovider ?? byDefault) !== "passphrase" || passphrase !== undefined || file) return [];
  return fatal(
    "The stack's secrets need a passphrase, and repairs cannot ask for one. Export PULUMI_CONFIG_PASSPHRASE.",
  );
}

async function googleLacks(project: string | undefined, { tpu, compute }: Record<Api, boolean>): Promise<Lack[]> {
  const api = new TpuApi(project ?? "unset");
  try {
    // Any question will do, since the answer "no such node" takes credentials and the API.
    const at = { zone: "us-central1-a", name: "preflight" };
    if (!project) await api.google.expires();
    if (project && tpu) await api.getNode(at);
    if (project && compute) await new ComputeApi(api.google).getNode(at);
    return project ? [] : warning("The TPU API was not checked, because gcp:project is not set.");
  } catch (error) {
    if (!(error instanceof ApiError)) throw error;
    // Another refusal may hold for that one zone only, or may pass. These may be about the login's quota project.
    const isCertain =
      error.status === 401 || /has not been used|is disabled|permission to use project/.test(error.message);
    return isCertain ? fatal(error.message) : warning(error.message);
  }
}

function identityLacks(): Lack[] {
  const account = process.env.GOOGLE_IMPERSONATE_SERVICE_ACCOUNT;
  if (!account) return [];
  return warning(
    `Only Pulumi's provider heeds GOOGLE_IMPERSONATE_SERVICE_ACCOUNT, so tpu-fleet lists and deletes TPUs as you. To have both use that account, run gcloud auth application-default login --impersonate-service-account ${account}`,
  );
}

async function ask<T>(args: readonly string[], schema: z.ZodType<T>): Promise<T | undefined> {
  return parsed((await runPulumi(args)).stdout, schema);
}

function parsed<T>(json: string, schema: z.ZodType<T>): T | undefined {
  try {
    return schema.parse(JSON.parse(json));
  } catch {
    return undefined;
  }
}

function lastLine(text: string): string {
  return (text.split("\n").at(-1) ?? "").replace(/^error: /, "").slice(0, 300);
}
