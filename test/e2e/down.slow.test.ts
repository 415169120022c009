// A fleet that is being taken down, by a command that may be killed.
import { existsSync, readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { afterEach, beforeAll, describe, expect, test } from "vitest";
import { ownerLabel } from "../../fleet/cloud.ts";
import { tpuApi } from "../sandbox/support.ts";
import { computeApi, computeZone, nothing } from "../support/compute.ts";
import { idleJob, Project, until, zone } from "../support/project.ts";
import { fixtures, releasedProject } from "../support/release.ts";
import { useSandbox } from "../support/sandbox.ts";

const world = useSandbox();
const [vm, far] = [{ acceleratorType: "v3-8", zone, capacity: "spot" }, "us-central1-a"];
const path = (name: string) => join(world.scratch, name);
const states = async () => (await world.sandbox.nodes()).map(({ name, state }) => `${name} ${state}`).sort();
let project: Project;

/** Its job takes until `mayEnd` exists to save. */
async function launch(quota: object) {
  for (const name of ["starts", "saving", "mayEnd"]) rmSync(path(name), { force: true });
  const save = `touch ${path("saving")}; until [ -e ${path("mayEnd")} ]; do sleep 0.1; done; echo saved >out; exit 0`;
  const command = `trap '${save}' TERM; echo start >>${path("starts")}; sleep 86400 & wait`;
  const r = { pool: "a", command, outputs: ["out"], stopGrace: "5m" };
  project.configure({ quota, deployments: { d: { roles: { r } } } });
  await project.up();
  await project.awaitJobs(1);
}

async function expectNothingLeft() {
  expect([await states(), await world.sandbox.queuedResources(), project.plans()]).toEqual([[], [], []]);
  expect(readFileSync(project.stateFile, "utf8")).not.toContain("tpu-fleet:index");
}

async function expectOneRunSaved() {
  rmSync(join(project.dir, "results"), { recursive: true, force: true });
  await project.must("tpu-fleet", "fetch", "d/r", "results");
  const files = [path("starts"), join(project.dir, "results/d.r.0/out")];
  expect(files.map((file) => readFileSync(file, "utf8"))).toEqual(["start\n", "saved\n"]);
}

beforeAll(async () => {
  project = await Project.create(world, { watchdog: { poll: "500ms", backoff: "0s" } });
});
afterEach(async ({ task }) => {
  await Promise.all([...world.running].map((stop) => stop()));
  await world.sandbox.fault("clear");
  writeFileSync(path("mayEnd"), "");
  if (task.result?.state === "fail") await project.run("tpu-fleet", "down", "--confirm");
});

test("when down's terminal closes, status says what bills, up is refused, and a watchdog releases the rest", async () => {
  await world.sandbox.fault("stockout", far);
  const group = { acceleratorType: "v6e-4", api: "compute", zone: computeZone };
  await launch({ a: { ...vm, count: 2 }, group, q: { ...vm, zone: far, queued: true } });
  const down = project.start("tpu-fleet", "down", "--confirm");
  await until(() => expect(existsSync(path("saving")), down.ran.output).toBe(true));
  await down.stop("SIGHUP");

  const { stdout } = await project.must("tpu-fleet", "status");
  expect(stdout.replace(/\s+/g, " ")).toMatch(/being taken down.*a-1\.\.2, group-1, q-1.*tpu-fleet down --confirm/);
  const ids = await project.nodeIds();
  const refused = await project.tryUp();
  expect([refused.code, refused.output]).toEqual([expect.toSatisfy(Boolean), expect.stringContaining("taken down")]);
  expect(await project.nodeIds()).toEqual(ids);

  const watchdog = project.start("tpu-fleet", "watch");
  await until(async () => expect(await states(), watchdog.ran.output).toEqual(["a-1 READY"]));
  writeFileSync(path("mayEnd"), "");
  await until(async () => expect([await states(), await world.sandbox.queuedResources()]).toEqual([[], []]));
  expect((await project.status()).troubles).toMatchObject([{ kind: "going" }]);

  await project.must("tpu-fleet", "down", "--confirm");
  await watchdog.stop();
  expect(await computeApi(world.sandbox, "my-project").everything()).toEqual(nothing);
  await expectNothingLeft();
  await expectOneRunSaved();
  expect(project.events().filter(({ kind, incident }) => incident || kind === "repair")).toEqual([]);
});

test("beside a watchdog, down lets the job save, and neither restarts it nor fails", async () => {
  await launch({ a: { ...vm, count: 3 } });
  const watchdog = project.start("tpu-fleet", "watch");
  await until(() => expect(watchdog.ran.stdout).toContain("watching"));
  const down = project.start("tpu-fleet", "down", "--confirm");
  await until(async () => expect(await states(), watchdog.ran.output).toEqual(["a-1 READY"]));
  writeFileSync(path("mayEnd"), "");
  expect(await down.ended).toMatchObject({ code: 0, output: expect.not.stringMatching(/warning|still trying/) });
  await watchdog.stop();
  await expectNothingLeft();
  await expectOneRunSaved();
  expect(project.events().filter(({ kind, incident }) => incident || kind === "repair")).toEqual([]);
});

test.each([
  ["tpu-fleet", "down", "--confirm"],
  ["pulumi", "destroy", "--yes", "--skip-preview"],
])("%s %s is killed while a TPU is going: status says so, and it can be run again", async (program, ...args) => {
  await launch({ a: { ...vm, count: 2 } });
  writeFileSync(path("mayEnd"), "");
  await world.sandbox.fault("stuck-deleting", "a-1");
  const killed = project.start(program, ...args);
  await until(async () => expect(await states(), killed.ran.output).toEqual(["a-1 DELETING"]));
  killed.child.kill("SIGKILL");

  const { troubles } = await project.status();
  expect(troubles).toContainEqual(
    expect.objectContaining({ kind: "going", reason: expect.stringMatching(/with a-1 left/) }),
  );
  await world.sandbox.fault("clear");
  await project.must("tpu-fleet", "watch", "--once");
  expect([await states(), readFileSync(path("starts"), "utf8")]).toEqual([[], "start\n"]);
  await project.must(program, ...args);
  await expectNothingLeft();
});

test.each([
  ["tpu-fleet", "down", "--confirm"],
  ["pulumi", "destroy", "--yes", "--skip-preview"],
])("%s %s finds what a killed up has made in zones that the state has not heard of", async (program, ...args) => {
  project.configure({ quota: { a: vm }, deployments: { d: { roles: { r: { pool: "a", command: idleJob } } } } });
  await project.up();
  const group = { acceleratorType: "v6e-4", api: "compute", zone: computeZone };
  project.configure({ quota: { a: vm, b: { ...vm, zone: far }, group } });
  await world.sandbox.fault("stuck-creating", "b-1");
  const up = project.start("tpu-fleet", "up", "--confirm");
  await until(async () => expect(await states(), up.ran.output).toHaveLength(3));
  await up.stop("SIGINT");
  await world.sandbox.fault("clear");
  expect(readFileSync(project.stateFile, "utf8")).not.toContain(far);

  await project.must(program, ...args);
  await expectNothingLeft();
  expect(await computeApi(world.sandbox, "my-project").everything()).toEqual(nothing);
});

test("replacing the Commands that a destroy deletes takes nothing down, and removing the Fleet does", async () => {
  await launch({ a: vm });
  const before = [await project.nodeIds(), project.jobs()];
  await project.up("--replace=**::release", "--replace=**::handover", "--replace=**::sweep");
  await project.must("pulumi", "destroy", "--yes", "--skip-preview", "--target=**::release");
  expect([await project.nodeIds(), project.jobs(), (await project.status()).troubles]).toEqual([...before, []]);

  project.write("index.ts", "");
  await project.up();
  await expectNothingLeft();
});

describe.each(readdirSync(fixtures))("a stack that %s made", (release) => {
  const old = useSandbox();
  const file = (name: string) => join(fixtures, release, name);

  test("is taken down by down, and by a plain destroy", async () => {
    const released = await releasedProject(old, {});
    released.write("Pulumi.test.yaml", readFileSync(file("Pulumi.test.yaml"), "utf8"));
    const [{ labels }] = JSON.parse(readFileSync(file("cloud.json"), "utf8")).nodes;
    for (const command of ["pulumi destroy --yes --skip-preview", "node bin/tpu-fleet.js down --confirm"]) {
      await released.must("pulumi", "stack", "import", "--file", file("state.json"));
      await tpuApi(old.sandbox, "my-project").create("a-1", { labels: { [ownerLabel]: labels[ownerLabel] } });
      expect(await old.sandbox.nodes()).toHaveLength(1);
      const { stderr } = await released.must("sh", "-c", command);
      expect(stderr).not.toContain("could not be upgraded");
      expect(await old.sandbox.nodes()).toEqual([]);
      expect(readFileSync(released.stateFile, "utf8")).not.toContain("tpu-fleet:index");
    }
  });
});
