// The Compute Engine adapter against the emulator, on slices that are built from the program's own arguments.

import { createRequire } from "node:module";
import { setTimeout as sleep } from "node:timers/promises";
import {
  InstanceGroupManagersClient,
  InstancesClient,
  InstanceTemplatesClient,
  ResourcePoliciesClient,
} from "@google-cloud/compute";
import { describe, expect, test } from "vitest";
import { ComputeApi } from "../../cloud/compute/client.ts";
import { policiesIn } from "../../cloud/compute/parts.ts";
import { Estate } from "../../cloud/estate.ts";
import { Google } from "../../cloud/google.ts";
import { Router } from "../../cloud/router.ts";
import { groupArgs, policyArgs, templateArgs } from "../../components/group-settings.ts";
import { claimed } from "../../components/node-settings.ts";
import { beginRemoval } from "../../control/removal.ts";
import { survey } from "../../control/survey.ts";
import { mismatches, nodePath, ownerLabel, type TpuNode } from "../../fleet/cloud.ts";
import { range } from "../../fleet/collections.ts";
import { pool as poolSchema } from "../../fleet/config/pool.ts";
import { newLedger } from "../../fleet/ledger.ts";
import { groupBody, templateBody } from "../../sandbox/plugins/gcp/groups.ts";
import { eventually, run, tpuApi, useCalmSandbox } from "../sandbox/support.ts";
import { desiredOf } from "../simulation/model/world.ts";
import { computeApi, nothing, computeZone as zone } from "../support/compute.ts";
import { needs } from "../support/programs.ts";

const world = useCalmSandbox();
const claim = { owner: "ours", keyLine: "me:key" };
let projects = 0;

function inProject(project = `project-${++projects}`) {
  Object.assign(process.env, world.env);
  const [http, api] = [computeApi(world.sandbox, project), new ComputeApi(new Google(project))];
  const get = async (name: string) => (await api.getNode({ zone, name })) as TpuNode;
  async function make(name: string, keys = {}, owner = "ours") {
    const pool = poolSchema.parse({ acceleratorType: "tpu7x-16", zone, capacity: "spot", ...keys });
    const order = { project, zone, name, pool, claim: { ...claim, owner } };
    await http.change("POST", "global/instanceTemplates", templateBody({ ...templateArgs(order), name }));
    if (pool.acceleratorType.hosts > 1) await http.change("POST", policiesIn(zone), { ...policyArgs(order), name });
    await http.change("POST", `zones/${zone}/instanceGroupManagers`, groupBody(groupArgs(order, name)));
    return pool;
  }
  const becomes = async (name: string, phase: string) => {
    await eventually(() => get(name)).toMatchObject({ phase });
    return get(name);
  };
  const hostsOf = async (name: string) => (await tpuApi(world.sandbox, project).view(name)).hosts;
  const routerFor = (quota: object, slices = {}) => {
    const desired = { ...desiredOf({ quota }), project };
    const ledger = { ...newLedger("id", "stack", "ours", desired), slices };
    const router = new Router(ledger);
    return { router, look: () => survey(router, desired.config, ledger) };
  };
  return { project, http, api, get, make, becomes, hostsOf, routerFor };
}

test.each([
  { acceleratorType: "tpu7x-16" },
  { acceleratorType: "tpu7x-8", capacity: "on-demand", externalIps: false },
  { acceleratorType: "v6e-8", api: "compute", capacity: "reserved", reservation: "projects/lab/reservations/big" },
  { acceleratorType: "v6e-1", api: "compute" },
  { acceleratorType: "v5p-16", api: "compute", capacity: "flex-start", maxRun: "1h" },
])("%j comes up as what was asked for", async (keys) => {
  const { make, becomes, project } = inProject();
  const pool = await make("any-1", keys);
  const node = await becomes("any-1", "up");
  expect(mismatches(node, pool)).toEqual([]);
  expect(node.workers.map(({ external }) => Boolean(external))).toEqual(
    Array(pool.acceleratorType.hosts).fill(pool.externalIps),
  );
  expect((await tpuApi(world.sandbox, project).view("any-1")).acceleratorType).toBe(keys.acceleratorType);
  expect(node.endsAt && Math.round((node.endsAt - Date.now()) / 600_000)).toBe(keys.maxRun && 6);
});

test.each(["shows", "hides"])("workers are in Google's order where the API %s their numbers", async (how) => {
  const { make, becomes, hostsOf, api } = inProject();
  const name = `${how}-1`;
  if (how === "hides") await world.sandbox.fault("unnumbered", name);
  await make(name, { acceleratorType: "tpu7x-64" });
  const [node, hosts] = [await becomes(name, "up"), await hostsOf(name)];
  expect(node.workers.map(({ internal }) => internal)).toEqual(hosts.map(({ internalIp }) => internalIp));
  expect(await api.hostKeys(node)).toEqual(hosts.map(({ hostKey }) => hostKey));
  expect(await api.hostKeys(node, 5)).toEqual([hosts[5]?.hostKey]);
  for (const _ of range(12)) await new ComputeApi(api.google).getNode(node).then(() => api.hostKeys(node));
  expect((await hostsOf(name)).map(({ refusedQueries }) => refusedQueries)).toEqual(hosts.map(() => 0));
});

test.each(["tpu7x-8", "tpu7x-16"])("a %s publishes the host keys that Google's agent lost", async (acceleratorType) => {
  const { make, becomes, hostsOf, api } = inProject();
  await world.sandbox.configure({ agentPublishes: false });
  await make("lost-1", { acceleratorType });
  const [node, hosts] = [await becomes("lost-1", "up"), await hostsOf("lost-1")];
  const keys = hosts.map(({ hostKey }) => hostKey);
  // A miss would put the next read off for long.
  await sleep(1500);
  await expect.poll(() => api.hostKeys(node), { timeout: 120_000 }).toEqual(keys);
});

test("a stockout leaves a group that comes up later, and quota fails it at once", async () => {
  const { make, get, becomes, api } = inProject();
  await world.sandbox.fault("stockout", zone);
  await make("late-1");
  expect(await get("late-1")).toMatchObject({ phase: "creating", state: "waiting for capacity" });
  await world.sandbox.fault("clear");
  await becomes("late-1", "up");

  await world.sandbox.configure({ quotas: [{ zone, family: "tpu7x", spot: true, limit: 0 }] });
  await make("late-2");
  const reason = { kind: "quota", metric: "TPUS_PER_TPU_FAMILY", limit: 0 };
  expect(await api.listFailedCreates(zone)).toMatchObject([{ name: "late-2", reason }]);
});

test("a restart is waited for, a preemption is death, and a pod that has lost one VM may still be working", async () => {
  const { make, becomes, http, get } = inProject();
  await world.sandbox.configure({ maintenanceMs: 1500 });
  for (const name of ["fate-1", "fate-2"]) await make(name);
  const { id } = await becomes("fate-1", "up");
  await world.sandbox.fault("maintenance", "fate-1");
  expect((await get("fate-1")).phase).toBe("repairing");
  expect((await becomes("fate-1", "up")).id).toBe(id);
  await world.sandbox.fault("preempt", "fate-1");
  expect((await get("fate-1")).phase).toBe("dead");

  await http.change("DELETE", `zones/${zone}/instances/${(await becomes("fate-2", "up")).workers[1]?.vm}`);
  expect((await get("fate-2")).phase).toBe("broken");
});

test("Google does not make a lost VM again", async () => {
  const { make, becomes, get } = inProject();
  await make("lone-1", { acceleratorType: "tpu7x-8" });
  await becomes("lone-1", "up");
  await world.sandbox.fault("preempt", "lone-1");
  await make("lone-2", { acceleratorType: "tpu7x-8" });
  await becomes("lone-2", "up");
  expect((await get("lone-1")).phase).toBe("dead");
});

test("a new key reaches every VM, and Google's own metadata stays", async () => {
  const { make, becomes, get, api, http } = inProject();
  await make("key-1");
  const node = await becomes("key-1", "up");
  await api.patchNode(node, claimed(node, { ...claim, keyLine: "me:new" }));
  expect(await get("key-1")).toMatchObject({ metadata: { "ssh-keys": "me:key\nme:new" }, workers: node.workers });
  const { metadata } = await http.call("GET", `zones/${zone}/instances/${node.workers[1]?.vm}`);
  expect(metadata.items).toContainEqual({ key: "agent-worker-number", value: "1" });
});

test("a data disk does not go with its VM, and has the name that the TPU API would give it", async () => {
  const { make, http } = inProject();
  await make("disk-1", { dataDisks: { sourceDisk: `projects/p/zones/${zone}/disks/data`, mode: "READ_ONLY" } });
  expect((await http.call("GET", "global/instanceTemplates/disk-1")).properties.disks).toMatchObject([
    { boot: true, initializeParams: { diskSizeGb: 200 } },
    { source: "data", autoDelete: false, mode: "READ_ONLY", deviceName: "persistent-disk-1" },
  ]);
});

describe("ways to lose a fleet", () => {
  const quota = {
    c: { acceleratorType: "tpu7x-16", zone },
    t: { acceleratorType: "v3-8", zone: [zone, "us-central1-a"] },
  };

  test("a short list loses neither a group nor a VM, and a zone that is down is not an empty one", async () => {
    const { make, becomes, routerFor } = inProject();
    await make("c-1");
    const { workers } = await becomes("c-1", "up");
    const { look } = routerFor(quota, { "c-1": { zone, epoch: 1, duty: "" } });
    for (const name of [workers[0]?.vm, "c-1"]) {
      await world.sandbox.fault("unlisted", name);
      expect((await look()).nodes).toMatchObject([{ name: "c-1", phase: "up", workers }]);
    }
    await world.sandbox.fault("unreachable", zone);
    await expect(routerFor({ c: quota.c }).look()).rejects.toThrow(/503/);
    expect((await look()).unread).toMatchObject([{ zone }]);
  });

  test("a namesake in the other API is neither seen nor deleted", async () => {
    const { make, becomes, routerFor, project, get } = inProject();
    const tpu = tpuApi(world.sandbox, project, zone);
    for (const name of ["c-1", "t-1"]) await Promise.all([make(name), tpu.create(name)]);
    await becomes("c-1", "up");
    const { router, look } = routerFor(quota);
    const { nodes } = await look();
    expect(nodes.map(({ name, acceleratorType }) => `${name} ${acceleratorType}`)).toEqual([
      "t-1 v3-8",
      "c-1 tpu7x-16",
    ]);
    for (const node of nodes) await (await beginRemoval(router, { node }))?.end(60_000);
    expect([await get("c-1"), await tpu.stateOf("c-1"), (await get("t-1")).name, await tpu.stateOf("t-1")]).toEqual([
      undefined,
      "READY",
      "t-1",
      undefined,
    ]);
  });

  test.each([
    ["t", /^compute\./],
    ["c", /^(nodes|queuedResources)\./],
  ] as const)("a fleet of pool %s alone never calls %s", async (pool, kinds) => {
    const { routerFor, project } = inProject();
    const calls = async () => Object.entries(await world.sandbox.requestCounts()).filter(([kind]) => kinds.test(kind));
    const before = await calls();
    await routerFor(
      { [pool]: { ...quota[pool], queued: true } },
      { "gone-1": { zone: "us-east5-a", epoch: 1, duty: "" } },
    ).look();
    const places = pool === "t" ? { zones: [zone] } : { zones: [], computeZones: [zone] };
    await new Estate({ project, owner: "ours", names: ["c-1", "t-1"], ...places }).sweep(() => {});
    expect(await calls()).toEqual(before);
  });

  test("a sweep takes a waiting group and a lone template, and spares a stranger's and a retained one", async () => {
    const { make, becomes, http, project, get } = inProject();
    await Promise.all([make("s-1"), make("s-2", {}, "theirs"), make("s-3"), make("s-4")]);
    await becomes("s-3", "up");
    await http.change("DELETE", `zones/${zone}/instanceGroupManagers/s-4`);
    await world.sandbox.fault("stockout", zone);
    await make("s-5");
    const guards = new Map([[nodePath(project, { zone, name: "s-3" }), "retainOnDelete" as const]]);
    const scope = { project, owner: "ours", zones: [], computeZones: [zone] };
    await new Estate({ ...scope, guards }).disownRetained();
    await new Estate(scope).sweep(() => {});
    const left = ["s-2", "s-3"];
    expect(await http.everything()).toMatchObject({
      groups: left,
      templates: left,
      policies: left,
      vms: { length: 4 },
    });
    expect([(await get("s-2")).labels, (await get("s-3")).labels]).toEqual([{ [ownerLabel]: "theirs" }, {}]);
  });
});

test("Google's Node client reads all four kinds, and deletes them", async () => {
  const { make, becomes, project, http } = inProject();
  await make("lib-1");
  const { id } = await becomes("lib-1", "up");
  // It needs a later google-auth-library than ours, and brings its own.
  const fromClient = createRequire(createRequire(import.meta.url).resolve("@google-cloud/compute"));
  const authClient = new (fromClient("google-gax").googleAuthLibrary.OAuth2Client)();
  authClient.setCredentials({ access_token: world.env.GOOGLE_OAUTH_ACCESS_TOKEN });
  const port = world.sandbox.daemon.apiPort;
  const options = { protocol: "http", apiEndpoint: "127.0.0.1", port, projectId: project, authClient };
  const [groups, templates, policies] = [
    new InstanceGroupManagersClient(options),
    new InstanceTemplatesClient(options),
    new ResourcePoliciesClient(options),
  ];
  const [group, region] = [{ project, zone, instanceGroupManager: "lib-1" }, "us-central1"];

  expect((await groups.list({ project, zone }))[0]).toMatchObject([
    { id, targetSizePolicy: { mode: "BULK" }, status: { appliedAcceleratorTopologies: [{ state: "ACTIVE" }] } },
  ]);
  expect((await groups.listManagedInstances(group))[0]).toMatchObject(Array(2).fill({ instanceStatus: "RUNNING" }));
  const [vms] = await new InstancesClient(options).list({ project, zone });
  expect(vms).toMatchObject(Array(2).fill({ networkInterfaces: [{ networkIP: expect.stringMatching(/^127/) }] }));
  expect((await templates.list({ project }))[0]).toMatchObject([
    { properties: { scheduling: { provisioningModel: "SPOT" } } },
  ]);
  expect((await policies.list({ project, region }))[0]).toMatchObject([
    { workloadPolicy: { acceleratorTopology: "2x2x2" } },
  ]);

  await expect(templates.delete({ project, instanceTemplate: "lib-1" })).rejects.toThrow(/already being used/);
  await groups.delete(group);
  await eventually(async () => (await http.everything()).groups).toEqual([]);
  await templates.delete({ project, instanceTemplate: "lib-1" });
  await policies.delete({ project, region, resourcePolicy: "lib-1" });
  await eventually(() => http.everything()).toEqual(nothing);
});

// --target-size-policy-mode is the last of these flags to have left beta.
test.runIf(needs("gcloud>=562"))("gcloud asks for a flex-start pod as we do", async () => {
  const { make, becomes, http, project } = inProject();
  async function gcloud(line: string) {
    const words = ["compute", ...line.split(/\s+/), `--project=${project}`];
    const { code, stdout, stderr } = await run("gcloud", words, { ...world.env, HOME: world.scratch });
    expect(code, stderr).toBe(0);
    return stdout.trim();
  }
  await make("ours", { capacity: "flex-start", maxRun: "1h" });
  await becomes("ours", "up");
  await gcloud(`instance-templates create theirs --machine-type=tpu7x-standard-4t --maintenance-policy=TERMINATE
    --provisioning-model=FLEX_START --instance-termination-action=DELETE --max-run-duration=1h --scopes=cloud-platform
    --boot-disk-type=hyperdisk-balanced --boot-disk-size=200GB
    --image-project=ubuntu-os-accelerator-images --image-family=ubuntu-accel-2404-amd64-tpu-tpu7x`);
  await gcloud(
    "resource-policies create workload-policy theirs --type=HIGH_THROUGHPUT --accelerator-topology=2x2x2 --region=us-central1",
  );
  await gcloud(`instance-groups managed create theirs --zone=${zone} --template=theirs --size=2 --target-size-policy-mode=bulk
    --default-action-on-vm-failure=do-nothing --workload-policy=projects/${project}/regions/us-central1/resourcePolicies/theirs`);

  async function shapeOf(name: string) {
    const { machineType, scheduling, disks, serviceAccounts } = (
      await http.call("GET", `global/instanceTemplates/${name}`)
    ).properties;
    const { workloadPolicy } = await http.call("GET", `${policiesIn(zone)}/${name}`);
    const group = await http.call("GET", `zones/${zone}/instanceGroupManagers/${name}`);
    const { sourceImage, diskType, diskSizeGb } = disks[0].initializeParams;
    const disk = [sourceImage.replace(/^.*?(?=projects\/)/, ""), diskType, Number(diskSizeGb)];
    const ofGroup = [
      group.targetSize,
      group.targetSizePolicy,
      group.instanceLifecyclePolicy.defaultActionOnFailure,
      group.resourcePolicies.workloadPolicy.replace(name, ""),
    ];
    return { machineType, scheduling, disk, serviceAccounts, workloadPolicy, ofGroup };
  }
  expect(await shapeOf("ours")).toEqual(await shapeOf("theirs"));
  expect(
    await gcloud(`instance-groups managed list-instances theirs --zone=${zone} --format=value(instanceStatus)`),
  ).toBe("RUNNING\nRUNNING");
});
