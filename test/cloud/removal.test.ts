import { afterEach, beforeEach, expect, test, vi } from "vitest";
import { sweep } from "../../cloud/sweep.ts";
import { TpuApi } from "../../cloud/tpu-api/client.ts";
import { ownerLabel } from "../../fleet/cloud.ts";
import { eventually, nodeBody, tpuApi, useCalmSandbox, ZONE } from "../sandbox/support.ts";

const world = useCalmSandbox();
const labels = { [ownerLabel]: "ours" };
const scope = { owner: "ours", zones: [ZONE] };
beforeEach(() => {
  for (const [name, value] of Object.entries(world.sandbox.env)) vi.stubEnv(name, value);
});
afterEach(() => vi.unstubAllEnvs());

const request = (name: string) =>
  new TpuApi("p").createRequest(
    { zone: ZONE, name },
    { tpu: { nodeSpec: [{ parent: `projects/p/locations/${ZONE}`, nodeId: name, node: nodeBody({ labels }) }] } },
  );

test("a sweep empties the zones that it can read, and is not over until it has read the others", async () => {
  const far = "us-central1-a";
  await tpuApi(world.sandbox, "p").create("near", { labels });
  await tpuApi(world.sandbox, "p", far).create("far", { labels });
  await world.sandbox.fault("unreachable", far);

  const sweeping = sweep(new TpuApi("p"), { owner: "ours", zones: [far, ZONE] }, () => {});
  await eventually(() => world.sandbox.nodes()).toMatchObject([{ name: "far" }]);
  await world.sandbox.fault("clear");
  await sweeping;
  expect(await world.sandbox.nodes()).toEqual([]);
});

test("a PROVISIONING request is named if the sweep is cut short, and otherwise waited out", async () => {
  await world.sandbox.fault("stuck-creating", "slow");
  await request("slow");
  await tpuApi(world.sandbox, "p").create("quick", { labels });
  const said: string[] = [];
  const sweeping = sweep(new TpuApi("p"), scope, (line) => said.push(line));
  await eventually(() => world.sandbox.nodes()).toMatchObject([{ name: "slow" }]);
  await expect(sweep(new TpuApi("p"), scope, () => {}, AbortSignal.abort())).rejects.toThrow(
    /may bill: slow in \S+ \(PROVISIONING\)/,
  );
  expect(said).toContainEqual(expect.stringMatching(/waiting to delete slow .* PROVISIONING/));
  await world.sandbox.fault("clear");
  await sweeping;
  expect([await world.sandbox.nodes(), await world.sandbox.queuedResources()]).toEqual([[], []]);
});

test("a node with a guard is spared, and so is the request that would take it along, until it is dead", async () => {
  await request("kept");
  await eventually(() => world.sandbox.queuedResources()).toMatchObject([{ state: "ACTIVE" }]);
  const guarded = { ...scope, guards: new Map([[`projects/p/locations/${ZONE}/nodes/kept`, "protect" as const]]) };
  await sweep(new TpuApi("p"), guarded, () => {});
  expect(await world.sandbox.nodes()).toMatchObject([{ name: "kept", state: "READY" }]);
  await world.sandbox.fault("preempt", "kept");
  await sweep(new TpuApi("p"), guarded, () => {});
  expect([await world.sandbox.nodes(), await world.sandbox.queuedResources()]).toEqual([[], []]);
});
