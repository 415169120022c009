import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { beforeAll, beforeEach, expect, test } from "vitest";
import { Replica } from "../support/jobs.ts";
import { idleJob, Project, type Ran, until, zone } from "../support/project.ts";
import { useSandbox } from "../support/sandbox.ts";

const world = useSandbox({ maintenanceMs: 0 });
let project: Project;
let watchdog: Ran;
const shared = (file: string) => join(world.scratch, file);
const jobsOf = (role: string) => project.jobs().filter(({ env }) => env.FLEET_ROLE === role);
const pidsOf = (...roles: string[]) => roles.flatMap(jobsOf).map(({ pid }) => pid);

beforeAll(async () => {
  const env = { SHARED: world.scratch };
  project = await Project.create(world, {
    quota: { pod: { acceleratorType: "v4-16", zone, env }, side: { acceleratorType: "v4-8", zone, env } },
    watchdog: { poll: "500ms", backoff: "0s" },
    deployments: {
      lab: {
        roles: {
          store: { pool: "side", command: `sleep 1; touch $SHARED/open; ${idleJob}`, ready: "test -e $SHARED/open" },
          feed: { alongside: "train", per: "host", command: idleJob },
          train: {
            pool: "pod",
            processes: 2,
            needs: ["store", "feed"],
            // Killing a rank's sleep makes it exit with the code in that file.
            command: `ls $SHARED/open; (${idleJob}) || exit $(<$SHARED/code)`,
          },
        },
      },
    },
  });
  await project.up();
  await project.awaitJobs(7);
  watchdog = project.start("tpu-fleet", "watch").ran;
});
beforeEach(({ onTestFailed }) => onTestFailed(() => console.error(watchdog.output)));

test("each process has its own rank, chips, port and log, and starts once what it needs is ready", async () => {
  const ranks = jobsOf("train").sort((a, b) => a.env.FLEET_RANK - b.env.FLEET_RANK);
  expect(ranks.map(({ host, env }) => [host, env.FLEET_RANK, env.FLEET_LOCAL_RANK, env.TPU_VISIBLE_CHIPS])).toEqual([
    ["pod-1-w0", "0", "0", "0,1"],
    ["pod-1-w0", "1", "1", "2,3"],
    ["pod-1-w1", "2", "0", "0,1"],
    ["pod-1-w1", "3", "1", "2,3"],
  ]);
  const ports = project.jobs().flatMap(({ env }) => [env.FLEET_PORT, env.TPU_PROCESS_PORT ?? []].flat());
  expect(new Set(ports).size).toBe(7 + 4);
  await new Replica(project, "lab/train/0").awaitLine(/^\/\S+\/open$/, 4);

  const endpointsOf = (role: string) => jobsOf(role).map(({ env }) => `${env.FLEET_PEERS}:${env.FLEET_PORT}`);
  expect(jobsOf("feed").map(({ host }) => host)).toEqual(["pod-1-w0", "pod-1-w1"]);
  expect(ranks[0].env).toMatchObject({
    FLEET_ROLE_STORE_HOSTS: jobsOf("store")[0].env.FLEET_PEERS,
    FLEET_ROLE_STORE_ENDPOINTS: endpointsOf("store").join(),
    FLEET_ROLE_FEED_ENDPOINTS: endpointsOf("feed").join(),
  });
});

test("a needed role and a helper restart on the same address and port, and spare the others", async () => {
  const victims = [jobsOf("store")[0], jobsOf("feed")[0]];
  const spared = [...pidsOf("train"), jobsOf("feed")[1].pid];
  for (const { pid } of victims) process.kill(pid, "SIGKILL");

  const seat = ({ host, env }: (typeof victims)[0]) => [host, env.FLEET_PEERS, env.FLEET_PORT];
  await until(() => {
    const restarted = [jobsOf("store")[0], jobsOf("feed")[0]];
    expect(restarted.map(({ env }) => env.FLEET_ATTEMPT)).toEqual(["2", "2"]);
    expect(restarted.map(seat)).toEqual(victims.map(seat));
  });
  expect([...pidsOf("train"), jobsOf("feed")[1].pid]).toEqual(spared);
});

test("one process that fails restarts its gang, with its exit code, and spares the helpers", async () => {
  const spared = pidsOf("store", "feed");
  writeFileSync(shared("code"), "7");
  process.kill(pidsOf("train")[3], "SIGKILL");

  await until(() => expect(jobsOf("train").map(({ env }) => env.FLEET_ATTEMPT)).toEqual(["2", "2", "2", "2"]));
  expect((await new Replica(project, "lab/train/0").logs())[2]).toContain("ended with exit code 7");
  expect(pidsOf("store", "feed")).toEqual(spared);
});

test("a needed role that comes back on a new address restarts its dependants with that", async () => {
  const [before] = jobsOf("store");
  const helpers = pidsOf("feed");
  await world.sandbox.fault("maintenance", "side-1");

  await until(() => {
    const address = jobsOf("store")[0].env.FLEET_PEERS;
    expect(address).not.toBe(before.env.FLEET_PEERS);
    expect(jobsOf("train").map(({ env }) => env.FLEET_ROLE_STORE_HOSTS)).toEqual(Array(4).fill(address));
  });
  expect(pidsOf("feed")).toEqual(helpers);
});

test("helpers stop when the trainer has finished, and a role with hosts of its own runs on", async () => {
  const store = pidsOf("store");
  writeFileSync(shared("code"), "0");
  for (const pid of pidsOf("train")) process.kill(pid, "SIGKILL");
  expect((await project.awaitJobs(1)).map(({ pid }) => pid)).toEqual(store);
});
