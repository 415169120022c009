// Makes a role's hosts one Ray cluster, whose head is rank 0 of replica 0.
import { createHmac } from "node:crypto";
import type { Env } from "../job.ts";
import { apparentSlice, chipsPerHost, isCutOff, topologyOf } from "./chips.ts";
import { rayNodeCommand } from "./ray-node.ts";
import { type Endpoint, endpointAt, hostPort, type Launch, type LaunchSite } from "./site.ts";

/** A host's block, in order. Ray's fixed defaults would collide where hosts share a machine. */
export const rayPorts = ["gcs", "dashboard", "client", "beacon", "raylet", "agent"] as const;

const portOf = ({ port }: Endpoint, use: (typeof rayPorts)[number]): number => port + rayPorts.indexOf(use);

export function rayLaunch(site: LaunchSite): Launch {
  const { role, replica, hostRank, accelerator, endpoints } = site;
  const own = endpointAt(site, hostRank);
  const head = site.head ?? endpointAt(site, 0);
  const isHead = replica === 0 && hostRank === 0;
  const beacon = [head.address, portOf(head, "beacon")] as const;

  const asHead = [
    "--head",
    `--port=${portOf(own, "gcs")}`,
    `--dashboard-port=${portOf(own, "dashboard")}`,
    `--ray-client-server-port=${portOf(own, "client")}`,
  ];
  const options = [
    ...(isHead ? asHead : [`--address=${hostPort(head)}`]),
    `--node-ip-address=${own.address}`,
    `--node-manager-port=${portOf(own, "raylet")}`,
    `--dashboard-agent-listen-port=${portOf(own, "agent")}`,
    "--min-worker-port=0",
    "--max-worker-port=0",
    `--resources=${JSON.stringify({ TPU: role.serves ? 0 : chipsPerHost(accelerator) })}`,
  ];
  const raylets = endpoints.map((endpoint) => [endpoint.address, portOf(endpoint, "raylet")] as const);
  const headIsUp = `python3 -I -c 'import socket; socket.create_connection(${JSON.stringify(beacon)}, 5)'`;
  return {
    command: rayNodeCommand({ options, beacon, ...(isHead && { driver: role.command, raylets }) }),
    // The role's own `ready` is about its command, which only the head runs.
    ready: isHead ? `${headIsUp} || exit\n${role.ready ?? ""}` : "true",
    variables: () => ({
      RAY_ADDRESS: hostPort(head),
      RAY_AUTH_MODE: "token",
      RAY_AUTH_TOKEN: tokenOf(site),
      ...identity(site),
    }),
  };
}

/** All the nodes must share it, a pod that joins next week among them. */
function tokenOf({ seed, role }: LaunchSite): string {
  return createHmac("sha256", seed).update(`ray ${role.id}`).digest("hex");
}

/** From these, Ray itself offers the slice's name on every host and `TPU-<type>-head` on worker 0. */
function identity(site: LaunchSite): Env {
  const slice = apparentSlice(site);
  const topology = topologyOf(slice);
  return {
    TPU_NAME: isCutOff(site) ? `${site.nodeName}-w${site.worker}` : site.nodeName,
    TPU_WORKER_ID: String(site.hostRank),
    TPU_ACCELERATOR_TYPE: slice.type,
    ...(topology && { TPU_TOPOLOGY: topology.join("x") }),
  };
}
