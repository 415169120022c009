import { createHash, randomBytes } from "node:crypto";
import { describe, expect, test } from "vitest";
import { shapeOfType } from "../../sandbox/cloud/shapes.ts";
import { eventually, failure, nodeBody, projectsIn, tpuApi, useCalmSandbox, ZONE } from "./support.ts";

const world = useCalmSandbox();
const newProject = projectsIn(world);

describe("nodes", () => {
  test.each([
    ["v2-512", 64, "16x16"],
    ["v3-8", 1, "2x2"],
    ["v3-32", 4, "4x4"],
    ["v4-16", 2, "2x2x2"],
    ["v5p-256", 32, "4x4x8"],
    ["v5litepod-1", 1, "1x1"],
    ["v6e-8", 1, "2x4"],
    ["v6e-16", 4, "4x4"],
  ])("a %s has %i workers in a %s", (type, workers, topology) => {
    expect(shapeOfType(type)).toMatchObject({ workers, config: { topology } });
  });

  test("a node comes back spelled Google's way", async () => {
    const api = tpuApi(world.sandbox, "spelling");
    await api.create("spelt", { schedulingConfig: { spot: false }, labels: {}, networkConfig: { network: "lab" } });
    const node = await api.get("nodes/spelt");
    expect(node.networkConfig).toEqual({
      network: "projects/spelling/global/networks/lab",
      subnetwork: "projects/spelling/regions/europe-west4/subnetworks/default",
    });
    expect(node.schedulingConfig).toEqual({});
    expect(node).not.toHaveProperty("labels");
    expect(node.acceleratorConfig).toEqual({ type: "V3", topology: "2x2" });
    expect(node.serviceAccount.scope).toContain("https://www.googleapis.com/auth/pubsub");
    expect(Object.keys(node.metadata)).toHaveLength(2);
    expect(node.networkEndpoints).toEqual([
      { ipAddress: expect.stringMatching(/^127\./), port: 8470, accessConfig: {} },
    ]);
    expect(Number.isSafeInteger(Number(node.id))).toBe(false);
  });

  test("bad requests are refused and create nothing", async () => {
    const api = newProject();
    expect(await api.create("a", { acceleratorType: "v5e-16" })).toMatchObject(
      failure(400, "v5e-16 was not found in zone"),
    );
    expect(await api.create("Upper")).toMatchObject(failure(400, "Upper"));
    expect(await api.create("a", { labels: { stack: "My.Stack" } })).toMatchObject(failure(400, "labels.stack"));
    expect(await api.create("a", { schedulingConfig: { spot: true, preemptible: true } })).toMatchObject(
      failure(400, "only one"),
    );
    expect(await newProject("europe-west4").create("a")).toMatchObject(
      failure(403, "Permission denied on 'locations/"),
    );
    expect(await api.get("nodes/a")).toMatchObject(failure(404, "was not found"));
    expect(await api.get("nodes")).toEqual({});
  });

  test("every call needs the token, the controls too", async () => {
    const root = world.sandbox.env.STORAGE_EMULATOR_HOST;
    expect((await fetch(`${root}/v2/projects/p/locations/${ZONE}/nodes`)).status).toBe(401);
    expect((await fetch(`${root}/storage/v1/b/b/o/o`)).status).toBe(401);
    expect((await fetch(`${root}/sandbox/nodes`, { method: "POST" })).status).toBe(401);
  });

  test("a recreated node has the old address but a new id and key", async () => {
    const api = newProject();
    const before = await api.boot("again");
    expect(await api.create("again")).toMatchObject(failure(409, "already exists"));
    await api.operate("DELETE", "nodes/again");
    const after = await api.boot("again");
    expect(after.host.internalIp).toBe(before.host.internalIp);
    expect(after.id).not.toBe(before.id);
    expect(after.host.hostKey).not.toBe(before.host.hostKey);

    await world.sandbox.configure({ reuseAddresses: false });
    await api.operate("DELETE", "nodes/again");
    expect((await api.boot("again")).host.internalIp).not.toBe(before.host.internalIp);
  });

  test("a delete between two pages hides no other node", async () => {
    const api = newProject();
    for (const name of ["p1", "p2", "p3"]) await api.create(name);
    const first = await api.get("nodes?pageSize=2");
    await api.operate("DELETE", "nodes/p1");
    const second = await api.get(`nodes?pageSize=2&pageToken=${first.nextPageToken}`);
    expect([...first.nodes, ...second.nodes].map(({ name }) => name.slice(-2))).toEqual(["p1", "p2", "p3"]);
    expect(second).not.toHaveProperty("nextPageToken");
  });

  test("a patch writes masked fields whole, and a dead node refuses it", async () => {
    const api = newProject();
    await api.create("patched", { description: "old", tags: ["kept"] });
    await api.operate("PATCH", "nodes/patched?updateMask=metadata,description", { metadata: { a: "b" }, tags: [] });
    const node = await api.get("nodes/patched");
    expect([node.metadata, node.description, node.tags]).toEqual([{ a: "b" }, undefined, ["kept"]]);

    await world.sandbox.fault("preempt", "patched");
    expect(await api.get("nodes/patched")).not.toHaveProperty("networkEndpoints");
    expect(await api.call("PATCH", "nodes/patched?updateMask=labels", {})).toMatchObject(
      failure(400, "update is not supported while in state PREEMPTED"),
    );
  });

  test("requests are counted by kind", async () => {
    const before = (await world.sandbox.requestCounts())["nodes.list"] ?? 0;
    await newProject().get("nodes");
    expect((await world.sandbox.requestCounts())["nodes.list"]).toBe(before + 1);
  });
});

describe("faults", () => {
  test("a stockout fails inside the operation, which stays listed", async () => {
    const api = newProject();
    await world.sandbox.fault("stockout", ZONE);
    expect(await api.call("POST", "nodes?nodeId=none", nodeBody())).toMatchObject({ done: false });
    expect((await api.get("operations")).operations).toMatchObject([
      {
        done: true,
        metadata: { verb: "create", target: expect.stringMatching(/nodes\/none$/), endTime: expect.any(String) },
        ...failure(8, `There is no more capacity in the zone "${ZONE}"`),
      },
    ]);
    expect(await api.get("nodes")).toEqual({});
    await world.sandbox.fault("clear");
    expect(await api.create("none")).toMatchObject({ response: { state: "READY" } });
  });

  test("`api` answers the status last given", async () => {
    const api = newProject();
    await world.sandbox.fault("api", "503");
    await world.sandbox.fault("api", "401");
    expect(await api.get("nodes")).toMatchObject({ error: { code: 401, status: "UNAUTHENTICATED" } });
    await world.sandbox.fault("clear");
    expect(await api.get("nodes")).toEqual({});
  });

  test("creates and deletes take the time that they are given", async () => {
    const api = newProject();
    await api.create("slow-delete");
    await world.sandbox.configure({ createMs: 600_000, deleteMs: 600_000 });
    expect(await api.create("slow-create")).toMatchObject({ done: false });
    expect(await api.operate("DELETE", "nodes/slow-delete")).toMatchObject({ done: false });
    expect((await api.get("nodes")).nodes).toMatchObject([{ state: "CREATING" }, { state: "DELETING" }]);
    await world.sandbox.configure({ createMs: 30 });
    await api.create("brief");
    await eventually(() => api.stateOf("brief")).toBe("READY");
  });

  test("a stuck node refuses other operations, and moves on when cleared", async () => {
    const api = newProject();
    await world.sandbox.fault("stuck-creating", "stuck");
    await world.sandbox.fault("stuck-deleting", "other");
    await api.create("stuck");
    await api.create("other");
    await api.operate("DELETE", "nodes/other");
    expect(await api.call("DELETE", "nodes/stuck")).toMatchObject(failure(409, "unable to queue the operation"));
    await world.sandbox.fault("clear", "stuck");
    await eventually(() => api.stateOf("stuck")).toBe("READY");
    expect(await api.stateOf("other")).toBe("DELETING");
    await world.sandbox.fault("clear");
    await eventually(() => api.stateOf("other")).toBeUndefined();
  });

  test("a node preempted during its create fails the operation and stays listed", async () => {
    const api = newProject();
    await world.sandbox.fault("stuck-creating", "early");
    const { name } = await api.create("early");
    await world.sandbox.fault("preempt", "early");
    await world.sandbox.fault("clear");
    await eventually(() => api.get(name)).toMatchObject(failure(3, "while in state PREEMPTED"));
    expect(await api.stateOf("early")).toBe("PREEMPTED");
  });

  test("an operation can stay open over a READY node", async () => {
    const api = newProject();
    await world.sandbox.fault("open-operation", "open");
    const { name } = await api.create("open");
    await eventually(() => api.stateOf("open")).toBe("READY");
    expect(await api.get(name)).toMatchObject({ done: false });
    await world.sandbox.fault("clear");
    await eventually(() => api.get(name)).toMatchObject({ done: true });
  });

  test("a list can leave out a node that exists", async () => {
    const api = newProject();
    await api.create("hidden");
    await world.sandbox.fault("unlisted", "hidden");
    expect([await api.get("nodes"), await api.stateOf("hidden")]).toEqual([{}, "READY"]);
    await world.sandbox.fault("unreachable", ZONE);
    expect(await api.get("nodes")).toEqual({ unreachable: [ZONE] });
  });
});

test("Cloud Storage keeps an object under any name", async () => {
  const { STORAGE_EMULATOR_HOST: root, GOOGLE_OAUTH_ACCESS_TOKEN: token } = world.sandbox.env;
  const headers = { Authorization: `Bearer ${token}` };
  const name = encodeURIComponent("../code/ü 1.tgz");
  const url = `${root}/storage/v1/b/any/o/${name}`;
  const body = randomBytes(3_000_000);
  const upload = () =>
    fetch(`${root}/upload/storage/v1/b/any/o?uploadType=media&ifGenerationMatch=0&name=${name}`, {
      method: "POST",
      headers,
      body,
    });

  expect((await fetch(url, { headers })).status).toBe(404);
  expect([(await upload()).status, (await upload()).status]).toEqual([200, 412]);
  expect(await (await fetch(url, { headers })).json()).toMatchObject({
    size: "3000000",
    md5Hash: createHash("md5").update(body).digest("base64"),
  });
  expect(body.equals(Buffer.from(await (await fetch(`${url}?alt=media`, { headers })).arrayBuffer()))).toBe(true);
});
