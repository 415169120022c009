// Replacements that Pulumi carries out, and steps of its own that fail. Each test starts where the last one ended.
import { beforeAll, expect, test } from "vitest";
import { computeApi, computeZone } from "../support/compute.ts";
import { useFront } from "../support/front.ts";
import { idleJob, library, Project, zone } from "../support/project.ts";
import { useSandbox } from "../support/sandbox.ts";

const world = useSandbox();
const front = useFront(world);
const quota = {
  new: { acceleratorType: "tpu7x-8", zone: computeZone, capacity: "spot" },
  old: { acceleratorType: "v3-8", zone },
};
const roles = { a: { pool: "new", command: idleJob }, b: { pool: "old", command: idleJob } };
const groupPath = `zones/${computeZone}/instanceGroupManagers/new-1`;
let project: Project;

const compute = () => computeApi(world.sandbox, "my-project");
const up = () => project.run("tpu-fleet", "up", "--confirm");
const working = async (count: number) => (await project.awaitJobs(count)).map(({ host }) => host);

async function renewed(slice: string, action: () => Promise<unknown>) {
  const before = await project.nodeIds();
  await world.sandbox.fault("preempt", slice);
  await action();
  expect(await project.nodeIds()).toEqual({ ...before, [slice]: expect.not.stringMatching(before[slice]) });
  expect(await working(2)).toEqual(["new-1", "old-1"]);
}

beforeAll(async () => {
  const watchdog = { poll: "500ms", backoff: "1s" };
  project = await Project.create(world, { quota, deployments: { d: { roles } }, watchdog });
  // The time that the provider spends on a delete, and less than a run's own deadline.
  project.patienceMs = 300_000;
  // As the provider asked for the groups of 0.2.0.
  front.onCall = (call) => {
    call.body = call.body.replace('"allowChangingZone":"NO"', "");
  };
  await project.up();
});

test("a group whose echo the provider would refuse is imported, and is replaced while its template is in use", async () => {
  expect((await compute().call("GET", groupPath)).instanceLifecyclePolicy.onRepair).toEqual({});
  await project.must("pulumi", "stack", "rm", "--force", "--yes", "--preserve-config");
  await project.must("pulumi", "stack", "init", "test");
  await project.up();
  await project.must("pulumi", "preview", "--expect-no-changes");
  await renewed("new-1", () => project.up());
});

test("a delete that is refused ends up with its reason, and holds up no other slice", async () => {
  await world.sandbox.fault("terminate", "old-1");
  await world.sandbox.fault("preempt", "new-1");
  front.onCall = ({ line }) => /^DELETE .*nodes\/old-1$/.test(line) && 403;
  const { code, output } = await up();
  expect(output).toMatch(/problem: old-1: .*403: An administrator has forbidden this/);
  expect(output).not.toMatch(/update (failed|cancel)/);
  expect([code, project.locks(), await working(1)]).toEqual([1, [], ["new-1"]]);
});

test("a group that goes just before Pulumi deletes it is made again by the same up", async () => {
  await world.sandbox.fault("preempt", "new-1");
  front.onCall = async ({ line, isProviders }) => {
    if (isProviders && line.startsWith("DELETE") && line.endsWith(groupPath))
      await compute()
        .change("DELETE", groupPath)
        .catch(() => {});
  };
  const { code, output } = await up();
  expect([code, output]).toEqual([0, expect.not.stringContaining("404")]);
  expect(await working(2)).toEqual(["new-1", "old-1"]);
});

test.each(["protect: true", "protect: true, retainOnDelete: true"])(
  "a dead group with %s is replaced",
  async (guards) => {
    project.write(
      "index.ts",
      `import { Fleet, fleetConfig } from "${library}";
    const guard = ({ type, props, opts }) => (type.endsWith("Manager") ? { props, opts: { ${guards}, ...opts } } : undefined);
    new Fleet("fleet", fleetConfig(), { transformations: [guard] });`,
    );
    await project.up();
    await renewed("new-1", () => project.up());
  },
);

test("inputs that the provider refuses fail up, although every slice works", async () => {
  project.write(
    "index.ts",
    `import { Fleet, fleetConfig } from "${library}";
    const spoil = ({ type, props, opts }) =>
      type.endsWith("Manager") ? { props: { ...props, namedPorts: "all" }, opts } : undefined;
    new Fleet("fleet", fleetConfig(), { transformations: [spoil] });`,
  );
  const before = project.jobs();
  const { code, output } = await up();
  expect(output).toMatch(/problem: new-1: .*has a problem.*namedPorts/);
  expect([code, project.jobs()]).toEqual([1, before]);
});
