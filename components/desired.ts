// Turns a Fleet's arguments into the desired state that the ledger keeps.
import * as pulumi from "@pulumi/pulumi";
import { projectFromEnvironment } from "../cloud/google.ts";
import { generatePrivateKey, publicKeyOf } from "../cloud/ssh/keys.ts";
import type { FirstRead } from "../control/run.ts";
import { isRecord } from "../fleet/collections.ts";
import { parseConfig } from "../fleet/config/parse.ts";
import type { Config } from "../fleet/config/schema.ts";
import { messageOf, UserError } from "../fleet/errors.ts";
import { type Desired, desiredDigest } from "../fleet/ledger.ts";
import { readStackFile } from "../stack/repair-config.ts";
import type { Unwrapped } from "./outputs.ts";
import { asMeant } from "./stack-config.ts";
import { type Shipment, withWorkdirs } from "./workdirs.ts";

export async function readDesired(
  { value, secrets }: Unwrapped,
  before: Desired | undefined,
  first: FirstRead | undefined,
): Promise<Shipment> {
  const { project: given, ...keys } = isRecord(value) ? value : {};
  const { written, misread } = await asMeant(keys, before);
  const config = parseConfig(written, secrets);
  const project = String(given ?? new pulumi.Config("gcp").get("project") ?? projectFromEnvironment() ?? "");
  if (!/^[\w.:-]+$/.test(project))
    throw new UserError(
      `gcp:project is ${project ? `"${project}"` : "not set"}: run pulumi config set gcp:project PROJECT_ID`,
    );

  const privateKey = config.ssh.privateKey ?? before?.privateKey ?? generatePrivateKey();
  publicKeyOf(privateKey);
  if (config.ssh.bastion?.privateKey) publicKeyOf(config.ssh.bastion.privateKey, "tpu-fleet:ssh.bastion.privateKey");

  const managed = managedSettings(config, before);
  const desired = { written, misread, config, project, privateKey, secrets, managed };
  if (!first) return withProgram(await withWorkdirs({ ...desired, snapshots: {}, commits: {}, oldRules: {} }, before));
  const { digest, ...code } = first;
  if (desiredDigest({ ...desired, ...code }) === digest) return { desired: { ...desired, ...code } };
  throw new UserError("The config has changed since this up began, so it goes no further. Run up again.");
}

async function withProgram({ desired, store: storeWorkdirs, ...rest }: Shipment): Promise<Shipment> {
  const { localProgram, storeProgram } = await import("../stack/program-copy.ts");
  const local = await localProgram(desired.config);
  const program = { id: local.id, stackFile: readStackFile(pulumi.getStack()) };
  const store: Shipment["store"] = async (google, files) => {
    // A file in the project's folder may be changing. A repair that finds no copy runs its watchdog's own program.
    const warn = (error: unknown): Promise<void> =>
      pulumi.log.warn(`No copy of this program was stored for the watchdog: ${messageOf(error)}`);
    await Promise.all([storeWorkdirs?.(google, files), storeProgram(files, local).catch(warn)]);
  };
  return { ...rest, desired: { ...desired, program }, store };
}

function managedSettings({ quota }: Config, before: Desired | undefined): Desired["managed"] {
  const pools = Object.entries(quota).map(([name, pool]) => {
    const lists = (["tags", "dataDisks"] as const).filter((key) => pool[key].length > 0);
    const labels = Object.keys(pool.labels).map((key) => `labels.${key}`);
    const earlier = before && Object.hasOwn(before.managed, name) ? before.managed[name] : [];
    return [name, [...new Set([...(earlier ?? []), ...lists, ...labels])].sort()];
  });
  return Object.fromEntries(pools);
}
