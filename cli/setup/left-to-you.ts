// What a fleet needs of things that are not `bootstrap`'s to change.
import { basename } from "node:path";
import type { Google } from "../../cloud/google.ts";
import { hasPrivateAccess, ifForbidden, softDeleteMs } from "../../cloud/project.ts";
import { regionOf } from "../../fleet/accelerators.ts";
import type { Pool } from "../../fleet/config/pool.ts";
import { ownerOfNetwork } from "../../fleet/setup/needs.ts";
import { span } from "../../fleet/text.ts";

/** `bucket` is the user's own. Each line ends in the command that sees to it. */
export async function leftToYou(google: Google, pools: readonly Pool[], bucket: string | undefined): Promise<string[]> {
  const ofPools = await Promise.all(pools.map((pool) => networkSteps(google, pool)));
  const keptMs = bucket ? await softDeleteMs(google, bucket).catch(ifForbidden(0)) : 0;
  const softDelete = `gs://${bucket} has soft delete, so each checkpoint that is replaced bills for ${span(keptMs)} more. To stop that:
    gcloud storage buckets update gs://${bucket} --clear-soft-delete`;
  return [...new Set(ofPools.flat()), ...(keptMs > 0 ? [softDelete] : [])];
}

async function networkSteps(google: Google, pool: Pool): Promise<string[]> {
  const owner = ownerOfNetwork(pool, google.project);
  const steps = [];
  if (owner !== google.project && pool.api === "tpu")
    steps.push(`The TPU API needs a role in ${owner} to use its network. Ask that project's owner to run:
    gcloud projects add-iam-policy-binding ${owner} --role roles/tpu.xpnAgent --member serviceAccount:service-$(gcloud projects describe ${google.project} --format='value(projectNumber)')@gcp-sa-tpu.iam.gserviceaccount.com`);
  // An automatic network's subnetworks bear its name.
  const name = basename(pool.subnetwork ?? pool.network ?? "default");
  for (const region of new Set(pool.externalIps ? [] : pool.zone.map(regionOf))) {
    const path = `projects/${owner}/regions/${region}/subnetworks/${name}`;
    if (await hasPrivateAccess(google, path).catch(ifForbidden(false))) continue;
    steps.push(`TPUs with no external address need Private Google Access, which subnetwork ${name} in ${region} was not seen to have:
    gcloud compute networks subnets update ${name} --region ${region} --project ${owner} --enable-private-ip-google-access`);
  }
  return steps;
}
