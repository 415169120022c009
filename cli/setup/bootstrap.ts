// `tpu-fleet bootstrap`.
import { Google } from "../../cloud/google.ts";
import { createStateBucket, natsIn } from "../../cloud/project.ts";
import { nameOf } from "../../fleet/config/tree.ts";
import {
  anywhere,
  type BootstrapArgs,
  lackedSettings,
  type Nat,
  ownNetwork,
  planBootstrap,
  regionsOf,
  type Setting,
  type SetupConfig,
} from "../../fleet/setup/bootstrap.ts";
import { codeBucketName, type FleetIdentity, networkThingName, setupName } from "../../fleet/setup/names.ts";
import { rightsToBootstrap } from "../../fleet/setup/rights.ts";
import { checkRights } from "./rights.ts";
import { SetupStack } from "./setup-stack.ts";
import {
  identityOf,
  likelyStack,
  readSetupConfig,
  requireSecretsKey,
  stackFileName,
  writeSettings,
} from "./stack-file.ts";
import { findStateHome, ifForbidden, isInUse, moveIn, type StateHome } from "./state-home.ts";

export async function bootstrap(typed: string | undefined, confirmed: boolean): Promise<void> {
  const fleet = await identityOf(typed ?? (await likelyStack()));
  const config = readSetupConfig(fleet.stack);
  requireSecretsKey(fleet.stack);
  const google = new Google(fleet.project);
  const home = await findStateHome(google);
  const args = planBootstrap(fleet, config, home.bucket, await othersNats(google, fleet, config));
  await checkRights(google, rightsToBootstrap(args), confirmed);
  const staysBehind = home.standing !== "logged-in" && (await isInUse(fleet.stack));
  const [settings, file] = [lackedSettings(config, args), stackFileName(fleet.stack)];

  if (!confirmed) {
    await new SetupStack(fleet, "Bootstrap", home.standing === "new" ? undefined : home.url).preview({ args });
    tell(`In project ${fleet.project}:`, describe(config, args, home, staysBehind));
    tell(`${file} would get:`, settings.map(settingLine));
    return console.error("Nothing was changed. To do this, run again with --confirm.");
  }

  if (home.standing === "new") await createStateBucket(google, home.bucket, args.region);
  await new SetupStack(fleet, "Bootstrap", home.url).up({ args });
  writeSettings(fleet.stack, settings);
  const left = lackedSettings(readSetupConfig(fleet.stack), args).map(settingLine);
  const steps = staysBehind ? movingSteps(home) : await moveIn(home, fleet.stack);

  const made: StateHome = home.standing === "new" ? { ...home, standing: "found" } : home;
  tell(`In project ${fleet.project}:`, describe(config, args, made, staysBehind));
  tell(
    `${file} now has:`,
    settings.map(settingLine).filter((line) => !left.includes(line)),
  );
  tell(`Put these in ${file} yourself:`, left);
  tell("Next:", [...steps, "npx tpu-fleet up --confirm", "npx tpu-fleet watch --deploy --confirm"]);
}

/** A region takes only one NAT for all its subnets. Until the API is enabled it answers 403, and there are none. */
async function othersNats(google: Google, fleet: FleetIdentity, { quota }: SetupConfig): Promise<Nat[]> {
  const regions = regionsOf(Object.values(quota).filter(({ externalIps }) => !externalIps));
  const nats = await Promise.all(regions.map((region) => natsIn(google, region).catch(ifForbidden([]))));
  return nats.flat().filter(({ router, network }) => router !== networkThingName(setupName(fleet), "nat", network));
}

function describe({ quota }: SetupConfig, args: BootstrapArgs, home: StateHome, staysBehind: boolean): string[] {
  const lines = [
    home.standing === "new"
      ? `The state goes in a new bucket in ${args.region}.`
      : `The state's bucket is ${home.url}.`,
    `The TPUs' account may use gs://${args.bucket ?? codeBucketName(args.name)} and no other bucket. Grant it those that your jobs need.`,
  ];
  if (staysBehind) lines.push("This stack has a fleet on another backend, so Pulumi stays logged in to that.");
  else if (home.standing !== "logged-in")
    lines.push("Pulumi's login moves to that bucket, for your other projects too.");
  for (const { name, sshFrom, natRegions } of args.networks) {
    if (sshFrom.includes(anywhere)) lines.push(`In network ${name}, the TPUs' SSH port is open to the internet.`);
    if (natRegions.length > 0) lines.push(`Network ${name} has a Cloud NAT, which bills, in ${natRegions.join(", ")}.`);
  }
  for (const [name, pool] of Object.entries(quota))
    if (!ownNetwork(pool, args.project))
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
