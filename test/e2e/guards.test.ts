// Each known way to lose a fleet, tried on one that is running. Each test starts where the last one ended.
import { once } from "node:events";
import { readdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { afterEach, beforeAll, expect, test } from "vitest";
import { idleJob, library, Project, until, zone } from "../support/project.ts";
import { useSandbox } from "../support/sandbox.ts";

const world = useSandbox();
const pool = { acceleratorType: "v3-8", zone, count: 2, network: "lab", subnetwork: "lab-europe" };
const config = { quota: { a: pool }, deployments: { d: { roles: { r: { count: 2, command: idleJob } } } } };
let project: Project;
let program: string;

/** Runs `action`, and demands that every node and every job is the very same afterwards. */
async function harmless<T>(action: () => Promise<T>) {
  const [ids, jobs] = [await project.nodeIds(), project.jobs()];
  expect(jobs).toHaveLength(2);
  const result = await action();
  expect(await project.nodeIds()).toEqual(ids);
  expect(project.jobs()).toEqual(jobs);
  return result;
}

async function refused(why: RegExp, up = () => project.tryUp()) {
  const { code, output } = await harmless(up);
  expect(output).toMatch(why);
  expect(output).not.toMatch(/^\s+at .*:\d+:\d+/m);
  expect(code).not.toBe(0);
}

const programWith = (body: string) =>
  project.write("index.ts", `import { Fleet, fleetConfig } from "${library}";\n${body}`);

beforeAll(async () => {
  project = await Project.create(world, config);
  program = readFileSync(join(project.dir, "index.ts"), "utf8");
  await project.up();
  await project.awaitJobs(2);
});

afterEach(async () => {
  project.write("index.ts", program);
  project.configure(config);
  await world.sandbox.fault("clear");
});

test("a program that exits 0 before the fleet is declared deletes nothing", async () => {
  programWith('new Fleet("fleet", fleetConfig()); setTimeout(() => process.exit(0), 50);');
  await refused(/The program ended before the fleet was declared/);
});

test("a program that waits on a promise that never settles does not end, so it deletes nothing", async () => {
  // Had the event loop run dry, Node would have said so through beforeExit before the timer went off.
  programWith(`
    new Fleet("fleet", { ...fleetConfig(), bucket: new Promise<string>(() => {}) });
    process.on("beforeExit", () => console.log("ran dry"));
    setTimeout(() => { console.log("still waiting"); process.kill(process.pid, "SIGKILL"); }, 4000).unref();`);
  const { output } = await harmless(() => project.tryUp());
  expect(output).toContain("still waiting");
  expect(output).not.toContain("ran dry");
});

test("a renamed Fleet is refused", async () => {
  programWith('new Fleet("other", fleetConfig());');
  await refused(/A new name or parent would delete its TPUs/);
});

test("another provider is refused", async () => {
  programWith(`
    import { Provider } from "@pulumi/gcp/provider.js";
    new Fleet("fleet", fleetConfig(), { providers: [new Provider("mine")] });`);
  await refused(/Another provider would replace them all/);
});

// A bucket has no such file beside the state, so there this only shows that the commands do no harm.
test("a run that was killed while it saved the state has not made the state unreadable", async () => {
  for (const command of [["status"], ["watch", "--once"]]) {
    writeFileSync(`${project.stateFile}.attrs`, "");
    await harmless(() => project.must("tpu-fleet", ...command));
  }
});

test("a config with mistakes is refused whole", async () => {
  project.configure({ quota: { a: { ...pool, cuont: 2, count: undefined, zone: "europe-west4" } } });
  // Which runs Pulumi with --continue-on-error.
  const up = () => project.run("tpu-fleet", "up", "--confirm");
  await refused(/3 mistakes[\s\S]*that is a region[\s\S]*did you mean count/, up);
});

test("an edit is refused under --target, since the watchdog would carry out the part that was left out", async () => {
  project.configure({ quota: { a: { ...pool, count: 1 } }, deployments: {} });
  await refused(/cannot be applied in part/, () => project.tryUp("--target=**::a-1"));
  await harmless(() => project.must("tpu-fleet", "watch", "--once"));
});

test("preview warns of a secret in env that cannot be told from the other values, and of no other", async () => {
  await project.must("pulumi", "config", "set", "--secret", "--path", "tpu-fleet:quota.a.env.KEY", "hunter2");
  expect((await project.must("pulumi", "preview")).output).not.toContain("holds a secret");
  project.write("other.yaml", readFileSync(join(project.dir, "Pulumi.test.yaml"), "utf8"));
  project.configure(config);
  const { output } = await project.must("pulumi", "preview", "--config-file", "other.yaml");
  expect(output).toContain("tpu-fleet:quota holds a secret");
});

test("a list that cannot reach a zone is no empty fleet", async () => {
  await world.sandbox.fault("unreachable", zone);
  await refused(/could not reach/);
});

test("a node is not replaced for being left out of a list, for a respelt network, or for a transform", async () => {
  programWith(`
    const vm = (args) => ({ ...args, shieldedInstanceConfig: { enableSecureBoot: true } });
    new Fleet("fleet", { ...fleetConfig(), transform: { vm } });`);
  await world.sandbox.fault("unlisted", "a-1");
  await harmless(() => project.up());
});

test("someone else's stack of the same name does not touch these nodes, with adopt or with down", async () => {
  const theirs = { ...world, env: { ...world.env, PULUMI_BACKEND_URL: `file://${world.scratch}` } };
  const other = await Project.create(theirs, { ...config, quota: { a: { ...pool, adopt: true } } });
  await harmless(() => other.must("tpu-fleet", "down", "--confirm"));
  const { output } = await harmless(() => other.tryUp());
  expect(output).toMatch(/node a-1 in \S+ belongs to another stack/);
});

test("after the state is lost, up takes its nodes back, with a new key, and their jobs run on", async () => {
  await harmless(async () => {
    project.write(
      "empty.json",
      '{ "version": 3, "deployment": { "manifest": { "time": "2026-01-01T00:00:00Z", "magic": "", "version": "" } } }',
    );
    await project.must("pulumi", "stack", "import", "--file", "empty.json");
    expect((await project.must("tpu-fleet", "down")).stdout).toContain("the state does not know a-1..2");
    await project.up();
    await project.must("pulumi", "preview", "--expect-no-changes");
  });
});

test("a repair applies no edit that was not run, and deletes no TPU even if the program has lost its Fleet", async () => {
  const [ids, [survivor]] = [await project.nodeIds(), project.jobs()];
  await world.sandbox.fault("preempt", "a-2");
  project.write("index.ts", "");
  project.configure({ quota: { a: { ...pool, count: 0 } }, deployments: {} });
  // If the stored copy of the last up's program is spoilt, a repair runs the one that is here.
  const copies = project.backendFiles(".pulumi/tpu-fleet/tpu-fleet/test/programs/");
  const archives = new Map(copies.flatMap((file) => (file.endsWith(".tar.gz") ? [[file, readFileSync(file)]] : [])));
  for (const [file, { length }] of archives) writeFileSync(file, Buffer.alloc(length, "x"));
  await project.run("tpu-fleet", "watch", "--once");
  expect(await project.nodeIds()).toEqual({ "a-1": ids["a-1"] });

  for (const [file, bytes] of archives) writeFileSync(file, bytes);
  await until(async () => {
    await project.must("tpu-fleet", "watch", "--once");
    expect(project.jobs()).toEqual([survivor, expect.objectContaining({ host: "a-2", replica: "d/r/1" })]);
  });
  project.write("index.ts", program);
});

test("a destroy that was killed is not undone by a repair", async () => {
  await world.sandbox.fault("stuck-deleting", "a-1");
  const destroy = project.start("pulumi", "destroy", "--yes", "--skip-preview");
  await until(async () => expect((await world.sandbox.nodes()).map(({ state }) => state)).toEqual(["DELETING"]));
  destroy.child.kill("SIGKILL");
  await world.sandbox.fault("clear");

  await project.must("tpu-fleet", "watch", "--once");
  expect(await world.sandbox.nodes()).toEqual([]);
  await project.must("tpu-fleet", "down", "--confirm");
  expect(await world.sandbox.nodes()).toEqual([]);
});

test("down releases the fleet, and leaves the program's other resources", async () => {
  programWith(`
    import { Command } from "@pulumi/command/local/index.js";
    const fleet = new Fleet("fleet", fleetConfig());
    for (const [name, opts] of Object.entries({ beside: {}, below: { parent: fleet }, after: { dependsOn: fleet } }))
      new Command(name, { create: fleet.summary.apply(() => "touch " + name), delete: "rm " + name }, opts);`);
  await project.up();
  await project.must("tpu-fleet", "down", "--confirm");
  expect(await world.sandbox.nodes()).toEqual([]);
  expect(readdirSync(project.dir)).toEqual(expect.arrayContaining(["beside", "below", "after"]));
  expect(readFileSync(project.stateFile, "utf8")).not.toMatch(/V2Vm|remote:Command|::sweep/);
});

test("up releases a node of a dropped pool that was still being created", async () => {
  await world.sandbox.fault("stuck-creating", "a-1");
  const killed = project.start("tpu-fleet", "up", "--confirm");
  await until(async () => expect(await world.sandbox.nodes()).toHaveLength(2));
  await killed.stop("SIGINT");

  project.configure({ quota: { a: { ...pool, exclude: [1] } }, deployments: {} });
  const up = project.start("tpu-fleet", "up", "--confirm");
  await until(() => expect(up.ran.code ?? up.ran.stderr).toEqual(expect.stringContaining("Waiting for the slices")));
  await world.sandbox.fault("clear");
  expect(await up.ended).toMatchObject({ code: 0 });
  expect(Object.keys(await project.nodeIds())).toEqual(["a-2"]);
  await project.must("tpu-fleet", "down", "--confirm");
});

test("a create that was killed leaves nothing behind a plain destroy", async () => {
  await world.sandbox.fault("stuck-creating", "a-1");
  const up = project.start("pulumi", "up", "--yes", "--skip-preview");
  await until(async () => expect(await world.sandbox.nodes()).toHaveLength(2));
  up.child.kill("SIGKILL");
  await once(up.child, "exit");
  await world.sandbox.fault("clear");

  await project.clearKilledRun();
  await project.destroy();
  expect(await world.sandbox.nodes()).toEqual([]);
});
