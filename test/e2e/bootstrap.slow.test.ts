// `bootstrap` beside a live fleet and its deployed watchdog. Each test starts where the last one ended.
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { beforeAll, expect, test } from "vitest";
import { codeBucketName, emailOf, setupName, tpuName, watchdogName } from "../../fleet/setup/names.ts";
import { computeApi } from "../support/compute.ts";
import { installLinks } from "../support/links.ts";
import { idleJob, Project, until, zone } from "../support/project.ts";
import { useSandbox } from "../support/sandbox.ts";

const world = useSandbox();
const name = setupName({ project: "my-project", pulumiProject: "tpu-fleet", stack: "test" });
const [code, watchdog] = [codeBucketName(name), `serviceAccount:${emailOf(watchdogName(name), "my-project")}`];
const setupStack = ["--stack", "organization/tpu-fleet-setup/test-bootstrap"];
const open = { acceleratorType: "v3-8", zone, capacity: "spot" };
const ours = { serviceAccount: emailOf(tpuName(name), "my-project"), tags: [tpuName(name)] };
const own = "own@my-project.iam.gserviceaccount.com";
const a = { ...open, ...ours };
const closed = { ...a, externalIps: false, network: "lab", serviceAccount: own };
const c = { ...a, acceleratorType: "v6e-4", api: "compute" };
let project: Project;

const fleet = (...args: string[]) => project.must("tpu-fleet", ...args);
/** Its checkpoints, at one write a second, would be most of this file's time. */
const setUp = (...args: string[]) => project.must("env", "PULUMI_SKIP_CHECKPOINTS=true", "tpu-fleet", ...args);
const bootstrap = () => setUp("bootstrap", "--confirm");

async function google(path: string, method = "GET", body?: object) {
  const headers = { Authorization: `Bearer ${world.sandbox.manifest.token}` };
  const url = `http://127.0.0.1:${world.sandbox.daemon.apiPort}/${path}`;
  return (await fetch(url, { method, headers, body: JSON.stringify(body) })).json();
}
const projectPolicy = "resourcemanager/v1/projects/my-project";
const grantsIn = ({ bindings }) =>
  bindings.flatMap(({ role, members }) => members.map((who) => `${role} ${who}`)).sort();
const without = (role: string, policy) => ({
  ...policy,
  bindings: policy.bindings.filter((each) => each.role !== role),
});
const softDeleteOf = async (bucket) =>
  (await google(`storage/v1/b/${bucket}`)).softDeletePolicy.retentionDurationSeconds;

/** All that a bootstrap could take away. */
async function provisions() {
  const items = async (path: string) => (await computeApi(world.sandbox, "my-project").call("GET", path)).items ?? [];
  return {
    project: grantsIn(await google(`${projectPolicy}:getIamPolicy`, "POST")),
    bucket: grantsIn(await google(`storage/v1/b/${code}/iam`)),
    account: grantsIn(await google(`iam/v1/projects/my-project/serviceAccounts/${own}:getIamPolicy`, "POST")),
    rules: (await items("global/firewalls")).flatMap(({ name, sourceRanges = [""] }) =>
      sourceRanges.map((range) => `${name} ${range}`),
    ),
    nats: (await items("regions/europe-west4/routers")).flatMap(({ nats }) => nats),
  };
}

/** Pulumi wants the emulator's address without a scheme. */
const plain = (...args: string[]) =>
  ["env", `STORAGE_EMULATOR_HOST=127.0.0.1:${world.sandbox.daemon.apiPort}`, "pulumi", ...args] as const;

beforeAll(async () => {
  project = await Project.create(world, {
    quota: { a: open },
    watchdog: { poll: "1s", backoff: "0s" },
    deployments: { d: { roles: { r: { pool: "a", command: idleJob } } } },
  });
  await installLinks(project);
});

test("a killed bootstrap is run again, outlasts accounts that grants cannot see, and its bucket serves Orbax", async () => {
  const command = ["env", "PULUMI_SKIP_CHECKPOINTS=true", "tpu-fleet", "bootstrap", "--confirm"];
  project.configure({ quota: { a: open, b: { ...open, externalIps: false, network: "first" } } });
  const killed = project.start("setsid", ...command);
  await until(async () => expect(await provisions()).toMatchObject({ nats: [{}], rules: { length: 5 } }));
  process.kill(-Number(killed.child.pid), "SIGKILL");
  await killed.ended;

  await world.sandbox.configure({ accountDelayMs: 3_600_000 });
  const again = project.start("setsid", ...command);
  await until(() => expect(again.ran.output).toMatch(/does not exist.*Google can take minutes/s));
  await world.sandbox.configure({ accountDelayMs: 0 });
  const { code: exitCode, stdout, output } = await again.ended;
  expect(exitCode, output).toBe(0);
  expect(stdout).toMatch(/import .*RouterNat/);
  expect(stdout).not.toMatch(/replac|^ +delete/m);
  world.env.PULUMI_BACKEND_URL = `gs://${(await google("storage/v1/b?project=my-project&prefix=tpu-fleet-state")).items[0].name}`;
  expect(stdout).toContain(world.env.PULUMI_BACKEND_URL);
  project.configure({ quota: { a } });
  await fleet("up", "--confirm");

  const getBucket = `curl -fs -H "Authorization: Bearer $CLOUDSDK_AUTH_ACCESS_TOKEN" $STORAGE_EMULATOR_HOST/storage/v1/b/${code}`;
  expect((await fleet("run", "a-1", "--", getBucket)).stdout).toContain('"retentionDurationSeconds":"0"');
  expect(await softDeleteOf(world.env.PULUMI_BACKEND_URL.replace("gs://", ""))).toBe("604800");

  // As 0.2.0 left them, for the next test.
  const state = JSON.parse((await project.must(...plain("stack", "export", ...setupStack))).stdout);
  state.deployment.resources = state.deployment.resources.filter(({ urn }) => !urn.includes("legacyBucketReader"));
  for (const resource of state.deployment.resources) {
    resource.urn = resource.urn.replace(/-object(User|Viewer)-tpu-fleet-code-.*/, "-code");
    for (const values of [resource.inputs, resource.outputs]) delete values?.softDeletePolicy;
  }
  project.write("../old.json", JSON.stringify(state));
  await project.must(...plain("stack", "import", "--file", "../old.json", ...setupStack));
  const policy = `storage/v1/b/${code}/iam`;
  await google(policy, "PUT", without("roles/storage.legacyBucketReader", await google(policy)));
  await google(`storage/v1/b/${code}`, "PATCH", { softDeletePolicy: { retentionDurationSeconds: "604800" } });
  expect((await project.run("tpu-fleet", "run", "a-1", "--", getBucket)).code).toBe(1);
});

test("up refuses what the deployed watchdog could not repair, until a bootstrap, which mends an old bucket too", async () => {
  await setUp("watch", "--deploy", "--confirm");
  await google("storage/v1/b?project=my-project", "POST", { name: "mine", location: "europe-west4" });
  project.configure({ quota: { a, b: closed, c }, ssh: { iap: true }, bucket: "gs://mine" });
  const ids = await project.nodeIds();
  for (const refused of [
    await project.run("tpu-fleet", "up", "--confirm"),
    await project.run(...plain("up", "--yes", "--skip-preview")),
  ]) {
    expect(refused.code).not.toBe(0);
    for (const lack of [/quota\.c needs.*Compute Engine/, /use IAP/, /own@/, /network lab/, /Cloud NAT/, /gs:..mine/])
      expect(refused.output).toMatch(lack);
  }
  expect(await project.nodeIds()).toEqual(ids);

  const { stdout } = await bootstrap();
  expect(stdout).toContain("gcloud storage buckets update gs://mine --clear-soft-delete");
  expect(stdout).toContain("gcloud compute networks subnets update lab --region europe-west4");
  expect([await softDeleteOf(code), await softDeleteOf("mine")]).toEqual(["0", "604800"]);
  const { bucket, nats } = await provisions();
  for (const role of ["objectUser", "legacyBucketReader"])
    expect(bucket).toContain(`roles/storage.${role} serviceAccount:${ours.serviceAccount}`);
  expect(nats).toMatchObject([{ enableDynamicPortAllocation: true }]);
  await fleet("up", "--confirm");
});

test("a bootstrap from an older file takes nothing away, and one for another project is refused", async () => {
  const before = await provisions();
  project.configure({ quota: { a }, ssh: {}, bucket: `gs://${code}` });
  expect((await bootstrap()).stdout).toContain("the Cloud NAT of network lab");
  expect(await provisions()).toEqual(before);
  expect(grantsIn(await google("storage/v1/b/mine/iam"))).toContain(`roles/storage.objectUser serviceAccount:${own}`);

  const file = readFileSync(join(project.dir, "Pulumi.test.yaml"), "utf8");
  project.write("Pulumi.test.yaml", file.replace("project: my-project", "project: another"));
  const refused = await project.run("tpu-fleet", "bootstrap", "--confirm");
  project.write("Pulumi.test.yaml", file);
  expect(refused).toMatchObject({ code: 1, stderr: expect.stringContaining("accounts in project my-project") });
});

test("a watchdog that has lost its rights in Compute Engine still repairs the TPU API's pool in that zone", async () => {
  const policy = await google(`${projectPolicy}:getIamPolicy`, "POST");
  await google(`${projectPolicy}:setIamPolicy`, "POST", { policy: without("roles/compute.instanceAdmin.v1", policy) });
  const { "a-1": lost, ...others } = await project.nodeIds();
  await world.sandbox.fault("preempt", "a-1");
  await until(() => expect(project.jobs().map(({ env }) => env.FLEET_ATTEMPT)).toEqual(["2"]));
  expect(await project.nodeIds()).toEqual({ ...others, "a-1": expect.not.stringMatching(`^${lost}$`) });
});

test("what a node that outlives an edit uses is kept, and the rest goes once nothing uses it", async () => {
  const gone = { count: 0, serviceAccount: ours.serviceAccount };
  project.configure({ quota: { a, b: { ...closed, ...gone, count: 1 }, c: { ...c, ...gone } }, bucket: "gs://mine" });
  project.configure({ ssh: { iap: true } });
  await fleet("up", "--confirm");
  project.configure({ quota: { a, b: { ...closed, ...gone, count: 1 } } });
  await fleet("up", "--confirm");
  // While a repair holds the stack, it keeps everything.
  await until(async () => expect((await bootstrap()).stdout).toContain("still in use"));
  const after = await provisions();
  expect(after.account).toEqual([`roles/iam.serviceAccountUser ${watchdog}`]);
  expect(after.project.join()).not.toContain("compute.instanceAdmin");
  expect(after.rules.join()).not.toMatch(/0\.0\.0\.0|first/);
  expect(after.nats).toMatchObject([{ name: expect.stringMatching(/lab$/) }]);
});
