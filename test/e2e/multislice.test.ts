import { readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { tpuApi } from "../sandbox/support.ts";
import { idleJob, Project, until, zone } from "../support/project.ts";
import { useSandbox } from "../support/sandbox.ts";

const world = useSandbox({ reuseAddresses: false });

/** Checks what each rank was told against the true addresses, and returns the gang's pods in order. */
async function awaitGang(project: Project, attempt: number) {
  const ranks = await until(() => {
    const envs = project.jobs().map(({ env }) => env);
    expect(envs.map((env) => env.FLEET_ATTEMPT)).toEqual(Array(4).fill(String(attempt)));
    return envs.sort((a, b) => a.FLEET_RANK - b.FLEET_RANK);
  });
  const nodes = await world.sandbox.nodes();
  const pods = [0, 2].map((rank) => nodes.find(({ hosts }) => hosts[0]?.name === ranks[rank].FLEET_HOST));
  expect(nodes.flatMap(({ hosts }) => hosts.flatMap(({ externalIp }) => externalIp ?? []))).toEqual([]);
  const addresses = pods.map(({ hosts }) => hosts.map(({ internalIp }) => internalIp));
  const [{ MEGASCALE_PORT, FLEET_PORT }] = ranks;
  expect(ranks).toMatchObject(
    [0, 1, 2, 3].map((rank) => ({
      FLEET_HOST: pods[rank >> 1].hosts[rank % 2].name,
      FLEET_RANK: String(rank),
      FLEET_WORLD_SIZE: "4",
      FLEET_PEERS: addresses.flat().join(","),
      JAX_COORDINATOR_ADDRESS: `${addresses[0][0]}:${FLEET_PORT}`,
      MEGASCALE_COORDINATOR_ADDRESS: `${addresses[0][0]}:${MEGASCALE_PORT}`,
      MEGASCALE_PORT,
      MEGASCALE_NUM_SLICES: "2",
      MEGASCALE_SLICE_ID: String(rank >> 1),
      TPU_WORKER_ID: String(rank % 2),
      TPU_WORKER_HOSTNAMES: addresses[rank >> 1].join(","),
    })),
  );
  return pods.map(({ name }) => name);
}

test("a gang of two reserved pods behind IAP loses its first, resumes on the spare, and then waits for another", async () => {
  // Nothing listens there on a host's address, so the relay is the only way in.
  world.env.TPU_FLEET_SSH_PORT = String(world.sandbox.daemon.apiPort);
  const starts = join(world.scratch, "starts");
  // Each rank holds a lock for as long as it lives.
  const command = `
    exec 9>>${starts}.$FLEET_RANK
    flock -n 9 || echo twice >>${starts}
    echo $FLEET_ATTEMPT.$FLEET_RANK >>${starts}
    ${idleJob}`;
  const project = await Project.create(world, {
    ssh: { iap: true },
    quota: { pod: { count: 3, acceleratorType: "v4-16", zone, reservation: "big", externalIps: false } },
    deployments: { d: { roles: { r: { slices: 2, framework: "jax", command } } } },
    watchdog: { poll: "1s", backoff: "1s" },
  });
  await project.must("tpu-fleet", "up", "--confirm");
  const watchdog = project.start("tpu-fleet", "watch");
  expect(await awaitGang(project, 1)).toEqual(["pod-1", "pod-2"]);
  const before = await project.nodeIds();
  const { queuedResources } = await tpuApi(world.sandbox, "my-project", zone).get("queuedResources");
  expect(queuedResources).toMatchObject(Array(3).fill({ reservationName: expect.stringMatching(/\/big$/) }));

  await world.sandbox.fault("stockout", zone);
  await world.sandbox.fault("terminate", "pod-1");
  expect((await awaitGang(project, 2)).sort()).toEqual(["pod-2", "pod-3"]);

  await world.sandbox.fault("terminate", "pod-3");
  await project.awaitJobs(0);
  await until(async () => {
    const { stdout } = await project.run("tpu-fleet", "status");
    expect(stdout).toMatch(/d\/r\/0 has 1 of its 2 slices, and waits for pod-[13]/);
  });
  await watchdog.stop();
  expect((await project.nodeIds())["pod-2"]).toBe(before["pod-2"]);
  expect(readFileSync(starts, "utf8").trim().split("\n").sort().join(" ")).toBe("1.0 1.1 1.2 1.3 2.0 2.1 2.2 2.3");
});
