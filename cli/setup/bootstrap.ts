// `tpu-fleet bootstrap`.
import { Google } from "../../cloud/google.ts";
import { stateLoginMistake } from "../../cloud/login.ts";
import { createStateBucket, ifForbidden, othersNats } from "../../cloud/project.ts";
import { unnamedNetwork } from "../../fleet/config/pool-checks.ts";
import { nameOf } from "../../fleet/config/tree.ts";
import { refusal, UserError } from "../../fleet/errors.ts";
import { type BootstrapArgs, lackedSettings, planBootstrap, type Setting } from "../../fleet/setup/bootstrap.ts";
import { codeBucketName, type FleetIdentity, setupName } from "../../fleet/setup/names.ts";
import { anywhere, describeNeed, isAmong, needsOf, ownerOfNetwork, type SetupConfig } from "../../fleet/setup/needs.ts";
import { rightsToBootstrap } from "../../fleet/setup/rights.ts";
import { readGiven } from "../../stack/setup-state.ts";
import { type Kept, whatToKeep } from "./in-use.ts";
import { leftToYou } from "./left-to-you.ts";
import { checkRights } from "./rights.ts";
import { type SetupFlags, SetupStack } from "./setup-stack.ts";
import {
  identityOf,
  likelyStack,
  readSetupConfig,
  requireSecretsKey,
  stackFileName,
  writeSettings,
} from "./stack-file.ts";
import { findStateHome, isInUse, moveIn, type StateHome } from "./state-home.ts";

export async function bootstrap(
  typed: string | undefined,
  { confirm: confirmed = false, verbose }: SetupFlags,
): Promise<void> {
  const fleet = await identityOf(typed ?? (await likelyStack()));
  const config = readSetupConfig(fleet.stack);
  requireSecretsKey(fleet.stack);
  const mistake = stateLoginMistake();
  if (mistake) throw new UserError(mistake);
  const google = new Google(fleet.project);
  const home = await findStateHome(google);
  const { args, kept } = await plan(google, fleet, config, home);
  await checkRights(google, rightsToBootstrap(args, config), confirmed);
  const staysBehind = home.standing !== "logged-in" && (await isInUse(fleet.stack));
  const [settings, file] = [lackedSettings(config, args), stackFileName(fleet.stack)];
  const report = async (state: StateHome): Promise<void> => {
    tell(`In project ${fleet.project}:`, describe(config, args, state, staysBehind));
    tell(`${file} does not ask for these. They are kept, since ${kept.why}:`, [
      ...new Set(kept.needs.map(describeNeed)),
    ]);
    tell("See to these yourself:", await leftToYou(google, Object.values(config.quota), args.bucket));
  };

  if (!confirmed) {
    await new SetupStack(fleet, "Bootstrap", home.standing === "new" ? undefined : home.url, verbose).preview({ args });
    await report(home);
    tell(`${file} would get:`, settings.map(settingLine));
    return console.error("Nothing was changed. To do this, run again with --confirm.");
  }

  if (home.standing === "new") await createStateBucket(google, home.bucket, args.region);
  await new SetupStack(fleet, "Bootstrap", home.url, verbose).up({ args });
  writeSettings(fleet.stack, settings);
  const left = lackedSettings(readSetupConfig(fleet.stack), args).map(settingLine);
  const steps = staysBehind ? movingSteps(home) : await moveIn(home, fleet.stack);

  await report(home.standing === "new" ? { ...home, standing: "found" } : home);
  tell(
    `${file} now has:`,
    settings.map(settingLine).filter((line) => !left.includes(line)),
  );
  tell(`Put these in ${file} yourself:`, left);
  tell("Next:", [...steps, "npx tpu-fleet up --confirm", "npx tpu-fleet watch --deploy --confirm"]);
}

/** For the file, and for what the live fleet uses beside that. */
async function plan(
  google: Google,
  fleet: FleetIdentity,
  config: SetupConfig,
  home: StateHome,
): Promise<{ args: BootstrapArgs; kept: Kept }> {
  const name = setupName(fleet);
  const needs = needsOf({ ...config, bucket: config.bucket ?? codeBucketName(name) }, fleet.project);
  const given = home.standing === "new" ? [] : await readGiven(fleet, home.url);
  const spare = given.filter((need) => !isAmong(need, needs));
  const kept = await whatToKeep(spare, fleet, home);
  const former = kept.needs.find(({ kind }) => kind === "project");
  const reasons = Object.entries(config.quota).flatMap(([key, pool]) => [...unnamedNetwork(key, pool)]);
  if (former)
    reasons.push(
      `gcp:project is "${fleet.project}", so ${describeNeed(former)} would be deleted, and ${kept.why}: change it back`,
    );
  if (reasons.length > 0) throw refusal(reasons);
  // A region takes only one NAT for all its subnetworks. Until the API is enabled it answers 403, and there are none.
  const lacked = needs.filter((need) => !isAmong(need, given));
  const elsewhere = await othersNats(google, name, lacked).catch(ifForbidden([]));
  return { args: planBootstrap(fleet, config, home.bucket, elsewhere, kept.needs), kept };
}

function describe({ quota }: SetupConfig, args: BootstrapArgs, home: StateHome, staysBehind: boolean): string[] {
  const buckets = [args.bucket ?? codeBucketName(args.name), ...(args.formerBuckets ?? [])];
  const lines = [
    home.standing === "new"
      ? `The state goes in a new bucket in ${args.region}.`
      : `The state's bucket is ${home.url}.`,
    `The TPUs' account may use gs://${buckets.join(", gs://")} and no other bucket. Grant it those that your jobs need.`,
  ];
  if (staysBehind) lines.push("This stack has a fleet on another backend, so Pulumi stays logged in to that.");
  else if (home.standing !== "logged-in")
    lines.push("Pulumi's login moves to that bucket, for your other projects too.");
  for (const { name, sshFrom, natRegions } of args.networks) {
    if (sshFrom.includes(anywhere)) lines.push(`In network ${name}, the TPUs' SSH port is open to the internet.`);
    if (natRegions.length > 0) lines.push(`Network ${name} has a Cloud NAT, which bills, in ${natRegions.join(", ")}.`);
  }
  for (const [name, pool] of Object.entries(quota))
    if (ownerOfNetwork(pool, args.project) !== args.project)
      lines.push(`Pool ${name} is in another project's network, which gets no rule or NAT.`);
  return lines;
}

/** The nodes' label is made from the backend, so a state that is merely copied would not know them. */
const movingSteps = ({ url }: StateHome): string[] => [
  "npx tpu-fleet down --confirm   # when the fleet can be spared: only one whose state is in the bucket can have a deployed watchdog",
  `npx tpu-fleet bootstrap --confirm   # which then moves to ${url}`,
];

const settingLine = ({ path, value }: Setting): string =>
  `${nameOf(path)}: ${typeof value === "string" ? value : `[${value.join(", ")}]`}`;

function tell(heading: string, lines: readonly string[]): void {
  if (lines.length > 0) console.log(["", heading, ...lines.map((line) => `  ${line}`)].join("\n"));
}
