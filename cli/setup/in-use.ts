// A stack's file may be older than the fleet, so `bootstrap` takes away only what it sees that nothing uses.
import { Google } from "../../cloud/google.ts";
import { listMachines } from "../../cloud/project.ts";
import { Router } from "../../cloud/router.ts";
import { readDeployment } from "../../control/deployment.ts";
import { survey } from "../../control/survey.ts";
import { ownerLabel } from "../../fleet/cloud.ts";
import { UserError } from "../../fleet/errors.ts";
import type { FleetIdentity } from "../../fleet/setup/names.ts";
import { isAmong, type Need, needsOf, needsOfMachine } from "../../fleet/setup/needs.ts";
import { Backend } from "../../stack/backend.ts";
import { readState } from "../../stack/state.ts";
import { storeByName } from "../../stack/store-by-name.ts";
import type { StateHome } from "./state-home.ts";

export interface Kept {
  readonly needs: readonly Need[];
  readonly why: string;
}

/** Of what was given and the file does not ask for. In doubt, all of it. */
export async function whatToKeep(spare: readonly Need[], fleet: FleetIdentity, home: StateHome): Promise<Kept> {
  try {
    const used = spare.length > 0 ? await readInUse(spare, fleet, home) : [];
    return { needs: spare.filter((need) => isAmong(need, used)), why: "they are still in use" };
  } catch (error) {
    if (!(error instanceof UserError)) throw error;
    return { needs: spare, why: `the fleet may use them (${error.message})` };
  }
}

async function readInUse(spare: readonly Need[], fleet: FleetIdentity, home: StateHome): Promise<Need[]> {
  const { pulumiProject, stack } = fleet;
  if (home.standing !== "logged-in") throw new UserError(`Pulumi was not logged in to ${home.url}`);
  const google = new Google(fleet.project);
  // The lock before the state: if no one holds it, no run is about to save another config.
  const holder = await (await Backend.open(pulumiProject, stack, google)).lockHolder();
  if (holder) throw new UserError(`${holder} is running Pulumi on it`);
  const { ledger, nodes } = await readState(stack);
  if (!ledger && nodes.size > 0) throw new UserError("its down has not finished");

  // Firewall rules aim at this fleet's tag, but a NAT and an account's grants also serve other stacks and the watchdog.
  const machines = (await listMachines(google)).flatMap((machine) => needsOfMachine(machine));
  const byAnyone = machines.filter(({ kind }) => kind === "nat" || kind === "account");
  if (!ledger) {
    const deployment = await readDeployment((await storeByName(stack)).store);
    return [...byAnyone, ...spare.filter(({ kind }) => deployment && kind === "project")];
  }

  const { config, project } = ledger.desired;
  const cloud = await survey(new Router(ledger), config, ledger);
  if (cloud.unread?.[0]) throw new UserError(cloud.unread[0].message);
  const ours = [...cloud.nodes, ...cloud.requests].filter(({ labels }) => labels[ownerLabel] === ledger.owner);
  return [
    ...byAnyone,
    ...needsOf(config, project),
    ...ours.flatMap((node) => needsOfMachine(node, config.ssh)),
    // Nothing shows which buckets a job's own code reads.
    ...spare.filter(({ kind }) => kind === "bucket"),
  ];
}
