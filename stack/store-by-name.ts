import { Google, projectFromEnvironment } from "../cloud/google.ts";
import type { Files } from "../cloud/storage/files.ts";
import type { Ledger } from "../fleet/ledger.ts";
import { configOf, ownerByName } from "./holdings.ts";
import { launchNameOf } from "./launch-name.ts";
import { projectName } from "./project.ts";
import { readState } from "./state.ts";
import { backendFolder, openStore, storeOf } from "./store.ts";

/** For a command that needs no fleet, and so still works after `down`. A caller that has read the plan saves time by giving it. */
export async function storeByName(stack: string, known?: Ledger): Promise<{ store: Files; google: Google }> {
  const [project, google] = [await projectName(), new Google(projectFromEnvironment() ?? "PROJECT")];
  const isBesideState = await backendFolder(google);
  const ledger = known ?? (isBesideState ? undefined : (await readState(stack)).ledger);
  if (ledger) return { store: await storeOf(project, ledger, google), google };
  const name = await launchNameOf(project, stack);
  const bucket = isBesideState ? undefined : (await configOf(stack))["tpu-fleet:bucket"]?.value;
  const owner = bucket && (await ownerByName(stack, name));
  return { store: await openStore(project, name, google, { bucket, owner }), google };
}
