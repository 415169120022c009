// Where a stack's Store is: beside its state, so that whoever can read the one can read the other.
import { basename, join } from "node:path";
import { z } from "zod";
import { Google, projectFromEnvironment } from "../cloud/google.ts";
import { Bucket } from "../cloud/storage/bucket.ts";
import type { Files } from "../cloud/storage/files.ts";
import { FolderStore } from "../cloud/storage/folder.ts";
import { holdingsOf } from "./holdings.ts";
import { findBackend } from "./location.ts";
import { homeOf, projectName } from "./project.ts";
import { askPulumi } from "./pulumi.ts";
import { readState } from "./state.ts";
import { takeOver } from "./take-over.ts";

/** A folder under the backend's `.pulumi`. Only file:// and gs:// show their files. */
export async function backendFolder(google: Google, ...path: string[]): Promise<Files | undefined> {
  const { scheme, place } = await findBackend();
  const folder = join(place, ".pulumi", ...path);
  if (scheme === "file") return new FolderStore(folder);
  return scheme === "gs" ? new Bucket(google, folder) : undefined;
}

export const storeBesideState = (google: Google, pulumiProject: string, stack: string): Promise<Files | undefined> =>
  backendFolder(google, "tpu-fleet", pulumiProject, basename(stack));

/** On other backends it is in the fleet's `bucket`, and without one, on this machine alone. */
export async function openStore(
  pulumiProject: string,
  stack: string,
  google: Google,
  { bucket, owner }: { readonly bucket?: string; readonly owner?: string } = {},
): Promise<Files> {
  const home = homeOf(pulumiProject, stack);
  const store =
    (await storeBesideState(google, pulumiProject, stack)) ??
    (bucket ? new Bucket(google, `${bucket}/tpu-fleet/${owner}/watchdog`) : undefined) ??
    new FolderStore(join(home.location, "store"), false);
  // Someone who may only read the stack leaves that to the next.
  await takeOver(home, store).catch(() => {});
  return store;
}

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
