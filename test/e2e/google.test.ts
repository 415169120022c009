// Pulumi's own options, and Google and the real plugins at their most awkward. Each test goes on from the last.
import { readFileSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import { beforeAll, expect, test } from "vitest";
import { ownerLabel } from "../../fleet/cloud.ts";
import { tpuApi } from "../sandbox/support.ts";
import { idleJob, library, Project, zone } from "../support/project.ts";
import { useSandbox } from "../support/sandbox.ts";

const world = useSandbox();
const pool = { acceleratorType: "v3-8", zone, capacity: "spot", count: 3 };
const deployments = { d: { roles: { r: { command: idleJob } } } };
let project: Project;

const resources = () => JSON.parse(readFileSync(project.stateFile, "utf8")).checkpoint.latest.resources ?? [];
const urnOf = (slice: string) => resources().find(({ urn }) => urn.endsWith(`V2Vm::${slice}`)).urn;
const labelsOf = async (name: string) => (await world.sandbox.nodes()).find((node) => node.name === name)?.labels;
const fleet = (...args: string[]) => project.run("tpu-fleet", ...args);
const setPool = (changes: object) => project.configure({ quota: { a: { ...pool, ...changes } } });

beforeAll(async () => {
  project = await Project.create(world, { quota: { a: pool }, deployments });
});

test("an adopted node gets its labels at once, and a create whose last read fails is taken on", async () => {
  await tpuApi(world.sandbox, "my-project").create("a-1", { schedulingConfig: { spot: true }, labels: { own: "x" } });
  setPool({ count: 1, adopt: true, labels: { team: "chess" } });
  await project.must("pulumi", "config", "set", "--path", "gcp:defaultLabels.lab", "north");
  await project.up();
  expect(await labelsOf("a-1")).toMatchObject({ own: "x", team: "chess" });

  setPool({ count: 1 });
  await project.up();
  expect(Object.keys(await labelsOf("a-1"))).toEqual(expect.not.arrayContaining(["team"]));

  setPool({});
  await world.sandbox.configure({ failedReads: 1 });
  const { output } = await project.tryUp("--refresh=false", "--continue-on-error");
  expect(output).toContain("sdk.helper_schema");
  expect(resources().filter(({ initErrors }) => initErrors)).toHaveLength(1);
  const ids = await project.nodeIds();
  await project.must("tpu-fleet", "up", "--confirm");
  expect([await project.nodeIds(), resources().filter(({ initErrors }) => initErrors)]).toEqual([ids, []]);
});

test("up fails when the refresh does, and gets past a stored token that no longer works", async () => {
  await world.sandbox.configure({ failedReads: 1 });
  const failed = await fleet("up", "--confirm");
  expect(failed).toMatchObject({ code: 1, stderr: expect.stringMatching(/could not refresh the state: Error when/) });
  expect(failed.output).not.toMatch(/helper_schema|1 error occurred/);

  await project.must("pulumi", "config", "set", "--secret", "gcp:accessToken", "expired");
  await project.up();
  await project.must("pulumi", "config", "rm", "gcp:accessToken");
  expect(await fleet("up")).toMatchObject({
    code: 1,
    stderr: expect.stringContaining("gcp:accessToken of the last up"),
  });
  await project.must("tpu-fleet", "up", "--confirm");
});

test("a protected node outlasts a lower count, the watchdog, replace and down", async () => {
  const ids = await project.nodeIds();
  // What `pulumi state protect` does, which the oldest engine lacks.
  const state = JSON.parse((await project.must("pulumi", "stack", "export")).stdout);
  state.deployment.resources.find(({ urn }) => urn === urnOf("a-3")).protect = true;
  project.write("protected.json", JSON.stringify(state));
  await project.must("pulumi", "stack", "import", "--file", "protected.json");
  await project.up();
  setPool({ count: 2 });
  expect((await project.tryUp()).output).toContain("would delete a-3, which Pulumi's protect forbids");
  await project.must("tpu-fleet", "watch", "--once");
  for (const command of [["replace", "a-3"], ["down"]])
    expect(await fleet(...command, "--confirm")).toMatchObject({ code: 1, stderr: expect.stringContaining("protect") });
  expect(await project.nodeIds()).toEqual(ids);
});

test("once dead it is replaced, by a watchdog with no disk, an old stack file and the last up's gcp settings", async () => {
  const ids = await project.nodeIds();
  await project.must("pulumi", "config", "rm", "gcp:defaultLabels");
  await world.sandbox.fault("preempt", "a-3");
  const home = world.env.TPU_FLEET_HOME;
  // Nothing can be made under a device.
  world.env.TPU_FLEET_HOME = join(world.scratch, "full");
  symlinkSync("/dev/full", world.env.TPU_FLEET_HOME);
  await project.must("tpu-fleet", "watch", "--once");
  world.env.TPU_FLEET_HOME = home;
  expect((await project.nodeIds())["a-3"]).not.toBe(ids["a-3"]);
  expect(await labelsOf("a-3")).toMatchObject({ lab: "north" });
});

test("retainOnDelete holds in a release and a destroy, which also spares a stranger and finds an unlisted node", async () => {
  project.write(
    "index.ts",
    `import { Fleet, fleetConfig } from "${library}";
    const retain = ({ type, name, props, opts }) =>
      type.endsWith("V2Vm") && name >= "a-3" ? { props, opts: { ...opts, retainOnDelete: true } } : undefined;
    new Fleet("fleet", fleetConfig(), { transformations: [retain] });`,
  );
  setPool({ count: 4 });
  await project.up();
  setPool({ count: 3 });
  await project.must("tpu-fleet", "up", "--confirm");
  expect(await labelsOf("a-4")).not.toHaveProperty(ownerLabel);

  await world.sandbox.fault("vanish", "a-2");
  await tpuApi(world.sandbox, "my-project").create("a-2", { labels: { [ownerLabel]: "theirs" } });
  await world.sandbox.fault("unlisted", "a-1");
  const { "a-1": _, ...kept } = await project.nodeIds();
  world.env.PULUMI_SKIP_CHECKPOINTS = "true";
  await project.destroy();
  expect([await project.nodeIds(), resources()]).toEqual([kept, []]);
});
