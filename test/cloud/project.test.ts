// What `bootstrap` reads of a project, against the emulator.
import { beforeEach, expect, test } from "vitest";
import { leftToYou } from "../../cli/setup/left-to-you.ts";
import { Google } from "../../cloud/google.ts";
import { listMachines, rootOf } from "../../cloud/project.ts";
import { pool } from "../../fleet/config/pool.ts";
import { needsOfMachine } from "../../fleet/setup/needs.ts";
import { tpuApi, useCalmSandbox } from "../sandbox/support.ts";
import { computeApi } from "../support/compute.ts";

const world = useCalmSandbox();
const zone = "europe-west4-a";
const google = new Google("lab");
const stepsFor = (keys: object, bucket?: string) =>
  leftToYou(google, [pool.parse({ acceleratorType: "v6e-4", zone, ...keys })], bucket);

beforeEach(() => void Object.assign(process.env, world.env));

test("Private Google Access is asked for until it is on", async () => {
  const closed = { externalIps: false, network: "own", subnetwork: "own-europe" };
  expect(await stepsFor(closed)).toEqual([
    expect.stringMatching(/update own-europe --region europe-west4 --project lab/),
  ]);
  const path = "regions/europe-west4/subnetworks/own-europe/setPrivateIpGoogleAccess";
  await computeApi(world.sandbox, "lab").change("POST", path, { privateIpGoogleAccess: true });
  expect(await stepsFor(closed)).toEqual([]);
});

test("a Shared VPC's owner is asked to let the TPU API in, which Compute Engine does not need", async () => {
  const network = "projects/host/global/networks/shared";
  expect(await stepsFor({ network })).toEqual([expect.stringContaining("host --role roles/tpu.xpnAgent")]);
  expect(await stepsFor({ network, api: "compute" })).toEqual([]);
});

test("a bucket's soft delete is warned of until it is off", async () => {
  await google.call(`${rootOf("STORAGE")}b`, { method: "POST", params: { project: "lab" }, data: { name: "mine" } });
  expect(await stepsFor({}, "mine")).toEqual([expect.stringMatching(/bills for 7d more/)]);
  const data = { softDeletePolicy: { retentionDurationSeconds: 0 } };
  await google.call(`${rootOf("STORAGE")}b/mine`, { method: "PATCH", data });
  expect([await stepsFor({}, "mine"), await stepsFor({}, "absent")]).toEqual([[], []]);
});

test("anyone's VM or TPU uses its region's NAT, if it has no external address", async () => {
  for (const [name, accessConfigs] of Object.entries({ closed: [], open: [{}] }))
    await computeApi(world.sandbox, "lab").change("POST", `zones/${zone}/instances`, {
      name,
      machineType: `zones/${zone}/machineTypes/e2-small`,
      networkInterfaces: [{ network: `global/networks/${name}`, accessConfigs }],
    });
  await tpuApi(world.sandbox, "lab", "us-east1-d").create("theirs", { networkConfig: { enableExternalIps: false } });
  const needs = (await listMachines(google)).flatMap((machine) => needsOfMachine(machine));
  expect(needs.filter(({ kind }) => kind === "nat")).toEqual([
    { kind: "nat", network: "closed", region: "europe-west4" },
    { kind: "nat", network: "default", region: "us-east1" },
  ]);
});
