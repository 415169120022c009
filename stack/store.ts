// Where a stack's Store is: beside its state, so that whoever can read the one can read the other.
import { basename, join } from "node:path";
import type { Google } from "../cloud/google.ts";
import { Bucket } from "../cloud/storage/bucket.ts";
import type { Files } from "../cloud/storage/files.ts";
import { FolderStore } from "../cloud/storage/folder.ts";
import type { Ledger } from "../fleet/ledger.ts";
import { findBackend } from "./location.ts";
import { homeOf } from "./project.ts";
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

export const storeOf = (pulumiProject: string, { stack, owner, desired }: Ledger, google: Google): Promise<Files> =>
  openStore(pulumiProject, stack, google, { bucket: desired.config.bucket, owner });
