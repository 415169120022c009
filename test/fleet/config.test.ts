import { readFileSync } from "node:fs";
import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { parse } from "yaml";
import { findAccelerator } from "../../fleet/accelerators.ts";
import { parseConfig } from "../../fleet/config/parse.ts";
import { UserError } from "../../fleet/errors.ts";
import { layoutOf } from "../../fleet/layout.ts";

const pool = { acceleratorType: "v3-8", zone: "europe-west4-a" };
const disk = "projects/p/zones/europe-west4-a/disks/d";
const withPool = (keys: object) => ({ quota: { a: { ...pool, ...keys } } });
const withRoles = (roles: object, rest = {}) => ({ ...withPool({ count: 4 }), deployments: { d: { roles } }, ...rest });
const roleOf = (keys: object) => parseConfig(withRoles({ r: { command: "x", ...keys } })).deployments.d.roles.r;

function mistakes(config: unknown, secrets: string[] = []) {
  try {
    parseConfig(config, secrets);
  } catch (error) {
    expect(error).toBeInstanceOf(UserError);
    return (error as Error).message
      .split("\n")
      .slice(1)
      .map((line) => line.trim());
  }
  return [];
}

describe("accelerators", () => {
  test.each([
    ["v2-8", 1, 4, "tpu-ubuntu2204-base"],
    ["v2-512", 64, 256, "tpu-ubuntu2204-base"],
    ["v3-32", 4, 16, "tpu-ubuntu2204-base"],
    ["v4-64", 8, 32, "tpu-ubuntu2204-base"],
    ["v5p-8", 1, 4, "v2-alpha-tpuv5"],
    ["v5p-128", 16, 64, "v2-alpha-tpuv5"],
    ["v5litepod-1", 1, 1, "v2-alpha-tpuv5-lite"],
    ["v5litepod-8", 1, 8, "v2-alpha-tpuv5-lite"],
    ["v5litepod-16", 4, 16, "v2-alpha-tpuv5-lite"],
    ["v6e-8", 1, 8, "v2-alpha-tpuv6e"],
    ["v6e-256", 64, 256, "v2-alpha-tpuv6e"],
  ])("%s has %i hosts and %i chips", (type, hosts, chips, runtime) => {
    expect(findAccelerator(type)).toMatchObject({ type, hosts, chips, runtime });
  });
});

describe("what people really type", () => {
  test("the example stack has 58 hosts", () => {
    const { config } = parse(readFileSync("Pulumi.prod.yaml", "utf8"));
    const parsed = parseConfig({ quota: config["tpu-fleet:quota"], deployments: config["tpu-fleet:deployments"] });
    expect([...layoutOf(parsed).values()].flatMap(({ hosts }) => hosts)).toHaveLength(58);
  });

  test.each([
    [{ count: "50" }, { count: 50 }],
    [
      { count: null, capacity: "" },
      { count: 1, capacity: "on-demand" },
    ],
    [{ acceleratorType: "V3-8" }, { acceleratorType: { type: "v3-8" } }],
    [{ acceleratorType: "v5e-16" }, { acceleratorType: { type: "v5litepod-16" } }],
    [
      { capacity: "ON_DEMAND", zone: " US-Central2-B" },
      { capacity: "on-demand", zone: ["us-central2-b"] },
    ],
    [
      { zone: "us-south1-ai1b", protect: "true", queued: "no" },
      { zone: ["us-south1-ai1b"], protect: true, queued: false },
    ],
    [
      { count: 9, exclude: [3, "5-7"] },
      {
        exclude: [
          [3, 3],
          [5, 7],
        ],
      },
    ],
  ])("a pool with %j", (typed, meant) => {
    expect(parseConfig(withPool(typed)).quota.a).toMatchObject(meant);
  });

  test("env takes numbers, booleans and empty values as text", () => {
    expect(roleOf({ env: { A: 1, B: true, C: null, D: "", E: 0.5 } }).env).toEqual({
      A: "1",
      B: "true",
      C: "",
      D: "",
      E: "0.5",
    });
  });

  test.each([
    ["90s", 90_000],
    ["1.5h", 5_400_000],
    ["1h30m", 5_400_000],
    ["5 min", 300_000],
    [45, 45_000],
    ["250ms", 250],
  ])("the duration %s", (typed, ms) => expect(roleOf({ stopGrace: typed }).stopGrace).toBe(ms));

  test.each([
    ["20%", 0.2],
    [0.5, 0.5],
    [35, 0.35],
    ["100%", 1],
    [0, 0],
  ])("maxSick %s", (maxSick, share) => {
    expect(parseConfig({ ...withPool({}), watchdog: { maxSick } }).watchdog.maxSick).toBe(share);
  });

  test("a date as Pulumi passes it on", () => {
    const limits = { expires: "2026-12-31 00:00:00 +0000 UTC" };
    expect(parseConfig({ ...withPool({}), limits }).limits.expires).toBe("2026-12-31");
  });

  test("a script from a Windows editor loses its carriage returns", () => {
    expect(roleOf({ command: "a\r\nb\r\n" }).command).toBe("a\nb\n");
  });
});

describe("mistakes", () => {
  test("all come at once, each with path, value and fix", () => {
    const config = {
      quota: {
        a: { ...pool, zone: "europe-west4", count: 2, capcity: "spot" },
        b: { ...pool, acceleratorType: "v3-9" },
      },
      deployments: {
        d: { roles: { r: { pool: "a", count: 3, command: "x", heartbeat: "soon" }, s: { pool: "b", command: "x" } } },
      },
      watchdgo: { poll: "1s" },
    };
    expect(mistakes(config)).toEqual([
      'tpu-fleet:quota.a.zone is "europe-west4": that is a region: name one of its zones, such as europe-west4-a',
      'tpu-fleet:quota.a.capcity is "spot": unknown key: did you mean capacity?',
      'tpu-fleet:quota.b.acceleratorType is "v3-9": did you mean v3-8?',
      'tpu-fleet:deployments.d.roles.r.heartbeat is "soon": use a duration such as 90s, 5m or 1.5h',
      "tpu-fleet:watchdgo: unknown key: did you mean watchdog?",
      "tpu-fleet:deployments.d.roles.r.count is 3: only 2 of 3 replicas would fit in a, beside the other enabled roles; lower it, or raise the pool's count",
    ]);
  });

  test.each([
    [{}, /tpu-fleet:quota is not set/],
    [withPool({ count: -1 }), /count is -1: use a whole number/],
    [withPool({ count: 1.5 }), /count is 1.5: use a whole number/],
    [withPool({ api: "compute" }), /api is "compute": Compute Engine has only v5p, v6e and tpu7x/],
    [withPool({ diskGb: 500 }), /diskGb is 500: the TPU API gives every host 100 GB/],
    [withPool({ acceleratorType: "tpu7x-8", capacity: "reserved" }), /reservation is not set: Compute Engine needs/],
    [withPool({ acceleratorType: "v7-8", runtimeVersion: "v2-alpha-tpuv6e" }), /Compute Engine takes an image/],
    [withPool({ acceleratorType: "tpu7x-8", capacity: "flex-start", maxRun: "5m" }), /shortest run is 10m/],
    [withPool({ reservation: "mine", capacity: "spot" }), /capacity is "spot": a pool with a reservation is reserved/],
    [withPool({ reservation: "projects/p/zones/us-east5-a/reservations/r" }), /reservation is .*it is in us-east5-a/],
    [withPool({ acceleratorType: "v6e-8", capacity: "flex-start" }), /maxRun is not set: say how long/],
    [withPool({ acceleratorType: "v6e-8", capacity: "flex-start", maxRun: "8d" }), /maxRun is "8d".* to 7d/],
    [withPool({ capacity: "flex-start", maxRun: "1h" }), /no flex-start v/],
    [withPool({ maxRun: "1h" }), /only a flex-start slice ends by itself/],
    [withPool({ acceleratorType: "v4-512", topology: "4x4x4" }), /a v4-512 can be 4x8x8, 4x4x16$/],
    [withPool({ acceleratorType: "v6e-16", topology: "2x8" }), /has only one shape/],
    [withPool({ queued: true, capacity: "preemptible" }), /use spot/],
    [withPool({ exclude: ["9-3"] }), /exclude.0 is "9-3"/],
    [{ quota: { Big_Pool: pool } }, /Big_Pool: not a usable name/],
    [withPool({ count: 3000, acceleratorType: "v3-32" }), /12,000 hosts are past the limit of 10,000/],
    [withPool({ count: 1e9 }), /from 0 to 10000/],
    [
      withPool({ dataDisks: { sourceDisk: "projects/p/zones/europe-west4-b/disks/d" } }),
      /a TPU in europe-west4-a cannot/,
    ],
    [
      withPool({ zone: [pool.zone, "us-east1-d"], dataDisks: [{ sourceDisk: disk }] }),
      /a TPU in us-east1-d cannot use/,
    ],
    [withPool({ subnetwork: "projects/p/regions/us-east1/subnetworks/s" }), /it is in us-east1, and a TPU in europe/],
    [withPool({ zone: "europe-west4", dataDisks: [{ sourceDisk: disk }] }), /that is a region/],
    [{ ...withPool({ externalIps: false }), ssh: { address: "external" } }, /no address to dial/],
    [withPool({ constructor: null }), /constructor is not set: unknown key/],
    [withPool({ env: JSON.parse('{"__proto__": "x"}') }), /env.__proto__ is "x": not a usable name/],
    [withRoles({ r: { command: "x", pool: "constructor" } }), /there is no pool constructor/],
    [withRoles({ r: { command: "x", secrets: "toString" } }), /tpu-fleet:secrets.toString/],
    [withRoles({ r: {} }), /command is not set: give the role a command, an image or both/],
    [withRoles({ r: { command: "x", pool: "b" } }), /there is no pool b: did you mean a/],
    [withRoles({ r: { command: "x", env: { "A-B": 1 } } }), /env.A-B is 1: not a usable name/],
    [withRoles({ r: { command: "x", env: { FLEET_RANK: 1 } } }), /set by the fleet/],
    [withRoles({ r: { command: "x", secrets: ["HF"] } }), /pulumi config set --secret --path tpu-fleet:secrets.HF/],
    [withRoles({ r: { command: "x", workdir: "." } }), /set tpu-fleet:bucket/],
    [withRoles({ r: { command: "x", sync: ["tb"] } }), /sync.*set tpu-fleet:bucket/s],
    [{ ...withRoles({ r: { image: "x", sync: ["tb"] } }), bucket: "curves" }, /sync.*give the role a workdir/s],
    [{ ...withRoles({ r: { command: "x", sync: ["tb/*"] } }), bucket: "curves" }, /sync.*no glob/s],
    [{ ...withRoles({ r: { command: "x", sync: ["."] } }), bucket: "curves" }, /sync.*inside the job's folder/s],
    [withRoles({ r: { command: "x", hosts: "a-9" } }), /hosts is "a-9": a-9 matches no/],
    [withRoles({ r: { command: "x", count: 3, hosts: "a-1..2" } }), /only 2 of 3 replicas/],
    [withRoles({ r: { command: "x", processes: 3 } }), /has 4 chips/],
    [withRoles({ train: { command: "x" }, r: { command: "x", needs: "trian" } }), /no role trian: did you mean train/],
    [withRoles({ r: { command: "x", needs: "r" } }), /r needs r/],
    [withRoles({ r: { command: "x", alongside: "r" } }), /is a helper too/],
    [withRoles({ r: { command: "x", count: 3 }, s: { command: "x", count: 2 } }), /r.count is 3: only 2 of 3/],
  ])("%j", (config, expected) => {
    expect(mistakes(config)).toEqual([expect.stringMatching(expected)]);
  });

  test("a disk and a subnetwork that every zone of the pool can reach are none", () => {
    const subnetwork = "https://www.googleapis.com/compute/v1/projects/p/regions/europe-west4/subnetworks/s";
    expect(mistakes(withPool({ subnetwork, dataDisks: [{ sourceDisk: disk }] }))).toEqual([]);
    expect(mistakes(withPool({ subnetwork: "default", zone: [pool.zone, "us-east1-d"] }))).toEqual([]);
  });

  test("a variable or script is at most 128 KB", () => {
    const long = "x".repeat(128 * 1024);
    expect(mistakes(withRoles({ r: { command: long, env: { A: long, B: long.slice(3) } } }))).toEqual([
      expect.stringMatching(/env.A is "x+\.\.\.: Linux passes a program at most 128 KB/),
      expect.stringMatching(/command is "x+\.\.\.: Linux/),
    ]);
  });

  test("a disabled deployment takes no room", () => {
    const roles = { r: { command: "x", count: 4 } };
    expect(
      mistakes({ ...withPool({ count: 4 }), deployments: { on: { roles }, off: { enabled: false, roles } } }),
    ).toEqual([]);
  });

  test("a wrong value that is a secret is not shown", () => {
    const config = withRoles(
      { r: { command: "x", restarts: "hunter22" } },
      { ssh: { privateKey: "swordfish" }, secrets: { "a b": "letmein" } },
    );
    const said = mistakes(config, ["hunter22"]);
    expect(said).toHaveLength(3);
    expect(said.join()).not.toMatch(/hunter22|swordfish|letmein/);
  });

  test("no value anywhere gives anything but a config or a list of mistakes", () => {
    const role = ["count", "pool", "hosts", "env", "needs", "alongside", "per", "secrets", "dockerArgs", "command"];
    const names = fc.constantFrom("constructor", "__proto__", "toString", "r", "a", "*", "1..2");
    const value = fc.oneof(fc.jsonValue({ maxDepth: 2 }), names);
    const places = fc.constantFrom<(v: unknown) => unknown>(
      ...role.map((key) => (v: unknown) => withRoles({ r: { command: "x", [key]: v } })),
      ...["count", "zone", "exclude", "labels", "dataDisks", "acceleratorType"].map(
        (key) => (v: unknown) => withPool({ [key]: v }),
      ),
      ...["quota", "deployments", "limits", "ssh", "registries", "watchdog"].map((key) => (v: unknown) => ({
        ...withPool({}),
        [key]: v,
      })),
    );
    fc.assert(
      fc.property(places, value, (place, v) => void mistakes(place(v))),
      { seed: 1, numRuns: 3000 },
    );
  });
});
