// `tpu-fleet watch --deploy` and `--remove`.
import { randomUUID } from "node:crypto";
import { basename, isAbsolute } from "node:path";
import { Google } from "../../cloud/google.ts";
import { ifForbidden } from "../../cloud/project.ts";
import { deleteSecret, deleteVms, findVms } from "../../cloud/watchdog-vm.ts";
import { systemClock } from "../../control/clock.ts";
import {
  type Deployment,
  readDeployment,
  readRehearsal,
  removeDeployment,
  saveDeployment,
} from "../../control/deployment.ts";
import { readLease } from "../../control/lease.ts";
import type { Store } from "../../control/ports.ts";
import { tries } from "../../control/retry.ts";
import { digest } from "../../fleet/collections.ts";
import type { Config } from "../../fleet/config/schema.ts";
import { refusal, UserError } from "../../fleet/errors.ts";
import { secretsOf } from "../../fleet/secrets.ts";
import { type FleetIdentity, setupName, watchdogName } from "../../fleet/setup/names.ts";
import { watchdogLacks } from "../../fleet/setup/needs.ts";
import { rightsToDeploy } from "../../fleet/setup/rights.ts";
import { passphraseSecretName, usdAMonth, type WatchdogLaunch, watchdogMachine } from "../../fleet/setup/watchdog.ts";
import { span } from "../../fleet/text.ts";
import { cliPath } from "../../host/package-root.ts";
import { launchNameOf } from "../../stack/launch-name.ts";
import { copyName, storeProgram } from "../../stack/program-copy.ts";
import { localProgram } from "../../stack/program-files.ts";
import { projectName, projectRoot } from "../../stack/project.ts";
import { askPulumi } from "../../stack/pulumi.ts";
import { readAvailable } from "../../stack/setup-state.ts";
import { openStore } from "../../stack/store.ts";
import { readWatcher } from "../../stack/watcher.ts";
import { openFleet } from "../shared/open-fleet.ts";
import { withProgress } from "../shared/terminal.ts";
import { checkRights } from "./rights.ts";
import { type SetupFlags, SetupStack } from "./setup-stack.ts";
import { identityOf, passphrase } from "./stack-file.ts";
import { loggedInBucket } from "./state-home.ts";

/** The VM boots, installs Node, Pulumi and the project's packages, and tries a repair. */
const startsWithinMs = 20 * 60_000;
const unconfirmed = "Nothing was changed. To do this, run again with --confirm.";

export async function deploy(stack: string, { confirm: confirmed = false, verbose }: SetupFlags): Promise<void> {
  const backend = (await loggedInBucket())?.url;
  if (!backend)
    throw new UserError("A deployed watchdog needs Pulumi's state in a gs:// bucket. Run tpu-fleet bootstrap first.");
  const { ledger, store, slices } = await openFleet(stack);
  const { project, config } = ledger.desired;
  const fleet = { project, pulumiProject: await projectName(), stack: basename(stack) };
  const cli = cliPath(projectRoot());
  await checkReady(slices.google, fleet, config, cli);
  await checkRights(slices.google, rightsToDeploy, confirmed);

  const [name, machine] = [setupName(fleet), watchdogMachine(config)];
  const local = await localProgram(config, secretsOf(ledger.desired));
  const launch: Omit<WatchdogLaunch, "deployment"> = {
    backend,
    stack: fleet.stack,
    program: store.location + copyName(local.id),
    cli,
    nodeVersion: process.version,
    pulumiVersion: (await askPulumi(["version"])).trim().replace(/^v?/, "v"),
  };
  const id = await deploymentId(store, digest([machine, launch]));
  const deployment = { id, vm: watchdogName(name), zone: machine.zone, usdAMonth: usdAMonth(machine) };
  const program = { args: { project, name, ...machine, ...launch, deployment: id }, passphrase: passphrase() };
  const watchdog = new SetupStack(fleet, "Watchdog", backend, verbose);
  const what = `${deployment.vm}, an ${machine.machineType} in ${machine.zone}, for about $${deployment.usdAMonth} a month`;

  if (!confirmed) {
    await watchdog.preview(program);
    console.log(`The watchdog would run on ${what}.`);
    return console.error(unconfirmed);
  }
  await zonesOfOwnVm(slices.google, deployment.vm, backend);
  await storeProgram(store, local);
  // First, so that `down` tells of a VM that a failed run has left.
  await saveDeployment(store, deployment);
  await watchdog.up(program);
  await withProgress(
    awaitLease(store, deployment, project),
    () => `waiting for the watchdog on ${deployment.vm} to start`,
  );
  const { error } = (await readRehearsal(store, id)) ?? { error: "it did not end" };
  if (error)
    throw new UserError(
      `The watchdog is running on ${what}, but could not replace a lost slice. A trial repair there failed: ${error}\n` +
        "Put that right, and run tpu-fleet up --confirm and then this again.",
    );
  console.log(`The watchdog is running on ${what}. You can close this machine.`);
}

/** A new id replaces the VM, which stops repairs for minutes. So one that is at work and up to date keeps its own. */
async function deploymentId(store: Store, version: string): Promise<string> {
  const current = (await readWatcher(store))?.deployment;
  const rehearsal = current?.startsWith(version) ? await readRehearsal(store, current) : undefined;
  return rehearsal && !rehearsal.error ? rehearsal.deployment : `${version}-${randomUUID()}`;
}

async function checkReady(google: Google, fleet: FleetIdentity, config: Config, cli: string): Promise<void> {
  const reasons = watchdogLacks(config, fleet.project, await readAvailable(google, fleet, config));
  if (reasons.length > 0) reasons.push("for those, run tpu-fleet bootstrap --confirm, and then tpu-fleet up --confirm");
  if (isAbsolute(cli))
    reasons.push(
      "the VM installs this project's packages, and tpu-fleet is not among them: add it, as tpu-fleet init does",
    );
  if (reasons.length > 0) throw refusal(reasons);
}

/** Refuses if the name is taken by the watchdog of a stack that has the same name in another backend. */
async function zonesOfOwnVm(google: Google, vm: string, backend: string | undefined): Promise<string[]> {
  const vms = await findVms(google, vm);
  const other = vms.find((each) => each.backend !== backend);
  if (!other) return vms.map(({ zone }) => zone);
  throw refusal([
    `the VM ${vm} in ${other.zone} watches a stack of this name in ${other.backend ?? "another backend"}: run pulumi login with that, or rename this stack`,
  ]);
}

/** A VM that has just been replaced still seems to hold the lease, so only one that is written from now on counts. */
async function awaitLease(store: Store, { id, vm, zone }: Deployment, project: string): Promise<void> {
  const before = await readLease(store);
  for await (const _ of tries(systemClock, { firstMs: 500, mostMs: 2000, withinMs: startsWithinMs })) {
    const lease = await readLease(store).catch(() => undefined);
    if (lease?.holder?.deployment === id && lease.stamp !== before.stamp) return;
  }
  throw new UserError(
    `The watchdog has not started in ${span(startsWithinMs)}. Its VM goes on trying, and bills. To see why:\n` +
      `  gcloud compute instances get-serial-port-output ${vm} --zone ${zone} --project ${project}`,
  );
}

/** Needs no fleet, so it works after `down`. It goes by what Google has, since a killed run leaves no record. */
export async function remove(stack: string, { confirm: confirmed = false, verbose }: SetupFlags): Promise<void> {
  const fleet = await identityOf(stack);
  const [name, google] = [setupName(fleet), new Google(fleet.project)];
  const vm = watchdogName(name);
  const backend = (await loggedInBucket())?.url;
  const watchdog = new SetupStack(fleet, "Watchdog", backend, verbose);
  // The stack itself may have been removed, or renamed.
  const launchName = await launchNameOf(fleet.pulumiProject, stack).catch(() => fleet.stack);
  const store = await openStore(fleet.pulumiProject, launchName, google);
  const [exists, recorded] = [await watchdog.exists(), await readDeployment(store)];
  if (recorded && recorded.vm !== vm)
    throw new UserError(`${recorded.vm} was deployed before the stack was renamed. Pass its old name with --stack.`);
  const isRecorded = exists || recorded !== undefined;
  // A project that has never had a VM may not have the API enabled.
  const zones = await zonesOfOwnVm(google, vm, backend).catch(isRecorded ? undefined : ifForbidden([]));
  if (!isRecorded && zones.length === 0) return console.log(`Stack ${stack} has no deployed watchdog.`);
  if (exists) await watchdog.destroy(confirmed);
  if (!confirmed) {
    for (const zone of zones) console.log(`The VM ${vm} in ${zone} would be deleted.`);
    return console.error(unconfirmed);
  }
  await deleteVms(google, vm);
  await deleteSecret(google, passphraseSecretName(name));
  await removeDeployment(store);
  console.log(
    "The watchdog's VM is gone, so nothing is repaired until tpu-fleet watch runs. Its history and the buckets stay.",
  );
}
