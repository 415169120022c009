// Whether a service account's roles allow a call.
import { ApiError } from "../cloud/errors.ts";
import { type Call, readJson, urlOf } from "../http.ts";
import type { Binding, Iam } from "./iam.ts";

/** The kinds of call that each role allows. A role that is not here allows nothing. */
const ROLES: Readonly<Record<string, RegExp>> = {
  "roles/storage.objectViewer": /^(objects\.(get|list)|buckets\.getStorageLayout)$/,
  "roles/storage.objectUser": /^(objects\.|buckets\.getStorageLayout$)/,
  "roles/storage.objectAdmin": /^(objects\.|buckets\.getStorageLayout$)/,
  "roles/storage.legacyBucketReader": /^(objects\.list|buckets\.get)$/,
  "roles/tpu.admin": /^(nodes|queuedResources|operations)\./,
  "roles/compute.instanceAdmin.v1": /^compute\.((instance\w*|resourcePolicies|operations)\.|\w+\.(get|list)$)/,
  "roles/iam.serviceAccountUser": /^serviceAccounts\.(actAs|get)$/,
  "roles/secretmanager.secretAccessor": /^secrets\.access$/,
};

/** The calls that make a VM, which may run as an account only if the caller may act as it. */
const MAKES_VMS = /^((nodes|queuedResources)\.create|compute\.(instances|instanceTemplates)\.insert)$/;

export async function checkRights(iam: Iam, email: string, kind: string, { request, params }: Call): Promise<void> {
  const { pathname } = urlOf(request);
  const project = /projects\/[^/:]+/.exec(pathname)?.[0] ?? "";
  const demand = (right: string, resource: string): void => {
    const bindings = [resource, project].flatMap((holder) => iam.bindingsOf(email, holder));
    if (bindings.some((binding) => ROLES[binding.role]?.test(right) && holds(binding, pathname))) return;
    throw new ApiError("PERMISSION_DENIED", `${email} does not have ${right} access to ${resource}.`);
  };

  demand(kind, params.bucket ? `buckets/${params.bucket}` : (params.secret ?? project));
  if (params.toBucket) demand(kind, `buckets/${params.toBucket}`);
  if (!MAKES_VMS.test(kind)) return;
  const runsAs = /"email":"([^"]+)"/.exec(JSON.stringify(await readJson(request)))?.[1];
  // The TPU API gives a node that names no account the project's default one.
  if (runsAs || !kind.startsWith("compute.")) demand("serviceAccounts.actAs", `serviceAccounts/${runsAs ?? "default"}`);
}

/** Only the one form of condition that tpu-fleet writes is understood, and any other is false. */
function holds({ condition }: Binding, path: string): boolean {
  if (!condition) return true;
  const excluded = /^resource\.type != "\S+\/Instance" \|\| !resource\.name\.endsWith\("(\S+)"\)$/.exec(
    condition.expression,
  )?.[1];
  return excluded !== undefined && !`${path}/`.includes(`${excluded}/`);
}
