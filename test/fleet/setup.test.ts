import { describe, expect, test } from "vitest";
import { parseConfig } from "../../fleet/config/parse.ts";
import { lackedSettings, planBootstrap } from "../../fleet/setup/bootstrap.ts";
import { codeBucketName, emailOf, setupName, tpuName, watchdogName } from "../../fleet/setup/names.ts";
import { needsOf, watchdogDoubts, watchdogLacks } from "../../fleet/setup/needs.ts";
import { lackedRights, rightsToBootstrap } from "../../fleet/setup/rights.ts";
import { usdAMonth, watchdogMachine } from "../../fleet/setup/watchdog.ts";
import { withSetting } from "../../stack/config-edits.ts";
import { Planner } from "./planning.ts";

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
      { kind: "nat", network: "own", region: "us-east1" },
      { kind: "nat", network: "other", region: "europe-west4" },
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

describe("bootstrap and the live fleet", () => {
  const tag = tpuName(setupName(fleet));
  const ready = { ...pool, serviceAccount: emailOf(tag, "lab"), tags: [tag] };
  const given = needsOf(parseConfig({ quota: { a: ready }, bucket: "gs://code" }), "lab");
  const edited = (keys, rest = {}) => parseConfig({ quota: { a: ready, b: { ...ready, ...keys } }, ...rest });

  test.each([
    [{ acceleratorType: "tpu7x-8" }, {}, /quota\.b needs the watchdog's rights in Compute Engine/],
    [{}, { ssh: { iap: true } }, /ssh\.iap needs the watchdog's right to use IAP/],
    [{}, { bucket: "gs://other/code" }, /bucket needs the grants on gs:..other,/],
    [{ serviceAccount: undefined }, {}, /quota\.b has no serviceAccount/],
    [{ serviceAccount: "own@lab.iam.gserviceaccount.com" }, {}, /quota\.b needs the grants for own@/],
    [{ network: "second" }, {}, /rules of network second.*SSH from 0\.0\.0\.0\/0 in network second/],
    [{ externalIps: false }, {}, /Cloud NAT of network default in europe-west4/],
  ])("the watchdog lacks something for %j %j, and an older file's plan keeps it once given", (keys, rest, lack) => {
    const config = edited(keys, rest);
    expect(watchdogLacks(config, "lab", given).join()).toMatch(lack);
    const older = planBootstrap(fleet, edited({}), "state", [], needsOf(config, "lab"));
    const { bucket, formerBuckets: _, networks, ...newer } = planBootstrap(fleet, config, "state", []);
    expect(older).toMatchObject({ ...newer, formerBuckets: bucket ? [bucket] : [] });
    for (const { name, sshFrom, natRegions } of networks)
      expect(older.networks).toContainEqual({ name, natRegions, sshFrom: expect.arrayContaining([...sshFrom]) });
  });

  test("a pool like those that it has lacks nothing, and one that the rules may miss is doubted", () => {
    const alike = edited({ zone: "us-east1-c", count: 9 }, { bucket: "gs://code/elsewhere" });
    expect([watchdogLacks(alike, "lab", given), [...watchdogDoubts(alike, fleet)]]).toEqual([[], []]);
    expect([...watchdogDoubts(edited({ tags: [], network: "second", externalIps: false }), fleet)]).toEqual([
      expect.stringContaining(`quota.b.tags lacks ${tag}`),
      expect.stringContaining("inside network second"),
    ]);
  });
});

test.each([
  [{}, {}, ["tpu.admin"]],
  [{ acceleratorType: "tpu7x-8" }, {}, ["compute.instanceAdmin.v1"]],
  [{}, { iap: true }, ["tpu.admin", "iap.tunnelResourceAccessor"]],
])("bootstrap asks for the rights that an up of %j %j takes, and no others", (keys, ssh, roles) => {
  const config = { quota: { a: { ...pool, ...keys } }, ssh };
  const lacked = lackedRights(rightsToBootstrap(plan(config), parseConfig(config)), []);
  expect(lacked.flatMap((line) => /roles\/(tpu.*|iap.*|compute\.instance.*)/.exec(line)?.[1] ?? [])).toEqual(roles);
});

test("a subnetwork needs its network, unless the pool is running without one already", () => {
  const quota = (keys) => ({ quota: { a: { ...pool, ...keys } } });
  const alone = quota({ subnetwork: "lab-europe" });
  expect(new Planner().plan(alone).refusals).toEqual([expect.stringContaining("the pool has no network")]);
  expect(new Planner().plan(quota({ subnetwork: "default" })).refusals).toEqual([]);

  const running = new Planner().up(quota({ subnetwork: "lab-europe", network: "lab" }));
  running.ledger = { ...running.ledger, desired: running.plan(alone).ledger.desired };
  expect(running.plan(alone).refusals).toEqual([]);
  expect(running.plan(quota({ subnetwork: "other" })).refusals).toHaveLength(1);
});
