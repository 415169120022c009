// What a role's framework needs in order to find its peers and its chips. docs/frameworks.md lists every variable.
import {
  apparentSlice,
  chipVariables,
  inPlaceOfMetadata,
  isCutOff,
  libtpuPort,
  workerList,
} from "./frameworks/chips.ts";
import { megascalePort } from "./frameworks/multislice.ts";
import { rayLaunch, rayPorts } from "./frameworks/ray.ts";
import { endpointAt, hostPort, type Launch, type LaunchSite, rankOf } from "./frameworks/site.ts";
import type { Env } from "./job.ts";
import type { Role } from "./roles.ts";

export type { Endpoint, Launch, LaunchSite } from "./frameworks/site.ts";

const addressesOf = ({ endpoints }: LaunchSite): string[] => endpoints.map((endpoint) => hostPort(endpoint));

function workersOf(site: LaunchSite, localRank: number): Env {
  const metadataMisleads = isCutOff(site) || site.role.processes > 1;
  return (metadataMisleads ? inPlaceOfMetadata : workerList)(site, localRank);
}

const launchers: Record<NonNullable<Role["framework"]>, (site: LaunchSite) => Launch> = {
  jax: (site) => ({
    variables: (localRank) => ({
      JAX_COORDINATOR_ADDRESS: hostPort(endpointAt(site, 0)),
      ...workersOf(site, localRank),
    }),
  }),
  // No MASTER_ADDR: the master is wherever device 0 is, which only PyTorch/XLA can find out.
  pytorch: (site) => ({
    variables: (localRank) => ({
      PJRT_DEVICE: "TPU",
      TPU_ACCELERATOR_TYPE: apparentSlice(site).type,
      ...(site.accelerator.isCompute ? inPlaceOfMetadata : workersOf)(site, localRank),
      // Its own launcher would set these, had it started the processes.
      ...(site.role.processes > 1 && {
        PJRT_LOCAL_PROCESS_RANK: String(localRank),
        PJRT_LOCAL_PROCESS_COUNT: String(site.role.processes),
      }),
    }),
  }),
  tensorflow: (site) => ({
    variables: (localRank) => ({
      TF_CONFIG: JSON.stringify({
        cluster: { worker: addressesOf(site) },
        task: { type: "worker", index: rankOf(site, localRank) },
      }),
    }),
  }),
  dtensor: (site) => ({
    variables: (localRank) => ({
      DTENSOR_JOBS: addressesOf(site).join(","),
      DTENSOR_CLIENT_ID: String(rankOf(site, localRank)),
      DTENSOR_JOB_NAME: "worker",
    }),
  }),
  ray: rayLaunch,
};

export function portsPerProcess({ framework, processes, slices }: Role): number {
  if (slices > 1) return megascalePort + 1;
  if (framework === "ray") return rayPorts.length;
  return processes > 1 ? libtpuPort + 1 : 1;
}

export function frameworkLaunch(site: LaunchSite): Launch {
  const launch = site.role.framework && launchers[site.role.framework](site);
  return {
    ...launch,
    variables: (localRank) => ({ ...launch?.variables(localRank), ...chipVariables(site, localRank) }),
  };
}
