// What a slice's node is built with, in the provider's words and in the API's.
import type { V2VmArgs } from "@pulumi/gcp/tpu/index.js";
import { publicKeyOf } from "../cloud/ssh/keys.ts";
import { type Located, ownerLabel, type TpuNode } from "../fleet/cloud.ts";
import { type Pool, readReservation } from "../fleet/config/pool.ts";
import type { Desired } from "../fleet/ledger.ts";

/** What makes a node ours to use. */
export interface Claim {
  readonly owner: string;
  /** A line of `ssh-keys` metadata. */
  readonly keyLine: string;
}

export const scopes = ["https://www.googleapis.com/auth/cloud-platform"];

export const claimOf = (owner: string, { config, privateKey }: Desired): Claim => ({
  owner,
  keyLine: `${config.ssh.user}:${publicKeyOf(privateKey)}`,
});

export function isClaimed({ labels, metadata }: TpuNode, { owner, keyLine }: Claim): boolean {
  return labels[ownerLabel] === owner && (metadata["ssh-keys"] ?? "").includes(keyLine);
}

/** Adds our label and key, and keeps everyone else's. OS Login would switch metadata keys off. */
export function claimed(
  node: Partial<Pick<TpuNode, "labels" | "metadata">>,
  { owner, keyLine }: Claim,
): Pick<TpuNode, "labels" | "metadata"> {
  const keys = new Set([...(node.metadata?.["ssh-keys"]?.split("\n") ?? []), keyLine].filter(Boolean));
  return {
    labels: { ...node.labels, [ownerLabel]: owner },
    metadata: {
      ...node.metadata,
      "ssh-keys": [...keys].join("\n"),
      "enable-oslogin": "FALSE",
      "enable-guest-attributes": "TRUE",
    },
  };
}

function common(pool: Pool, claim: Claim): Omit<V2VmArgs, "serviceAccount"> {
  const { family } = pool.acceleratorType;
  return {
    ...claimed(pool, claim),
    ...(pool.topology
      ? {
          acceleratorConfig: {
            type: family === "v5litepod" ? "V5LITE_POD" : family.toUpperCase(),
            topology: pool.topology,
          },
        }
      : { acceleratorType: pool.acceleratorType.type }),
    runtimeVersion: pool.runtimeVersion ?? pool.acceleratorType.runtime,
    networkConfig: { enableExternalIps: pool.externalIps, network: pool.network, subnetwork: pool.subnetwork },
    tags: pool.tags.length > 0 ? [...pool.tags] : undefined,
    dataDisks:
      pool.dataDisks.length > 0 ? pool.dataDisks.map(({ sourceDisk, mode }) => ({ sourceDisk, mode })) : undefined,
  };
}

export function vmArgs(pool: Pool, claim: Claim): V2VmArgs {
  return {
    ...common(pool, claim),
    // A block of false flags reads back as no block, which the provider takes for a change.
    schedulingConfig: pool.capacity === "on-demand" ? undefined : { [pool.capacity]: true },
    serviceAccount: pool.serviceAccount ? { email: pool.serviceAccount, scopes } : undefined,
  };
}

export function requestBody(pool: Pool, claim: Claim, project: string, { zone, name }: Located): object {
  const node = {
    ...common(pool, claim),
    serviceAccount: pool.serviceAccount && { email: pool.serviceAccount, scope: scopes },
  };
  const parent = `projects/${project}/locations/${zone}`;
  return { tpu: { nodeSpec: [{ parent, nodeId: name, node }] }, ...tierOf(pool, project, zone) };
}

function tierOf({ capacity, reservation, maxRun = 0 }: Pool, project: string, zone: string): object {
  if (capacity === "flex-start")
    return { provisioningModel: "FLEX_START", runDuration: { maxRunDuration: `${Math.ceil(maxRun / 1000)}s` } };
  if (capacity !== "reserved") return capacity === "spot" ? { spot: {} } : {};
  if (!reservation) return { guaranteed: { reserved: true } };
  const { owner = project, name } = readReservation(reservation);
  return { reservationName: `projects/${owner}/locations/${zone}/reservations/${name}` };
}
