// Where a deployed watchdog's VM goes, what it dials, and how it is found again.
import { afterEach, expect, test, vi } from "vitest";
import { Google } from "../../cloud/google.ts";
import { Dialer } from "../../cloud/ssh/dialer.ts";
import { TpuApi } from "../../cloud/tpu-api/client.ts";
import { deleteVms } from "../../cloud/watchdog-vm.ts";
import { parseConfig } from "../../fleet/config/parse.ts";
import { networkId, watchdogMachine } from "../../fleet/setup/watchdog.ts";
import { computeApi } from "../support/compute.ts";
import { useSandbox } from "../support/sandbox.ts";

const world = useSandbox();
const pool = { acceleratorType: "v4-8", zone: "us-central2-b" };
afterEach(() => vi.unstubAllEnvs());

test("watchdog.zone moves it, into a subnetwork of that region or none, and never where it has no way out", () => {
  const a = { ...pool, network: "lab", subnetwork: "us" };
  const b = { acceleratorType: "v3-8", zone: "europe-west4-a", network: "lab", subnetwork: "eu", externalIps: false };
  const machine = (zone: string, quota: object) => watchdogMachine(parseConfig({ quota, watchdog: { zone } }));
  expect(machine("europe-west4-c", { a, b })).toMatchObject({ zone: "europe-west4-c", subnetwork: "eu" });
  expect(machine("us-central1-a", { a, b })).toMatchObject({ network: "lab", subnetwork: undefined, externalIp: true });
  expect(() => machine("us-central1-a", { b })).toThrow(/watchdog.zone is "us-central1-a".*zone of europe-west4/);
});

test.each([
  [undefined, {}, "inside"],
  ["projects/p/global/networks/default", {}, "inside"],
  [undefined, { address: "external" }, "inside"],
  ["lab", {}, "outside"],
  ["projects/host/global/networks/default", {}, "outside"],
])("from the default network, a host in %s with ssh %j is dialled %s", (network, ssh, expected) => {
  vi.stubEnv("TPU_FLEET_NETWORK", networkId({}, "p"));
  const config = parseConfig({ quota: { a: { ...pool, ...(network && { network }) } }, ssh });
  const dialer = new Dialer(new TpuApi("p"), { config, privateKey: "" }, new Map());
  const target = { host: "a-1", node: { id: "1", workers: [{ internal: "inside", external: "outside" }] } };
  expect([dialer.login(target).host, dialer.configuredLogin(target).host]).toEqual([expected, "outside"]);
});

test("every VM of its name is deleted, in whichever zone, and no other", async () => {
  for (const [name, value] of Object.entries(world.sandbox.env)) vi.stubEnv(name, value);
  const api = computeApi(world.sandbox, "p");
  const vms = [
    ["asia-east1-a", "watchdog-a2"],
    ["europe-west4-a", "watchdog-a"],
    ["us-east1-d", "watchdog-a"],
  ];
  for (const [zone, name] of vms)
    await api.change("POST", `zones/${zone}/instances`, { name, machineType: "e2-small", networkInterfaces: [{}] });
  await deleteVms(new Google("p"), "watchdog-a");
  const left = await Promise.all(vms.map(async ([zone]) => (await api.everything(zone)).vms));
  expect(left).toEqual([["watchdog-a2"], [], []]);
});
