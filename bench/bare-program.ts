// The baseline for `up`: as many resources as the fleet has, and no logic. Its Commands do nothing.
import { readFileSync } from "node:fs";
import { Command } from "@pulumi/command/remote/command.js";
import { V2Vm } from "@pulumi/gcp/tpu/v2vm.js";
import { ComponentResource } from "@pulumi/pulumi";

const { slices, zone, privateKey, publicKey } = JSON.parse(readFileSync("bare.json", "utf8")) as {
  slices: { name: string; type: string; hosts: string[] }[];
  zone: string;
  privateKey: string;
  publicKey: string;
};

for (const { name, type, hosts } of slices) {
  const slice = new ComponentResource("bare:index:Slice", name);
  const vm = new V2Vm(
    name,
    {
      name,
      zone,
      acceleratorType: type,
      runtimeVersion: "tpu-ubuntu2204-base",
      networkConfig: { enableExternalIps: true },
      metadata: { "ssh-keys": `me:${publicKey}` },
    },
    // After a refresh, the provider would replace every node over fields that the server fills in.
    { parent: slice, ignoreChanges: ["metadata", "networkConfig", "networkConfigs"] },
  );
  for (const [worker, host] of hosts.entries()) {
    const parent = new ComponentResource("bare:index:Host", host, {}, { parent: slice });
    const address = vm.networkEndpoints[worker].ipAddress;
    const connection = { host: address, port: Number(process.env.TPU_FLEET_SSH_PORT), user: "me", privateKey };
    const init = new Command(`${host}.init`, { connection, create: "true" }, { parent });
    new Command(`${host}.work`, { connection, create: "true" }, { parent, dependsOn: init });
  }
}
