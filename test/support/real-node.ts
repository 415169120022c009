// A real host in the place of a sandbox node's one host. The sandbox's own listens on another port, where nothing dials.
import { expect } from "vitest";
import { until } from "./project.ts";
import type { RealHost } from "./real-host.ts";
import type { TestSandbox } from "./world.ts";

/** Returns a function that gives the machine the address, host key and authorized key of the slice's next node. */
export async function standInFor(
  slice: string,
  world: TestSandbox,
  machine: RealHost,
  prepare: (internalIp: string) => Promise<void> = async () => {},
) {
  const port = await machine.listen();
  world.env.TPU_FLEET_SSH_PORT = String(port);
  const addresses = new Set<string>();
  let nodeId: string | undefined;
  return async function becomeNextNode() {
    const { id, hosts, metadata } = await until(async () => {
      const node = (await world.sandbox.nodes()).find(({ name }) => name === slice);
      expect(node).toMatchObject({ state: "READY", id: expect.not.stringMatching(`^${nodeId}$`) });
      return node;
    });
    const [{ internalIp, externalIp, hostKey, privateHostKey }] = hosts;
    nodeId = id;
    await prepare(internalIp);
    machine.useHostKey(privateHostKey, hostKey);
    machine.authorize(metadata["ssh-keys"].replace(`${machine.user}:`, ""));
    if (!addresses.has(externalIp)) await machine.listen(externalIp, port);
    addresses.add(externalIp);
    return id;
  };
}
