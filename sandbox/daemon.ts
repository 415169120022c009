// The sandbox's one process. Usage: daemon DIR [OWNER_PID]
import { randomInt } from "node:crypto";
import { existsSync } from "node:fs";
import { createServer } from "node:net";
import { Nodes } from "./cloud/nodes.ts";
import { Queue } from "./cloud/queue.ts";
import { ComputeApi } from "./compute/api.ts";
import { PlainMachines } from "./compute/machines.ts";
import { Conditions } from "./conditions.ts";
import { type Daemon, pathIn, readManifest } from "./folder.ts";
import { AddressPool } from "./hosts/addresses.ts";
import { Reaper } from "./hosts/processes.ts";
import { listen } from "./http.ts";
import { Iam } from "./project/iam.ts";
import { createApiServer } from "./server.ts";
import { tearDown } from "./teardown.ts";

const [dir = "", owner] = process.argv.slice(2);
const manifest = readManifest(dir);
if (!manifest) throw new Error(`${dir} is not a sandbox's folder`);

/** Holding a port on 127.0.0.1 keeps it free on every host's address: no one else is given it. */
function reservePort(): Promise<number> {
  return listen(
    createServer((socket) => socket.destroy()),
    "127.0.0.1",
  );
}

// Jobs listen on fixed ports of their host's address, so sandboxes had better not share addresses.
const net = randomInt(2, 255);
const conditions = new Conditions();
const ports = { api: 0, ssh: await reservePort(), metadata: await reservePort() };
const iam = new Iam(manifest.token, conditions);
const site = {
  dir,
  manifest,
  ports,
  conditions,
  iam,
  internal: new AddressPool(net, 0),
  external: new AddressPool(net, 1),
  reaper: new Reaper(manifest.dockerHost),
};
const nodes = new Nodes(site);
const queue = new Queue(nodes);
conditions.on("change", () => queue.advance());
const cloud = { conditions, nodes, queue, iam, compute: new ComputeApi(nodes, conditions, new PlainMachines(site)) };
ports.api = await listen(createApiServer(cloud, manifest, pathIn(dir, "buckets")), "127.0.0.1");

const shutDown = (): void => {
  for (const host of [...nodes.byPath.values()].flatMap((node) => node.hosts)) host.ssh.hangUp();
  tearDown(dir, manifest).finally(() => process.exit());
};
process.once("SIGTERM", shutDown).once("SIGINT", shutDown);
// One broken connection must not take a thousand hosts with it.
process.on("uncaughtException", (error) => console.error(error));
setInterval(() => {
  // Without its folder no one could stop it.
  if (!existsSync(pathIn(dir, "hosts")) || (owner && process.ppid !== Number(owner))) shutDown();
}, 2000);

process.send?.({ pid: process.pid, apiPort: ports.api, sshPort: ports.ssh } satisfies Daemon);
