// Turns a Fleet's arguments into the desired state that the ledger keeps.

import * as pulumi from "@pulumi/pulumi";
import { projectFromEnvironment } from "../cloud/google.ts";
import { generatePrivateKey, publicKeyOf } from "../cloud/ssh/keys.ts";
import type { Files } from "../cloud/storage/files.ts";
import { readLastFleet } from "../control/records.ts";
import { describeAuthors, lastApplied } from "../fleet/authors.ts";
import { clockWarnings } from "../fleet/clock-paths.ts";
import { isRecord } from "../fleet/collections.ts";
import { parseConfig } from "../fleet/config/parse.ts";
import type { Config } from "../fleet/config/schema.ts";
import { nameOf } from "../fleet/config/tree.ts";
import { messageOf, UserError } from "../fleet/errors.ts";
import type { Desired, Ledger } from "../fleet/ledger.ts";
import { isNamed, onlySelected, type Written } from "../fleet/partial.ts";
import { roleIdOf, rolesOf } from "../fleet/roles.ts";
import { formerSecretsOf, secretsOf } from "../fleet/secrets.ts";
import { checkIntent, deploymentsIn, refuseUnknown, withPointsNamed } from "../fleet/shipping.ts";
import { signed } from "../fleet/wishes.ts";
import { localAuthor } from "../stack/author.ts";
import { readIntent } from "../stack/intent.ts";
import { readStackFile } from "../stack/repair-config.ts";
import { storeByName } from "../stack/store-by-name.ts";
import type { Unwrapped } from "./outputs.ts";
import { asMeant } from "./stack-config.ts";
import { type Shipment, withWorkdirs } from "./workdirs.ts";

export async function readDesired(
  { value, secrets: marked }: Unwrapped,
  ledger: Ledger | undefined,
): Promise<Shipment> {
  const { project: given, ...keys } = isRecord(value) ? value : {};
  const before = ledger?.desired;
  if (before) for (const line of describeAuthors(lastApplied(before), Date.now())) await pulumi.log.info(line);
  const typed = readIntent();
  checkIntent(typed);
  const last = ledger ? undefined : await readLastFleet((await storeByName(pulumi.getStack())).store);
  const file = { ...(await asMeant(keys, before ?? (last && { written: last.spellings }))), secrets: marked };
  const intent = withPointsNamed(typed, () => before ?? { ...file, config: checked(file, []) });
  const { taken, passedOver, abandoned, ...merged } = onlySelected(intent.selectors, file, before);
  const config = checked(merged, passedOver);
  const project = String(given ?? new pulumi.Config("gcp").get("project") ?? projectFromEnvironment() ?? "");
  if (!/^[\w.:-]+$/.test(project))
    throw new UserError(
      `gcp:project is ${project ? `"${project}"` : "not set"}: run pulumi config set gcp:project PROJECT_ID`,
    );

  const privateKey = config.ssh.privateKey ?? before?.privateKey ?? generatePrivateKey();
  publicKeyOf(privateKey);
  if (config.ssh.bastion?.privateKey) publicKeyOf(config.ssh.bastion.privateKey, "tpu-fleet:ssh.bastion.privateKey");

  const managed = managedSettings(config, before);
  const formerSecrets = formerSecretsOf({ ...merged, config }, before);
  const desired = { ...merged, snapshots: {}, commits: {}, config, project, privateKey, managed, formerSecrets };
  refuseUnknown(rolesOf(config), intent);
  const author = localAuthor();
  const begun = new Set(Object.keys((ledger ?? last)?.runs ?? {}).map(roleIdOf));
  const shipping = { intent, author: author.name, desired, before, launched: before ?? last ?? {}, begun };
  const shipment = await withProgram(await withWorkdirs(shipping), before);
  const edit = signed({ before, after: shipment.desired, taken, author, now: Date.now() }, intent);
  const warnings = [
    ...edit.warnings,
    ...(passedOver.length > 0 ? [`${leftAsTheyWere(passedOver)}.`] : []),
    ...abandoned.map(
      (pool) =>
        `No role uses ${nameOf([pool])} any more, and its slices still bill. To release them, set its count: 0, and run up with no names.`,
    ),
    ...clockWarnings(
      rolesOf(config).filter(({ deployment }) => isNamed(deployment, deploymentsIn(intent))),
      config,
    ),
    ...(shipment.warnings ?? []),
  ];
  return { ...shipment, ...edit, warnings };
}

const leftAsTheyWere = (parts: readonly string[]): string =>
  `This file's ${parts.map((part) => nameOf([part])).join(", ")} will not be applied: that takes an up that names no deployment`;

function checked({ written, secrets }: Written, passedOver: readonly string[]): Config {
  try {
    return parseConfig(written, secrets);
  } catch (error) {
    if (!(error instanceof UserError) || passedOver.length === 0) throw error;
    throw new UserError(`${error.message}\n${leftAsTheyWere(passedOver)}.`);
  }
}

const oldCopiesDeleted =
  "The copies of this program that tpu-fleet 0.2.0 stored beside the state are deleted. They held the project's .sh, .txt, .json and other such files in clear, even those that git ignores. If one had a passphrase or a token in it, change that: a bucket may keep deleted files for a while.";

async function withProgram({ desired, store: storeWorkdirs, ...rest }: Shipment, before?: Desired): Promise<Shipment> {
  const { localProgram } = await import("../stack/program-files.ts");
  const { storeProgram } = await import("../stack/program-copy.ts");
  // A file in the project's folder may be changing. A repair that finds no copy runs its watchdog's own program.
  const warn = (error: unknown): Promise<void> =>
    pulumi.log.warn(`No copy of this program is stored for the watchdog: ${messageOf(error)}`);
  const local = await localProgram(desired.config, secretsOf(desired)).catch(warn);
  const stackFile = readStackFile(pulumi.getStack());
  const program = { id: local?.id ?? "", stackFile, privateFiles: local?.privateFiles };
  const storeCopy = async (files: Files): Promise<void> => {
    // Unless the ledger says that the earlier copies went through the filter, none of them is kept.
    const isFiltered = before?.program?.privateFiles !== undefined;
    const deleted = local && (await storeProgram(files, local, isFiltered ? undefined : 0));
    if (deleted && before && !isFiltered) await pulumi.log.warn(oldCopiesDeleted);
  };
  const store: Shipment["store"] = async (google, files) => {
    await Promise.all([storeWorkdirs?.(google, files), storeCopy(files).catch(warn)]);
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
