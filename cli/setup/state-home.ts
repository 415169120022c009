// The bucket that Pulumi's state is in, or is to be in, and how the fleet's stack gets there.
import { randomBytes } from "node:crypto";
import { z } from "zod";
import type { Google } from "../../cloud/google.ts";
import { findStateBucket, ifForbidden } from "../../cloud/project.ts";
import { bucketOf, stateBucketPrefix } from "../../fleet/setup/names.ts";
import { findBackend } from "../../stack/location.ts";
import { askPulumi } from "../../stack/pulumi.ts";
import { stacksIn } from "./setup-stack.ts";

export interface StateHome {
  readonly url: string;
  readonly bucket: string;
  readonly standing: "logged-in" | "found" | "new";
}

/** Undefined if Pulumi is logged in elsewhere, or nowhere. */
export async function loggedInBucket(): Promise<StateHome | undefined> {
  const { scheme, place = "" } = (await findBackend().catch(() => undefined)) ?? {};
  return scheme === "gs" ? { url: `gs://${place}`, bucket: bucketOf(place), standing: "logged-in" } : undefined;
}

export async function findStateHome(google: Google): Promise<StateHome> {
  const current = await loggedInBucket();
  if (current) return current;
  // Someone who may not list buckets is told so with the other rights.
  const found = await findStateBucket(google).catch(ifForbidden(undefined));
  const bucket = found ?? stateBucketPrefix + randomBytes(10).toString("hex");
  return { url: `gs://${bucket}`, bucket, standing: found ? "found" : "new" };
}

const stacksSchema = z.array(z.object({ name: z.string(), resourceCount: z.number().optional() }));

/** Whether the stack has resources in the backend that Pulumi is logged in to now. */
export async function isInUse(stack: string): Promise<boolean> {
  if (!(await findBackend().catch(() => undefined))) return false;
  const stacks = stacksSchema.parse(JSON.parse(await askPulumi(["stack", "ls", "--json"])));
  return stacks.some(({ name, resourceCount }) => name.split("/").at(-1) === stack && resourceCount);
}

/** For a stack that holds nothing where it is. Returns the commands that are left for the user. */
export async function moveIn({ url, standing }: StateHome, stack: string): Promise<string[]> {
  const options = { env: { PULUMI_BACKEND_URL: url } };
  const isThere = (await stacksIn(options)).includes(stack);
  if (!isThere) await askPulumi(["stack", "init", stack], options);
  const steps = [];
  if (standing !== "logged-in" && process.env.PULUMI_BACKEND_URL) steps.push(`export PULUMI_BACKEND_URL=${url}`);
  else if (standing !== "logged-in") await askPulumi(["login", url]);
  // Never selected for them: it may be another folder's, whose TPUs this config would release.
  if (isThere && standing !== "logged-in")
    steps.push(`pulumi stack select ${stack}   # if that stack there is this folder's`);
  return steps;
}
