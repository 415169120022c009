// The rights that a person needs on the project, by the role that gives them.
import type { BootstrapArgs } from "./bootstrap.ts";
import type { SetupConfig } from "./needs.ts";

export type Rights = Readonly<Record<string, readonly string[]>>;

export function rightsToBootstrap({ networks }: BootstrapArgs, { quota, ssh }: SetupConfig): Rights {
  const apis = Object.values(quota).map(({ api }) => api);
  const needsNat = networks.some(({ natRegions }) => natRegions.length > 0);
  return {
    "roles/serviceusage.serviceUsageAdmin": ["serviceusage.services.enable"],
    "roles/storage.admin": ["storage.buckets.create", "storage.buckets.list"],
    "roles/iam.serviceAccountAdmin": ["iam.serviceAccounts.create", "iam.serviceAccounts.setIamPolicy"],
    "roles/resourcemanager.projectIamAdmin": ["resourcemanager.projects.setIamPolicy"],
    "roles/compute.securityAdmin": networks.length > 0 ? ["compute.firewalls.create"] : [],
    "roles/compute.networkAdmin": needsNat ? ["compute.routers.create"] : [],
    // For the `up` that follows.
    "roles/tpu.admin": apis.includes("tpu") ? ["tpu.nodes.create"] : [],
    "roles/compute.instanceAdmin.v1": apis.includes("compute")
      ? ["compute.instanceGroupManagers.create", "compute.instanceTemplates.create", "compute.instances.create"]
      : [],
    "roles/iap.tunnelResourceAccessor": ssh.iap ? ["iap.tunnelInstances.accessViaIAP"] : [],
    "roles/iam.serviceAccountUser": ["iam.serviceAccounts.actAs"],
  };
}

export const rightsToDeploy: Rights = {
  "roles/compute.instanceAdmin.v1": ["compute.instances.create", "compute.instances.delete"],
  "roles/iam.serviceAccountUser": ["iam.serviceAccounts.actAs"],
  "roles/secretmanager.admin": ["secretmanager.secrets.create", "secretmanager.secrets.setIamPolicy"],
};

/** A line for each role that would give something that is not `held`. */
export function lackedRights(wanted: Rights, held: readonly string[]): string[] {
  return Object.entries(wanted).flatMap(([role, permissions]) => {
    const lacked = permissions.filter((permission) => !held.includes(permission));
    return lacked.length > 0 ? `you lack ${lacked.join(" and ")}: ask the project's owner for ${role}` : [];
  });
}
