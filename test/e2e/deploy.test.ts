// From an empty project to a closed laptop. Each test starts where the last one ended.
import { cpSync, mkdtempSync, readdirSync, readFileSync, rmSync } from "node:fs";
import { createServer } from "node:http";
import { join } from "node:path";
import { text } from "node:stream/consumers";
import { afterAll, beforeAll, expect, test } from "vitest";
import { setupName, watchdogName } from "../../fleet/setup/names.ts";
import { listen } from "../../sandbox/http.ts";
import { endProcessesWith } from "../../stack/processes.ts";
import { installLinks } from "../support/links.ts";
import { idleJob, Project, until, zone } from "../support/project.ts";
import { useSandbox } from "../support/sandbox.ts";

const world = useSandbox();
const told: string[] = [];
const webhook = createServer(async (request, response) => {
  told.push(await text(request));
  response.end();
});
let project: Project;
const read = (...path: string[]) => readFileSync(join(project.dir, ...path), "utf8");
const fleet = (...args: string[]) => project.must("tpu-fleet", ...args);
/** Its checkpoints, at one write a second, would be most of this file's time. */
const setUp = (...args: string[]) => project.must("env", "PULUMI_SKIP_CHECKPOINTS=true", "tpu-fleet", ...args);
/** Given a scheme, Pulumi looks up a host called "http". */
const pulumi = (...args: string[]) =>
  project.must("env", `STORAGE_EMULATOR_HOST=127.0.0.1:${world.sandbox.daemon.apiPort}`, "pulumi", ...args);

async function google(path: string, method = "GET") {
  const headers = { Authorization: `Bearer ${world.sandbox.manifest.token}` };
  return (await fetch(`http://127.0.0.1:${world.sandbox.daemon.apiPort}/${path}`, { method, headers })).json();
}
const buckets = async () => ((await google("storage/v1/b?project=my-project")).items ?? []).map(({ name }) => name);
const vms = async () => (await google(`compute/v1/projects/my-project/zones/${zone}/instances`)).items ?? [];

const name = setupName({ project: "my-project", pulumiProject: "tpu-fleet", stack: "test" });
const secret = () => google(`secretmanager/v1/projects/my-project/secrets/${watchdogName(name)}-passphrase`);
const status = async () => JSON.parse((await fleet("status", "--json")).stdout);

async function onVm(...path: string[]) {
  const [vm] = await vms();
  return join(world.sandbox.dir, "hosts", `${vm.name}.${vm.id}`, ...path);
}

/** As when the laptop loses power, with a VM made that the state does not hold. */
async function killDeploy(...settings: string[]) {
  await world.sandbox.fault("open-operation", watchdogName(name));
  const doomed = ["DOOMED_RUN", project.dir] as const;
  const run = project.start("env", doomed.join("="), ...settings, "tpu-fleet", "watch", "--deploy", "--confirm");
  await until(async () => expect(await vms(), run.ran.output).toHaveLength(1)).finally(() =>
    endProcessesWith(...doomed),
  );
  await run.ended;
  await world.sandbox.fault("clear");
}

async function projectRolesOf(email: string) {
  const { bindings } = await google("resourcemanager/v1/projects/my-project:getIamPolicy", "POST");
  return bindings.flatMap(({ role, members }) => (members.includes(`serviceAccount:${email}`) ? role : [])).sort();
}

beforeAll(async () => {
  const go = join(world.scratch, "go");
  const afterGo = `until [ -e ${go} ]; do sleep 0.2; done`;
  const pool = { acceleratorType: "v3-8", zone, capacity: "spot" };
  project = await Project.create(world, {
    quota: { a: pool, b: { ...pool, count: 2, idle: "release" } },
    watchdog: { poll: "1s", backoff: "0s", webhook: `http://127.0.0.1:${await listen(webhook, "127.0.0.1")}/hook` },
    deployments: {
      d: {
        roles: {
          stays: { pool: "a", command: idleJob },
          breaks: { pool: "b", command: `${afterGo}; echo broken; exit 3`, restarts: 0 },
          ends: { pool: "b", command: `${afterGo}; seq 1000; echo 0.5 >loss.txt`, outputs: ["loss.txt"] },
        },
      },
    },
  });
  await installLinks(project);
  // A file outside the project, by which a test can break the program without changing it.
  project.write("../first.cjs", "");
  project.write("Pulumi.yaml", read("Pulumi.yaml").replace(/nodeargs: "?/, `$&--require ${world.scratch}/first.cjs `));
});
afterAll(() => void webhook.close());

test("bootstrap names the rights that are lacked, and changes nothing without them or unconfirmed", async () => {
  const before = read("Pulumi.test.yaml");
  await world.sandbox.configure({ lackedPermissions: ["compute.firewalls.create", "iam.serviceAccounts.create"] });
  const refused = await project.run("tpu-fleet", "bootstrap", "--confirm");
  await world.sandbox.configure({ lackedPermissions: [] });
  expect(refused.code).toBe(1);
  expect(refused.stderr).toMatch(/iam.serviceAccounts.create.*serviceAccountAdmin\n.*compute.firewalls.create/);

  expect((await fleet("bootstrap")).stdout).toMatch(/create .*2 service accounts/);
  expect([await buckets(), read("Pulumi.test.yaml")]).toEqual([[], before]);
});

test("after bootstrap and up, the TPUs can use their bucket and cannot read the state", async () => {
  const { stdout } = await setUp("bootstrap", "--confirm");
  world.env.PULUMI_BACKEND_URL = /export PULUMI_BACKEND_URL=(\S+)/.exec(stdout)?.[1] ?? world.env.PULUMI_BACKEND_URL;
  await fleet("up", "--confirm");

  const code = /tpu-fleet:bucket: gs:..(\S+)/.exec(read("Pulumi.test.yaml"))?.[1];
  const list = (bucket) =>
    `curl -so /dev/null -w '%{http_code} ' -H "Authorization: Bearer $CLOUDSDK_AUTH_ACCESS_TOKEN" $STORAGE_EMULATOR_HOST/storage/v1/b/${bucket}/o`;
  const both = [code, world.env.PULUMI_BACKEND_URL.replace("gs://", "")].map(list).join("; ");
  expect((await fleet("run", "a-1", "--", both)).stdout).toContain("200 403");
});

test("a killed deploy is run again, and does not succeed until its VM could repair", async () => {
  await killDeploy();
  const [first] = await vms();
  project.write("../first.cjs", "process.exit(3)");
  const failed = await project.run(
    "env",
    "PULUMI_SKIP_CHECKPOINTS=true",
    "tpu-fleet",
    "watch",
    "--deploy",
    "--confirm",
  );
  expect(failed.stderr).toMatch(/could not replace a lost slice.*exit code: 3/);
  expect([failed.code, await vms()]).toEqual([1, [expect.not.objectContaining({ id: first.id })]]);

  project.write("../first.cjs", "");
  expect((await setUp("watch", "--deploy", "--confirm")).stdout).toMatch(/about \$17 a month. You can close/);
  expect(await vms()).toHaveLength(1);
});

test("the deployed watchdog sees to the fleet, and another folder sees what it did", async () => {
  const [vm] = await vms();
  expect(JSON.stringify(vm.metadata)).not.toContain(world.env.PULUMI_CONFIG_PASSPHRASE);
  expect(await projectRolesOf(vm.serviceAccounts[0].email)).toEqual(["roles/logging.logWriter", "roles/tpu.admin"]);

  rmSync(world.env.TPU_FLEET_HOME, { recursive: true });
  const before = await project.nodeIds();
  await world.sandbox.fault("preempt", "a-1");
  project.write("../go", "");
  await until(async () => {
    expect(project.jobs().map(({ env }) => env.FLEET_ATTEMPT)).toEqual(["2"]);
    expect(Object.keys(await project.nodeIds())).toHaveLength(2);
    expect(told).not.toEqual([]);
  });
  expect((await project.nodeIds())["a-1"]).not.toBe(before["a-1"]);
  expect(told).toEqual([expect.stringContaining("d/breaks")]);
  // It ran the program that it had installed, and no second copy.
  expect(readdirSync(await onVm("home/tpu-fleet/program/.tpu-fleet/tpu-fleet/test"))).not.toContain("programs");

  const second = mkdtempSync(join(world.scratch, "second-"));
  cpSync(join(project.dir, "Pulumi.yaml"), join(second, "Pulumi.yaml"));
  const there = (...args: string[]) => project.must("env", "-C", second, "tpu-fleet", ...args, "--stack", "test");
  expect(JSON.parse((await there("status", "--json")).stdout)).toMatchObject({
    watchdog: { deployed: true },
    troubles: [{ kind: "gave-up" }],
  });
  await Promise.all([there("fetch", "d", "home"), there("report", "--output", "report.html")]);
  const saved = (folder: string, suffix: string) => {
    const path = join(second, "home", folder);
    return readFileSync(
      join(
        path,
        readdirSync(path).find((name) => name.endsWith(suffix)),
      ),
      "utf8",
    );
  };
  expect(saved("d.ends.0", ".txt")).toBe("0.5\n");
  expect(saved("d.ends.0", ".log")).toMatch(/^1\n.*^1000\n/ms);
  expect(saved("d.breaks.0", ".log")).toContain("broken\n");
  expect(readFileSync(join(second, "report.html"), "utf8")).toMatch(/preempt/i);
});

test("it dialled the internal address, and the laptop finds nothing to repeat", async () => {
  const [{ internalIp, externalIp }] = (await world.sandbox.nodes()).find((node) => node.name === "a-1").hosts;
  await until(async () => {
    const { deployment } = JSON.parse((await pulumi("stack", "export", "--show-secrets")).stdout);
    const { connection } = deployment.resources.find(({ urn }) => urn.endsWith("::a-1.work")).inputs;
    expect(JSON.parse(connection.plaintext).host).toBe(internalIp);
  });
  expect(externalIp).toBeDefined();
  const { steps } = JSON.parse((await pulumi("preview", "--json")).stdout);
  expect(steps.filter(({ op, urn }) => !["same", "refresh"].includes(op) && /::a-1\.(init|work)$/.test(urn))).toEqual(
    [],
  );
});

test("deploying it again leaves a watchdog that is at work and up to date alone", async () => {
  const before = (await status()).watchdog;
  await setUp("watch", "--deploy", "--confirm");
  expect((await status()).watchdog).toEqual({ ...before, deployed: true });
});

test("it heals a slice through IAP, as its own account", async () => {
  project.configure({ ssh: { iap: true } });
  await setUp("bootstrap", "--confirm");
  await fleet("up", "--confirm");
  const [before, tunnels] = [await project.nodeIds(), (await world.sandbox.requestCounts())["iap.connect"]];
  await world.sandbox.fault("preempt", "a-1");
  await until(() => expect(project.jobs().map(({ env }) => env.FLEET_ATTEMPT)).toEqual(["3"]));
  expect((await project.nodeIds())["a-1"]).not.toBe(before["a-1"]);
  expect((await world.sandbox.requestCounts())["iap.connect"]).toBeGreaterThan(tunnels);
});

test("removing it ends the VM, and leaves the buckets and the fleet", async () => {
  const kept = [await buckets(), await project.nodeIds()];
  await fleet("watch", "--remove");
  expect(await vms()).toHaveLength(1);
  await setUp("watch", "--remove", "--confirm");
  expect([await vms(), await buckets(), await project.nodeIds()]).toEqual([[], ...kept]);
  expect(await status()).toMatchObject({ watchdog: null, troubles: [{ kind: "gave-up" }] });
});

test("what a killed deploy left is removed too, but not from another backend", async () => {
  await killDeploy("PULUMI_SKIP_CHECKPOINTS=true");
  const elsewhere = `PULUMI_BACKEND_URL=file://${world.scratch}`;
  const refused = await project.run("env", elsewhere, "tpu-fleet", "watch", "--remove", "--confirm", "--stack", "test");
  expect(refused.stderr).toContain(`watches a stack of this name in ${world.env.PULUMI_BACKEND_URL}:`);
  expect([await vms(), await secret()]).toMatchObject([{ length: 1 }, { name: expect.any(String) }]);

  await setUp("watch", "--remove", "--confirm");
  expect([await vms(), await secret()]).toMatchObject([[], { error: { code: 404 } }]);
});
