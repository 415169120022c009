// `tpu-fleet watch --deploy` and `--remove`.
import { randomUUID } from "node:crypto";
import { basename, isAbsolute } from "node:path";
import { Google } from "../../cloud/google.ts";
import { systemClock } from "../../control/clock.ts";
import { type Deployment, readDeployment, removeDeployment, saveDeployment } from "../../control/deployment.ts";
import type { Store } from "../../control/ports.ts";
import { tries } from "../../control/retry.ts";
import { digest } from "../../fleet/collections.ts";
import type { Config } from "../../fleet/config/schema.ts";
import { refusal, UserError } from "../../fleet/errors.ts";
import { type FleetIdentity, setupName, watchdogName } from "../../fleet/setup/names.ts";
import { rightsToDeploy } from "../../fleet/setup/rights.ts";
import { usdAMonth, type WatchdogLaunch, watchdogMachine } from "../../fleet/setup/watchdog.ts";
import { span } from "../../fleet/text.ts";
import { cliPath } from "../../host/package-root.ts";
import { copyName, localProgram, storeProgram } from "../../stack/program-copy.ts";
import { projectName, projectRoot } from "../../stack/project.ts";
import { askPulumi } from "../../stack/pulumi.ts";
import { openStore } from "../../stack/store.ts";
import { readWatcher } from "../../stack/watcher.ts";
import { openFleet } from "../shared/open-fleet.ts";
import { withProgress } from "../shared/terminal.ts";
import { checkRights } from "./rights.ts";
import { SetupStack } from "./setup-stack.ts";
import { identityOf, passphrase } from "./stack-file.ts";
import { loggedInBucket } from "./state-home.ts";

/** The VM boots, and installs Node, Pulumi and the project's packages. */
const startsWithinMs = 15 * 60_000;
const unconfirmed = "Nothing was changed. To do this, run again with --confirm.";

export async function deploy(stack: string, confirmed: boolean): Promise<void> {
  const backend = (await loggedInBucket())?.url;
  if (!backend)
    throw new UserError("A deployed watchdog needs Pulumi's state in a gs:// bucket. Run tpu-fleet bootstrap first.");
  const { ledger, store, slices } = await openFleet(stack);
  const { project, config } = ledger.desired;
  const fleet = { project, pulumiProject: await projectName(), stack: basename(stack) };
  const cli = cliPath(projectRoot());
  await checkReady(fleet, backend, config, cli);
  await checkRights(slices.google, rightsToDeploy, confirmed);

  const [name, machine] = [setupName(fleet), watchdogMachine(config)];
  const local = await localProgram(config);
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
  const watchdog = new SetupStack(fleet, "Watchdog", backend);
  const what = `${deployment.vm}, an ${machine.machineType} in ${machine.zone}, for about $${deployment.usdAMonth} a month`;

  if (!confirmed) {
    await watchdog.preview(program);
    console.log(`The watchdog would run on ${what}.`);
    return console.error(unconfirmed);
  }
  await storeProgram(store, local);
  // First, so that `down` tells of a VM that a failed run has left.
  await saveDeployment(store, deployment);
  await watchdog.up(program);
  await withProgress(
    awaitLease(store, deployment, project),
    () => `waiting for the watchdog on ${deployment.vm} to start`,
  );
  console.log(`The watchdog is running on ${what}. You can close this machine.`);
}

/** A new id replaces the VM, which stops repairs for minutes. So one that is at work and up to date keeps its own. */
async function deploymentId(store: Store, version: string): Promise<string> {
  const current = (await readWatcher(store))?.deployment;
  return current?.startsWith(version) ? current : `${version}-${randomUUID()}`;
}

async function checkReady(fleet: FleetIdentity, backend: string, { quota }: Config, cli: string): Promise<void> {
  const reasons = [];
  const unnamed = Object.keys(quota).filter((pool) => !quota[pool]?.serviceAccount);
  if (!(await new SetupStack(fleet, "Bootstrap", backend).exists()))
    reasons.push("the watchdog has no account yet: run tpu-fleet bootstrap --confirm, and then tpu-fleet up --confirm");
  else
    for (const pool of unnamed)
      reasons.push(
        `the last up gave pool ${pool} no serviceAccount, so the watchdog could not make its TPUs: run tpu-fleet bootstrap --confirm, and then tpu-fleet up --confirm`,
      );
  if (isAbsolute(cli))
    reasons.push(
      "the VM installs this project's packages, and tpu-fleet is not among them: add it, as tpu-fleet init does",
    );
  if (reasons.length > 0) throw refusal(reasons);
}

async function awaitLease(store: Store, { id, vm, zone }: Deployment, project: string): Promise<void> {
  for await (const _ of tries(systemClock, { firstMs: 500, mostMs: 2000, withinMs: startsWithinMs }))
    if ((await readWatcher(store).catch(() => undefined))?.deployment === id) return;
  throw new UserError(
    `The watchdog has not started in ${span(startsWithinMs)}. Its VM goes on trying, and bills. To see why:\n` +
      `  gcloud compute instances get-serial-port-output ${vm} --zone ${zone} --project ${project}`,
  );
}

/** Needs no fleet, so it works after `down`. */
export async function remove(stack: string, confirmed: boolean): Promise<void> {
  const fleet = await identityOf(stack);
  const backend = (await loggedInBucket())?.url;
  const watchdog = new SetupStack(fleet, "Watchdog", backend);
  const store = await openStore(fleet.pulumiProject, fleet.stack, new Google(fleet.project));
  const exists = await watchdog.exists();
  if (!exists && !(await readDeployment(store))) return console.log(`Stack ${stack} has no deployed watchdog.`);
  if (exists) await watchdog.destroy(confirmed);
  if (!confirmed) return console.error(unconfirmed);
  await removeDeployment(store);
  console.log(
    "The watchdog's VM is gone, so nothing is repaired until tpu-fleet watch runs. Its history and the buckets stay.",
  );
}
