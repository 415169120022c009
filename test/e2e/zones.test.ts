// Every command, with a zone that cannot be read. Each test goes on from the last.
import { readFileSync } from "node:fs";
import { beforeAll, expect, test } from "vitest";
import { idleJob, Project, zone } from "../support/project.ts";
import { useSandbox } from "../support/sandbox.ts";

const world = useSandbox();
const far = "us-central1-a";
const pool = { acceleratorType: "v3-8", capacity: "spot" };
const roles = { x: { command: idleJob, pool: ["a"] }, y: { command: idleJob, pool: ["b", "a"] } };
const configWith = (count: number) => ({
  quota: { a: { ...pool, zone: [zone, far], count }, b: { ...pool, zone: [far, zone], count: 1 } },
  deployments: { d: { roles } },
});
const incomplete = new RegExp(`${far} cannot be read.*incomplete`);
let project: Project;

const fleet = (...args: string[]) => project.run("tpu-fleet", ...args);
const farPart = async () => ({
  nodes: (await world.sandbox.nodes()).filter(({ name }) => name === "b-1").map(({ id }) => id),
  state: JSON.parse(readFileSync(project.stateFile, "utf8"))
    .checkpoint.latest.resources.filter(({ urn }) => /::b-1[^:]*$/.test(urn))
    .map(({ urn, id, outputs }) => [urn, id, outputs?.stdout])
    .sort(),
  jobs: project.jobs().filter(({ host }) => host === "b-1"),
});
let before: Awaited<ReturnType<typeof farPart>>;

beforeAll(async () => {
  project = await Project.create(world, configWith(3));
  await project.up();
  await project.awaitJobs(2);
  before = await farPart();
  await world.sandbox.fault("unreachable", far);
});

test("a plain up, and then the watchdog, do their work in the other zone and touch nothing in this one", async () => {
  expect([before.state.length, before.jobs.length]).toEqual([5, 1]);
  project.configure(configWith(2));
  expect((await project.must("pulumi", "up", "--yes")).output).toMatch(incomplete);
  const ids = await project.nodeIds();
  expect(Object.keys(ids).sort()).toEqual(["a-1", "a-2", "b-1"]);

  await world.sandbox.fault("preempt", "a-1");
  expect(await fleet("watch", "--once")).toMatchObject({ code: 1, output: expect.stringMatching(incomplete) });
  expect((await project.nodeIds())["a-1"]).not.toBe(ids["a-1"]);
  expect(
    project
      .jobs()
      .map(({ host }) => host)
      .sort(),
  ).toEqual(["a-2", "b-1"]);
  expect(await farPart()).toEqual(before);
});

test("the other commands reach what they can, and name the zone", async () => {
  const status = JSON.parse((await project.must("tpu-fleet", "status", "--json")).stdout);
  expect(status.troubles).toMatchObject([{ kind: "unreadable", reason: expect.stringMatching(incomplete) }]);
  expect(status.replicas.map(({ state }) => state)).toEqual(["running", "unknown"]);
  const ran = await fleet("run", "--", "echo", "reached");
  expect(ran).toMatchObject({ stdout: expect.stringContaining("reached"), stderr: expect.stringMatching(incomplete) });
  for (const command of [
    ["replace", "b-1", "--confirm"],
    ["restart", "d/y"],
  ])
    expect(await fleet(...command)).toMatchObject({
      code: 1,
      output: expect.stringContaining(`${far} cannot be read`),
    });
  expect(await farPart()).toEqual(before);
});

test("up gets past a refresh that fails, and creates a slice that has vanished from the other zone", async () => {
  await world.sandbox.fault("vanish", "a-1");
  const state = readFileSync(project.stateFile, "utf8");
  await world.sandbox.configure({ failedReads: 1 });
  expect(await fleet("up")).toMatchObject({ code: 0, stdout: expect.stringMatching(/without one.*create +a-1/s) });
  expect(readFileSync(project.stateFile, "utf8")).toBe(state);
  await world.sandbox.configure({ failedReads: 1 });
  expect(await fleet("up", "--confirm")).toMatchObject({ code: 1, stderr: expect.stringMatching(incomplete) });
  expect(Object.keys(await project.nodeIds()).sort()).toEqual(["a-1", "a-2", "b-1"]);
  expect(await farPart()).toEqual(before);
});

test("down empties the other zone, and says what may be left", async () => {
  expect(await fleet("down", "--confirm")).toMatchObject({
    code: 1,
    stderr: expect.stringContaining(`whatever is in ${far}`),
  });
  expect(Object.keys(await project.nodeIds())).toEqual(["b-1"]);
});
