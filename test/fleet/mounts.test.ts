import { expect, test } from "vitest";
import { parseConfig } from "../../fleet/config/parse.ts";
import { launches } from "./launches.ts";

const zone = "us-central2-b";
const disk = (name: string, keys = {}) => ({ sourceDisk: `projects/p/zones/${zone}/disks/${name}`, ...keys });
const pool = (keys = {}) => ({ a: { acceleratorType: "v4-8", zone, ...keys } });
const parsing =
  (roles: object, keys = {}) =>
  () =>
    parseConfig({ quota: pool(keys), deployments: { d: { roles } } });
const mounting = (mounts: object, keys = {}) => ({ command: "x", mounts, ...keys });

test("a job gets its pool's disks, by their place in the list, and its role's buckets", () => {
  const dataDisks = [disk("raw"), disk("w", { mode: "READ_ONLY", mount: "/weights" })];
  const { specs } = launches(pool({ dataDisks }), {
    r: { mounts: { "/data": "gs://lab/sets/c4/", "/all": "gs://lab" } },
  });
  expect(specs[0].mounts).toEqual([
    {
      path: "/weights",
      disk: dataDisks[1].sourceDisk,
      device: "/dev/disk/by-id/google-persistent-disk-2",
      readOnly: true,
    },
    { path: "/data", bucket: "lab", folder: "sets/c4" },
    { path: "/all", bucket: "lab", folder: "" },
  ]);
});

test("a mount restarts a job and readyTimeout does not, and the hosts are told of both", () => {
  const after = launches(pool({}), { r: { ready: "true" } }).ledger;
  const marks = (poolKeys: object, role: object) => {
    const { specs, ledger } = launches(pool(poolKeys), { r: { ready: "true", ...role } }, { after });
    return { hash: specs[0].hash, generation: ledger.generations["a-1"] };
  };
  const plain = marks({}, {});
  const changed = (poolKeys: object, role: object) =>
    Object.entries(marks(poolKeys, role)).flatMap(([name, value]) => (value === plain[name] ? [] : name));
  expect(changed({ dataDisks: [disk("d")] }, { mounts: {} })).toEqual([]);
  expect(changed({ dataDisks: [disk("d", { mount: "/d" })] }, {})).toEqual(["hash", "generation"]);
  expect(changed({}, { mounts: { "/d": "gs://lab" } })).toEqual(["hash", "generation"]);
  expect(changed({}, { readyTimeout: "1h" })).toEqual(["generation"]);
});

test.each([
  "data",
  "~/data",
  "/",
  "/data/",
  "/a/../etc",
  "/a b",
  "/etc",
  "/usr/lib",
  "/home/fleet",
  "/home/fleet/.tpu-fleet/work",
])("nothing is mounted at %s", (path) =>
  expect(parsing({ r: mounting({ [path]: "gs://lab" }) })).toThrow("an absolute path of its own"),
);

test("mounts that share a host may not hide each other", () => {
  const [a, b] = [{ "/data": "gs://lab/a" }, { "/data": "gs://lab/b" }];
  const helping = (mounts: object) => ({ r: mounting(a), h: mounting(mounts, { alongside: "r" }) });
  expect(parsing(helping(b))).toThrow("also have gs://lab/a at /data");
  expect(parsing({ r: mounting({ ...a, "/data/b": "gs://lab/b" }) })).toThrow("lie apart");
  expect(parsing({ r: mounting(a) }, { dataDisks: [disk("d", { mount: "/data" })] })).toThrow("disks/d at /data");
  expect(parsing(helping({ ...a, "/data2": "gs://lab/b" }))).not.toThrow();
  expect(parsing({ r: mounting(a), other: mounting(b) }, { count: 2 })).not.toThrow();
});
