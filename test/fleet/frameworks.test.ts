import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { findAccelerator } from "../../fleet/accelerators.ts";
import { topologyOf } from "../../fleet/frameworks/chips.ts";
import type { Env, JobSpec } from "../../fleet/job.ts";
import { launches } from "./launches.ts";

const onOne = (acceleratorType: string, role: object) =>
  launches({ pod: { acceleratorType } }, { r: role }).envsOf("r");
const setFor = (env: Env) => Object.fromEntries(Object.entries(env).filter(([name]) => !name.startsWith("FLEET_")));
const column = (envs: Env[], name: string) => envs.map((env) => env[name]);
const sizeOf = (bounds: string) => bounds.split(",").reduce((product, side) => product * Number(side), 1);
const fourHosts = "10.0.1.9,10.0.1.8,10.0.1.7,10.0.1.6";

/** What the program that starts Ray on a host is handed. */
const rayNodeOf = ({ command = "" }: JobSpec) => JSON.parse(JSON.parse(/^main\((.*)\)$/m.exec(command)?.[1] ?? ""));

describe("one process a host on a whole slice", () => {
  test("with no framework, only FLEET_ variables are set", () => {
    const envs = onOne("v4-32", {});
    expect(envs.map(setFor)).toEqual([{}, {}, {}, {}]);
    expect(envs[2]).toMatchObject({ FLEET_RANK: "2", FLEET_WORLD_SIZE: "4", FLEET_PEERS: fourHosts });
  });

  test("JAX gets a coordinator on worker 0 and the API's list of workers, and libtpu is left alone", () => {
    const envs = onOne("v4-32", { framework: "jax" });
    expect(envs.map(setFor)).toEqual(
      ["0", "1", "2", "3"].map((worker) => ({
        JAX_COORDINATOR_ADDRESS: `10.0.1.9:${envs[0].FLEET_PORT}`,
        TPU_WORKER_ID: worker,
        TPU_WORKER_HOSTNAMES: fourHosts,
      })),
    );
  });

  test("PyTorch/XLA gets its device and workers, and derives task ids, process addresses and the master itself", () => {
    expect(setFor(onOne("v5e-16", { framework: "pytorch" })[3])).toEqual({
      PJRT_DEVICE: "TPU",
      TPU_ACCELERATOR_TYPE: "v5litepod-16",
      TPU_WORKER_ID: "3",
      TPU_WORKER_HOSTNAMES: fourHosts,
    });
  });

  test("TensorFlow and DTensor get every process's address, and their own place among them", () => {
    const [first, second] = onOne("v4-16", { framework: "tensorflow" });
    const worker = [`10.0.1.9:${first.FLEET_PORT}`, `10.0.1.8:${second.FLEET_PORT}`];
    expect(Object.keys(setFor(second))).toEqual(["TF_CONFIG"]);
    expect(JSON.parse(second.TF_CONFIG)).toEqual({ cluster: { worker }, task: { type: "worker", index: 1 } });
    expect(setFor(onOne("v4-16", { framework: "dtensor" })[1])).toEqual({
      DTENSOR_JOBS: worker.join(),
      DTENSOR_CLIENT_ID: "1",
      DTENSOR_JOB_NAME: "worker",
    });
  });

  test("the pool's and the role's env win", () => {
    const quota = { pod: { acceleratorType: "v4-8", env: { TPU_WORKER_ID: "7" } } };
    const [env] = launches(quota, { r: { framework: "pytorch", env: { PJRT_DEVICE: "CPU" } } }).envsOf("r");
    expect(env).toMatchObject({ TPU_WORKER_ID: "7", PJRT_DEVICE: "CPU" });
  });
});

describe("one host of a pod", () => {
  const alone = {
    TPU_SKIP_MDS_QUERY: "1",
    TPU_ACCELERATOR_TYPE: "v3-8",
    TPU_WORKER_ID: "0",
    TPU_WORKER_HOSTNAMES: "10.0.1.7",
    TPU_TOPOLOGY_WRAP: "false,false,false",
    TPU_HOST_BOUNDS: "1,1,1",
    TPU_CHIPS_PER_HOST_BOUNDS: "2,2,1",
  };
  const third = (framework?: string) => onOne("v3-32", { per: "host", count: 4, framework })[2];

  test("passes for a one-host slice, whatever it runs", () => {
    expect(setFor(third())).toEqual({
      ...alone,
      CLOUD_TPU_TASK_ID: "0",
      TPU_VISIBLE_CHIPS: "0,1,2,3",
      TPU_PROCESS_BOUNDS: "1,1,1",
      TPU_CHIPS_PER_PROCESS_BOUNDS: "2,2,1",
    });
    const jax = third("jax");
    expect(jax).toMatchObject({ ...alone, JAX_COORDINATOR_ADDRESS: `10.0.1.7:${jax.FLEET_PORT}` });
  });

  test("PyTorch/XLA gets all that it reads in place of metadata, and divides the host itself", () => {
    expect(setFor(third("pytorch"))).toEqual({ ...alone, PJRT_DEVICE: "TPU" });
  });

  test("Ray takes it for a slice with a name of its own", () => {
    expect(third("ray")).toMatchObject({ ...alone, TPU_NAME: "pod-1-w2", TPU_TOPOLOGY: "2x2" });
    expect(third("ray")).not.toHaveProperty("TPU_VISIBLE_CHIPS");
  });

  test("a slice that has only one host needs none of this", () => {
    expect(setFor(onOne("v6e-8", { per: "host" })[0])).toEqual({});
  });
});

describe("several processes a host", () => {
  test("each has a rank, a local rank, half of the chips and a port for libtpu", () => {
    const envs = onOne("v4-16", { framework: "dtensor", processes: 2 });
    const addresses = (port: string) => envs.map((env, rank) => `10.0.1.${rank < 2 ? 9 : 8}:${env[port]}`).join();
    for (const name of ["FLEET_RANK", "DTENSOR_CLIENT_ID", "CLOUD_TPU_TASK_ID"])
      expect(column(envs, name)).toEqual(["0", "1", "2", "3"]);
    expect(column(envs, "FLEET_LOCAL_RANK")).toEqual(["0", "1", "0", "1"]);
    expect(column(envs, "TPU_VISIBLE_CHIPS")).toEqual(["0,1", "2,3", "0,1", "2,3"]);
    expect(envs[3]).toMatchObject({
      FLEET_WORLD_SIZE: "4",
      FLEET_PEERS: "10.0.1.9,10.0.1.8",
      DTENSOR_JOBS: addresses("FLEET_PORT"),
      TPU_PROCESS_ADDRESSES: addresses("TPU_PROCESS_PORT"),
      TPU_CHIPS_PER_PROCESS_BOUNDS: "1,2,1",
      TPU_PROCESS_BOUNDS: "2,1,2",
    });
  });

  test.each(["jax", "pytorch"])("%s is kept from the metadata server, which would count hosts", (framework) => {
    expect(onOne("v4-16", { framework, processes: 2 })[3]).toMatchObject({
      TPU_SKIP_MDS_QUERY: "1",
      TPU_ACCELERATOR_TYPE: "v4-16",
      TPU_WORKER_ID: "3",
      TPU_WORKER_HOSTNAMES: "10.0.1.9,10.0.1.9,10.0.1.8,10.0.1.8",
      TPU_HOST_BOUNDS: "1,1,2",
      TPU_CHIPS_PER_HOST_BOUNDS: "2,2,1",
      ...(framework === "pytorch" && { PJRT_LOCAL_PROCESS_RANK: "1", PJRT_LOCAL_PROCESS_COUNT: "2" }),
    });
  });

  const shapes = ["v2-8", "v3-128", "v4-64", "v5p-16", "v5e-8", "v6e-4", "v6e-32"];
  test.each(shapes)("on a %s, every chip has exactly one process, and the bounds add up", (type) => {
    const { chips = 0, hosts = 1 } = findAccelerator(type) ?? {};
    for (const per of ["slice", "host"]) {
      for (const processes of [2, 4, 8].filter((count) => count <= chips / hosts)) {
        const envs = onOne(type, { processes, per });
        const held = envs.flatMap((env) => env.TPU_VISIBLE_CHIPS.split(",").map((chip) => `${env.FLEET_HOST}/${chip}`));
        expect(held).toEqual([...new Set(held)]);
        expect(held).toHaveLength(per === "host" ? chips / hosts : chips);
        expect(envs[0].TPU_PROCESS_BOUNDS).toMatch(/^\d+,\d+,\d+$/);
        expect(sizeOf(envs[0].TPU_PROCESS_BOUNDS)).toBe(envs.length);
        expect(sizeOf(envs[0].TPU_CHIPS_PER_PROCESS_BOUNDS)).toBe(held.length / envs.length);
      }
    }
  });

  test.each([
    ["v4-", [8, 16, 32, 64, 128, 384], ["2x2x1", "2x2x2", "2x2x4", "2x4x4", "4x4x4", undefined]],
    ["v6e-", [1, 4, 8, 16, 32, 64, 128, 256], ["1x1", "2x2", "2x4", "4x4", "4x8", "8x8", "8x16", "16x16"]],
  ])("%sN has Google's topologies, and none is made up", (family, sizes, topologies) => {
    const found = sizes.flatMap((size) => findAccelerator(family + size) ?? []);
    expect(found.map((accelerator) => topologyOf(accelerator)?.join("x"))).toEqual(topologies);
  });
});

describe("helpers", () => {
  const helper = (served: object, keys: object) =>
    launches({ pod: { acceleratorType: "v4-16" } }, { train: served, h: { alongside: "train", ...keys } }).envsOf("h");
  const noChips = { JAX_PLATFORMS: "cpu", PJRT_DEVICE: "CPU", TPU_LOAD_LIBRARY: "0" };

  test("get no chips, even with a framework or several processes", () => {
    expect(helper({}, { processes: 3 }).map(setFor)).toEqual(Array(6).fill(noChips));
    expect(helper({}, { framework: "pytorch" })[0]).toMatchObject(noChips);
  });

  test("do not wait for the rest of a pod of which they have one host", () => {
    const lone = { TPU_SKIP_MDS_QUERY: "1", TPU_WORKER_ID: "0", TPU_WORKER_HOSTNAMES: "10.0.1.8" };
    expect(helper({}, { framework: "jax", per: "host" })[1]).toMatchObject(lone);
    expect(helper({ per: "host", count: 2 }, { framework: "jax" })[1]).toMatchObject(lone);
  });
});

describe("Ray", () => {
  const quota = { pod: { acceleratorType: "v4-16", count: 2 } };
  const command = `echo "it's $HOME" \\\nRAY_NODE\né`;
  const roles = { r: { framework: "ray", count: 2, command } };
  const { envsOf, specsFor, ledger } = launches(quota, roles);

  test("every host joins one head, under its slice's name and its index in that slice", () => {
    const head = `10.0.1.9:${envsOf("r")[0].FLEET_PORT}`;
    const { RAY_AUTH_TOKEN } = envsOf("r")[0];
    const shared = {
      RAY_ADDRESS: head,
      RAY_AUTH_MODE: "token",
      RAY_AUTH_TOKEN,
      TPU_ACCELERATOR_TYPE: "v4-16",
      TPU_TOPOLOGY: "2x2x2",
    };
    expect(envsOf("r").map(setFor)).toEqual(
      ["pod-1", "pod-2"].flatMap((TPU_NAME) =>
        ["0", "1"].map((TPU_WORKER_ID) => ({ ...shared, TPU_NAME, TPU_WORKER_ID })),
      ),
    );
    expect(specsFor("r").map((spec) => rayNodeOf(spec).options)).toEqual(
      ["--head", ...Array(3).fill(`--address=${head}`)].map((how) =>
        expect.arrayContaining([how, '--resources={"TPU":4}']),
      ),
    );
  });

  test("its token is in no command, lasts as long as the fleet's key, and changes only with a restart", () => {
    const token = envsOf("r")[0].RAY_AUTH_TOKEN;
    expect(token).toMatch(/^[0-9a-f]{64}$/);
    for (const { command, ready } of specsFor("r")) expect(`${command}${ready}`).not.toContain(token);
    expect(launches(quota, roles, { after: ledger, moved: ["pod-2"] }).envsOf("r")[3].RAY_AUTH_TOKEN).toBe(token);
    const rekeyed = launches(quota, roles, { after: ledger, privateKey: "another" });
    expect(rekeyed.envsOf("r")[0].RAY_AUTH_TOKEN).not.toBe(token);
    for (const [index, { hash }] of rekeyed.specs.entries()) expect(hash).not.toBe(specsFor("r")[index].hash);
  });

  test("only the head runs the command, which stays text", () => {
    expect(specsFor("r").map((spec) => rayNodeOf(spec).driver)).toEqual([command, undefined, undefined, undefined]);
    expect(specsFor("r")[0].command?.match(/^RAY_NODE$/gm)).toHaveLength(1);
  });

  test("a pod that moves restarts alone, unless it has the head", () => {
    const restarted = (slice: string) =>
      launches(quota, roles, { after: ledger, moved: [slice] }).specs.map(
        ({ hash }, i) => hash !== specsFor("r")[i].hash,
      );
    expect(restarted("pod-2")).toEqual([false, false, true, true]);
    expect(restarted("pod-1")).toEqual([true, true, true, true]);
  });

  test("all its replicas are done when the first is", () => {
    expect(launches(quota, roles, { after: ledger, finished: ["d/r/0"] }).specs).toEqual([]);
  });
});

test("no two processes of a fleet share a port, even after its roles have changed", () => {
  const role = fc
    .record({
      framework: fc.constantFrom(undefined, "jax", "pytorch", "tensorflow", "dtensor", "ray"),
      processes: fc.constantFrom(1, 2, 4),
      per: fc.constantFrom("slice", "host"),
    })
    .map((keys) => (keys.framework === "ray" ? { ...keys, processes: 1 } : keys));
  const roles = fc
    .tuple(role, role, role, fc.integer({ min: 1, max: 3 }))
    .map(([a, b, helper, count]) => ({ a: { ...a, count }, b, helper: { ...helper, alongside: "a" } }));
  const portsOf = (spec: JobSpec): unknown[] => {
    if (spec.command === "work")
      return spec.processes.flatMap((env) => [env.FLEET_PORT, env.TPU_PROCESS_PORT ?? []].flat());
    const { options, beacon, driver } = rayNodeOf(spec);
    const flags = options.flatMap((option: string) => /port=([1-9]\d*)$/.exec(option)?.[1] ?? []);
    return driver ? [...flags, beacon[1]] : flags;
  };
  const quota = { pod: { acceleratorType: "v4-32", count: 4 } };

  fc.assert(
    fc.property(roles, roles, (first, second) => {
      const before = launches(quota, first);
      for (const { specs } of [before, launches(quota, second, { after: before.ledger })]) {
        const ports = specs.flatMap(portsOf).map(Number);
        expect(ports.length).toBeGreaterThanOrEqual(3);
        expect(ports).toEqual([...new Set(ports)]);
        expect(ports.filter((port) => !(port >= 20_000 && port < 32_000))).toEqual([]);
      }
    }),
    { seed: 8, numRuns: 60 },
  );
});
