// The stack's file, read without Pulumi: before the first `bootstrap` there may be no backend, and so no stack.
import { existsSync, readdirSync, readFileSync, writeFileSync } from "node:fs";
import { basename, join } from "node:path";
import { projectFromEnvironment } from "../../cloud/google.ts";
import { isRecord } from "../../fleet/collections.ts";
import { parseConfig } from "../../fleet/config/parse.ts";
import { childOf } from "../../fleet/config/tree.ts";
import { UserError } from "../../fleet/errors.ts";
import type { Setting } from "../../fleet/setup/bootstrap.ts";
import type { FleetIdentity } from "../../fleet/setup/names.ts";
import type { SetupConfig } from "../../fleet/setup/needs.ts";
import { withSetting } from "../../stack/config-edits.ts";
import { configFiles } from "../../stack/config-files.ts";
import { projectName, projectRoot } from "../../stack/project.ts";
import { selectedStack } from "../../stack/pulumi.ts";

/** The selected stack, or else the only one that has a file. */
export async function likelyStack(): Promise<string> {
  const named = readdirSync(projectRoot()).flatMap((file) => /^Pulumi\.(.+)\.ya?ml$/.exec(file)?.[1] ?? []);
  return selectedStack().catch((error: unknown) => (named.length === 1 && named[0]) || Promise.reject(error));
}

export const stackFileName = (stack: string): string => configFiles(projectRoot(), basename(stack)).stack.name;

function configured(stack: string, key: string): unknown {
  const files = configFiles(projectRoot(), stack);
  const [own, shared] = [files.stack, files.project].map(({ content }) => childOf(childOf(content, "config"), key));
  return own ?? childOf(shared, "value") ?? childOf(shared, "default");
}

export async function identityOf(typed: string): Promise<FleetIdentity> {
  const [pulumiProject, stack] = [await projectName(), basename(typed)];
  const project = configured(stack, "gcp:project") ?? projectFromEnvironment();
  if (typeof project !== "string")
    throw new UserError(`gcp:project is not set: name your Google Cloud project in ${stackFileName(stack)}.`);
  return { project, pulumiProject, stack };
}

export function readSetupConfig(stack: string): SetupConfig {
  const [quota, ssh, bucket] = ["quota", "ssh", "bucket"].map((key) => configured(stack, `tpu-fleet:${key}`));
  if (!isRecord(quota) || Object.keys(quota).length === 0)
    throw new UserError(
      `No tpu-fleet:quota can be read in ${stackFileName(stack)}, and bootstrap needs to know where the TPUs go. ` +
        "Put your pools there, or use the Bootstrap component from a program of your own.",
    );
  return parseConfig(withoutSecrets({ quota, ssh, bucket }));
}

/** Also without the values that YAML takes for none. What is needed here is never secret. */
function withoutSecrets(value: unknown): unknown {
  if (typeof value === "string") return /^(|~|null)$/.test(value) ? undefined : value;
  if (!isRecord(value)) return value;
  if ("secure" in value) return undefined;
  const entries = Object.entries(value).map(([key, child]) => [key, withoutSecrets(child)]);
  return Object.fromEntries(entries.filter(([, child]) => child !== undefined));
}

/** Those that it can. */
export function writeSettings(stack: string, settings: readonly Setting[]): void {
  const file = join(projectRoot(), stackFileName(stack));
  if (!/\.ya?ml$/.test(file) || !existsSync(file)) return;
  const before = readFileSync(file, "utf8");
  const after = settings.reduce((text, setting) => withSetting(text, setting) ?? text, before);
  if (after !== before) writeFileSync(file, after);
}

/** Undefined if none is set. An empty one is a passphrase too. */
export function passphrase(): string | undefined {
  const { PULUMI_CONFIG_PASSPHRASE: given, PULUMI_CONFIG_PASSPHRASE_FILE: file } = process.env;
  return given ?? (file && existsSync(file) ? readFileSync(file, "utf8").trim() : undefined);
}

/** Before anything is made, since no stack can be created in a bucket without one. */
export function requireSecretsKey(stack: string): void {
  if (passphrase() !== undefined || childOf(configFiles(projectRoot(), stack).stack.content, "secretsprovider")) return;
  throw new UserError(
    "PULUMI_CONFIG_PASSPHRASE is not set. It encrypts the stack's secrets: choose one, keep it safe, and export it.",
  );
}
