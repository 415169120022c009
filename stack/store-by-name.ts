import { z } from "zod";
import { Google, projectFromEnvironment } from "../cloud/google.ts";
import type { Files } from "../cloud/storage/files.ts";
import { holdingsOf } from "./holdings.ts";
import { projectName } from "./project.ts";
import { askPulumi } from "./pulumi.ts";
import { readState } from "./state.ts";
import { backendFolder, openStore } from "./store.ts";

/** For a command that needs no fleet, and so still works after `down`. */
export async function storeByName(stack: string): Promise<{ store: Files; google: Google }> {
  const [project, google] = [await projectName(), new Google(projectFromEnvironment() ?? "PROJECT")];
  if (await backendFolder(google)) return { store: await openStore(project, stack, google), google };
  const state = await readState(stack);
  const config = z.record(z.string(), z.object({ value: z.string().optional() }));
  const configured = config.parse(JSON.parse(await askPulumi(["config", "--json", "--stack", stack])));
  const bucket = state.ledger?.desired.config.bucket ?? configured["tpu-fleet:bucket"]?.value;
  const owner = state.ledger?.owner ?? (bucket && (await holdingsOf(state, stack)).owner);
  return { store: await openStore(project, stack, google, { bucket, owner }), google };
}
