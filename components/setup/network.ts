import type { FirewallArgs } from "@pulumi/gcp/compute/firewall.js";
import type * as pulumi from "@pulumi/pulumi";
import type { BootstrapArgs, NetworkArgs } from "../../fleet/setup/bootstrap.ts";
import { networkThingName, tpuName, watchdogName } from "../../fleet/setup/names.ts";
import { gcp } from "./gcp.ts";

const ssh = [{ protocol: "tcp", ports: ["22"] }];

/** Every rule aims at the TPUs' tag, so nothing else in the network is opened. */
export function prepareNetwork(
  logicalName: string,
  { project, name }: BootstrapArgs,
  { name: network, sshFrom, natRegions }: NetworkArgs,
  opts: pulumi.CustomResourceOptions,
): void {
  const { Firewall, Router, RouterNat } = gcp("compute");
  const tpus = [tpuName(name)];
  const rule = (what: string, args: Omit<FirewallArgs, "network">): unknown =>
    new Firewall(
      `${logicalName}-${what}`,
      { project, name: networkThingName(name, what, network), network, targetTags: tpus, ...args },
      opts,
    );

  // Frameworks move their ports between versions.
  rule("peers", { description: "TPUs reach each other", sourceTags: tpus, allows: [{ protocol: "all" }] });
  rule("watchdog", { description: "The watchdog reaches the TPUs", sourceTags: [watchdogName(name)], allows: ssh });
  if (sshFrom.length > 0) rule("ssh", { description: "You reach the TPUs", sourceRanges: [...sshFrom], allows: ssh });

  for (const region of natRegions) {
    const place = { project, region, name: networkThingName(name, "nat", network) };
    const router = new Router(`${logicalName}-${region}`, { ...place, network }, opts);
    new RouterNat(
      `${logicalName}-${region}`,
      {
        ...place,
        router: router.name,
        natIpAllocateOption: "AUTO_ONLY",
        sourceSubnetworkIpRangesToNat: "ALL_SUBNETWORKS_ALL_IP_RANGES",
        // With a fixed number, a host gets 64 connections to one address, and parallel downloads stall.
        enableDynamicPortAllocation: true,
        minPortsPerVm: 64,
      },
      opts,
    );
  }
}
