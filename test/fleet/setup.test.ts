import { describe, expect, test } from "vitest";
import { parseConfig } from "../../fleet/config/parse.ts";
import { lackedSettings, planBootstrap } from "../../fleet/setup/bootstrap.ts";
import { codeBucketName, setupName, watchdogName } from "../../fleet/setup/names.ts";
import { usdAMonth, watchdogMachine } from "../../fleet/setup/watchdog.ts";
import { withSetting } from "../../stack/config-edits.ts";

const fleet = { project: "lab", pulumiProject: "mine", stack: "dev" };
const pool = { acceleratorType: "v5e-4", zone: "europe-west4-b" };
const plan = (config, nats = []) => planBootstrap(fleet, parseConfig(config), "state", nats);

test("names never change, and fit whatever the stack is called", () => {
  expect(setupName({ ...fleet, project: "sandbox-project" })).toBe("dev-505f1a7051");
  for (const stack of ["_", "Google.Prod_2027-with-a-very-long-name"]) {
    const name = setupName({ ...fleet, stack });
    expect(watchdogName(name)).toMatch(/^[a-z][-a-z0-9]{4,28}[a-z0-9]$/);
    expect(codeBucketName(name)).not.toContain("goog");
  }
});

describe("bootstrap", () => {
  test.each([
    ["external addresses", {}, {}, ["0.0.0.0/0"]],
    ["none", { externalIps: false }, {}, []],
    ["internal ones", {}, { address: "internal" }, []],
    ["IAP", {}, { iap: true }, ["35.235.240.0/20"]],
  ])("opens SSH only as far as hosts reached by %s need", (_, keys, ssh, sshFrom) => {
    expect(plan({ quota: { a: { ...pool, ...keys } }, ssh }).networks).toMatchObject([{ name: "default", sshFrom }]);
  });

  test("gives a NAT to each region that needs one and has none, and nothing to a Shared VPC", () => {
    const closed = { ...pool, externalIps: false };
    const quota = {
      a: { ...closed, zone: ["europe-west4-b", "us-east1-c"], network: "projects/lab/global/networks/own" },
      b: { ...closed, network: "projects/host/global/networks/shared" },
    };
    const nats = [
      { network: "own", region: "us-east1" },
      { network: "other", region: "europe-west4" },
    ];
    expect(plan({ quota }, nats).networks).toEqual([{ name: "own", sshFrom: [], natRegions: ["europe-west4"] }]);
  });

  test("plans the same once the config has what it wrote", () => {
    const first = plan({ quota: { a: pool } });
    const [bucket, serviceAccount, tags] = lackedSettings(parseConfig({ quota: { a: pool } }), first).map(
      ({ value }) => value,
    );
    const after = { bucket, quota: { a: { ...pool, serviceAccount, tags } } };
    expect(plan(after)).toEqual(first);
    expect(lackedSettings(parseConfig(after), first)).toEqual([]);
  });

  test("keeps the user's bucket and account, but not a bucket that holds the state", () => {
    const quota = { a: { ...pool, serviceAccount: "own@lab.iam.gserviceaccount.com" } };
    expect(plan({ quota, bucket: "gs://own/code" })).toMatchObject({
      bucket: "own",
      otherAccounts: [quota.a.serviceAccount],
    });
    expect(() => plan({ quota, bucket: "gs://state/code" })).toThrow('bucket is "gs://state/code": that bucket holds');
  });
});

test("the watchdog's VM is beside the first pool, and larger past 100 hosts", () => {
  const machine = (keys) => watchdogMachine(parseConfig({ quota: { a: { ...pool, ...keys } } }));
  expect(machine({ count: 100 })).toMatchObject({ zone: pool.zone, machineType: "e2-small", externalIp: true });
  expect(machine({ count: 101, externalIps: false })).toMatchObject({ machineType: "e2-medium", externalIp: false });
  expect([usdAMonth(machine({})), usdAMonth(machine({ count: 101, externalIps: false }))]).toEqual([17, 25]);
});

describe("a key is added to a stack's file", () => {
  const add = (pools: string) =>
    withSetting(`config:\n  tpu-fleet:quota:\n${pools}`, { path: ["quota", "a", "tags"], value: ["tpu-x"] })?.replace(
      /^.*\n.*\n/,
      "",
    );

  test.each([
    ["    a: {  count: 010, zone: z, } # why\n", "    a: {  count: 010, zone: z, tags: [tpu-x], } # why\n"],
    [
      "    a: &a\n      count: 1.10 # why\n      env:\n        A: '1'\n",
      "    a: &a\n      count: 1.10 # why\n      tags: [tpu-x]\n      env:\n        A: '1'\n",
    ],
    ["    a:\n      zone:\n        - z\n", "    a:\n      tags: [tpu-x]\n      zone:\n        - z\n"],
    ["    a:\r\n      count: 1\r\n", "    a:\r\n      count: 1\r\n      tags: [tpu-x]\r\n"],
    ["    a:\n      count: 1", "    a:\n      count: 1\n      tags: [tpu-x]"],
  ])("with nothing else touched: %j", (before, after) => expect(add(before)).toBe(after));

  test.each(["    a: { tags: [own] }\n", "    b: &b { count: 1 }\n    a: *b\n"])("but not to %j", (pools) =>
    expect(add(pools)).toBeUndefined(),
  );
});
