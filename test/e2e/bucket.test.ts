// The state in gs://, where each write takes a second. Each test starts where the last one ended.
import { existsSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { beforeAll, expect, test } from "vitest";
import { idleJob, library, Project, until, zone } from "../support/project.ts";
import { useSandbox } from "../support/sandbox.ts";

const world = useSandbox({ state: "gs" });
let project: Project;
const attempts = () => project.jobs().map(({ env }) => env.FLEET_ATTEMPT);

async function stateWrites(action: () => Promise<unknown>) {
  const count = async () => (await world.sandbox.requestCounts())["state writes"];
  const before = await count();
  await action();
  return (await count()) - before;
}

beforeAll(async () => {
  project = await Project.create(world, {
    quota: { pod: { acceleratorType: "v3-128", zone, capacity: "spot" } },
    deployments: { d: { roles: { r: { command: idleJob } } } },
  });
});

test("a 16-host pod's first up, and its repair, write the state a few times", async () => {
  const first = await stateWrites(() => project.must("tpu-fleet", "up", "--confirm"));
  await project.awaitJobs(16);
  await world.sandbox.fault("preempt", "pod-1");
  const repair = await stateWrites(() => project.must("tpu-fleet", "watch", "--once"));
  await project.awaitJobs(16);

  expect(attempts()).toEqual(Array(16).fill("2"));
  expect(Math.min(first, repair)).toBeGreaterThan(0);
  expect(first).toBeLessThanOrEqual(12);
  expect(repair).toBeLessThanOrEqual(8);
  expect([project.plans().length, project.locks()]).toEqual([1, []]);
});

test("the watchdog prunes the copies of the state that runs leave", async () => {
  const folder = ".pulumi/history/tpu-fleet/test/";
  const upload = `http://${world.env.STORAGE_EMULATOR_HOST}/upload/storage/v1/b/${world.sandbox.manifest.stateBucket}/o`;
  for (let run = 1000; run < 1030; run++)
    await fetch(`${upload}?uploadType=media&name=${folder}test-${run}.checkpoint.json`, { method: "POST", body: "{}" });
  await world.sandbox.fault("preempt", "pod-1");
  await project.must("tpu-fleet", "watch", "--once");
  expect(project.backendFiles(folder).filter((file) => file.includes(".checkpoint."))).toHaveLength(20);
  await project.must("tpu-fleet", "down", "--confirm");
  expect(await world.sandbox.nodes()).toEqual([]);
});

const ups = [["tpu-fleet up --confirm"], ["pulumi up --yes --skip-preview"]];
test.each(ups)("a move outlasts a repair that is killed and an old state, and %s goes by it", async (up) => {
  project.configure({ quota: { a: { acceleratorType: "v3-8", zone, count: 2, capacity: "spot" } } });
  const hold = join(world.scratch, "hold");
  project.write(
    "index.ts",
    `import { existsSync } from "node:fs";
    import { Fleet, fleetConfig } from "${library}";
    new Fleet("fleet", fleetConfig());
    if (existsSync("${hold}")) setInterval(() => {}, 1000); // So that the run does not end.`,
  );
  await project.must("tpu-fleet", "up", "--confirm");
  await project.must("pulumi", "stack", "export", "--file", "old.json");
  const [{ host: lost }] = await project.awaitJobs(1);
  const placed = async () => JSON.parse((await project.must("tpu-fleet", "status", "--json")).stdout).replicas[0].hosts;

  writeFileSync(hold, "");
  await world.sandbox.fault("preempt", lost);
  const watchdog = project.start("tpu-fleet", "watch");
  const moved = await until(() => {
    expect(project.jobs().map(({ host }) => host)).toEqual([lost === "a-1" ? "a-2" : "a-1"]);
    return project.jobs();
  });
  const engine = await until(() => JSON.parse(readFileSync(project.locks()[0], "utf8")).pid);
  await watchdog.stop("SIGKILL");
  process.kill(engine, "SIGKILL");
  rmSync(hold);

  // With the spare out of reach, only the plan says that the replica runs there.
  await world.sandbox.fault("silence", moved[0].host);
  expect(readFileSync(project.stateFile, "utf8")).toContain(`\\"hosts\\":[\\"${lost}\\"]`);
  expect(await placed()).toEqual([moved[0].host]);
  await world.sandbox.fault("clear");
  await project.must("sh", "-c", up);
  expect(project.jobs()).toEqual(moved);

  await project.must("pulumi", "stack", "import", "--file", "old.json");
  await world.sandbox.fault("silence", moved[0].host);
  expect(await placed()).toEqual([moved[0].host]);
  await world.sandbox.fault("clear");
  await project.must("tpu-fleet", "down", "--confirm");
  expect(await world.sandbox.nodes()).toEqual([]);
});

test("a resource of the program's own is in the state as soon as it is made, so a kill does not lose it", async () => {
  project.write(
    "index.ts",
    `import { Command } from "@pulumi/command/local/index.js";
    import { Fleet, fleetConfig } from "${library}";
    new Command("mine", { create: "echo >> made", delete: "rm made" });
    new Fleet("fleet", fleetConfig());`,
  );
  await world.sandbox.fault("stuck-creating", "a-1");
  const up = project.start("tpu-fleet", "up", "--confirm");
  await until(async () => expect(await world.sandbox.nodes()).toHaveLength(2));
  await up.stop("SIGINT");
  expect(readFileSync(join(project.dir, "made"), "utf8")).toBe("\n");

  await world.sandbox.fault("clear");
  await project.must("tpu-fleet", "down", "--confirm");
  await project.destroy();
  expect([existsSync(join(project.dir, "made")), await world.sandbox.nodes()]).toEqual([false, []]);
});
