import { describe, expect, test } from "vitest";
import { CreateRate } from "../../sandbox/cloud/limits.ts";
import { DEFAULT_SETTINGS } from "../../sandbox/protocol.ts";
import { eventually, failure, projectsIn, tpuApi, useCalmSandbox, ZONE } from "./support.ts";

const world = useCalmSandbox();
const newProject = projectsIn(world);

describe("limits", () => {
  const spot = { schedulingConfig: { preemptible: true } };

  test("a dead node holds quota until it is deleted", async () => {
    const api = newProject();
    await world.sandbox.configure({ quotas: [{ zone: ZONE, family: "v3", spot: true, limit: 8 }] });
    await api.create("q1", spot);
    await world.sandbox.fault("terminate", "q1");
    expect(await api.create("q2", spot)).toMatchObject(failure(429, `has been exceeded. Limit: 8 in zone ${ZONE}`));
    expect(await api.create("on-demand")).toMatchObject({ response: { state: "READY" } });
    await api.operate("DELETE", "nodes/q1");
    expect(await api.create("q2", spot)).toMatchObject({ response: { state: "READY" } });
  });

  test("each public worker takes an address", async () => {
    const api = newProject();
    await world.sandbox.configure({ addressQuota: { "europe-west4": 3 } });
    expect(await api.create("wide", { acceleratorType: "v3-32" })).toMatchObject(failure(8, "IN_USE_ADDRESSES"));
    expect(await api.create("wide", { acceleratorType: "v3-32", networkConfig: {} })).toHaveProperty("response");
  });

  test("the create rate spans zones", async () => {
    await world.sandbox.configure({ createsPerMinute: 1 });
    await tpuApi(world.sandbox, "hasty").create("r1");
    expect(await tpuApi(world.sandbox, "hasty", "us-east5-b").create("r2")).toMatchObject(
      failure(429, "Maximum number of CreateNode requests per minute"),
    );
  });

  test("the create rate recovers after a minute", () => {
    const rate = new CreateRate();
    const admit = (now: number) => () => rate.admit({ ...DEFAULT_SETTINGS, createsPerMinute: 1 }, "p", now);
    admit(0)();
    expect(admit(59_999)).toThrow("per minute");
    expect(admit(60_000)).not.toThrow();
  });
});

describe("the queue", () => {
  test("a request waits, provisions, runs once and is suspended", async () => {
    const zone = "us-central2-b";
    const api = newProject(zone);
    await world.sandbox.configure({ capacity: { [zone]: 1 } });
    await api.create("ahead");
    expect(await api.create("behind")).toMatchObject(failure(8, "no more capacity"));
    expect(await api.request("queued")).toMatchObject({ response: { state: { state: "WAITING_FOR_RESOURCES" } } });
    expect(await api.stateOf("queued")).toBeUndefined();

    await world.sandbox.fault("stuck-creating", "queued");
    await api.operate("DELETE", "nodes/ahead");
    expect(await api.call("DELETE", "queuedResources/queued?force=true")).toMatchObject(
      failure(400, "state is PROVISIONING"),
    );
    await world.sandbox.fault("clear");
    await eventually(() => api.requestStateOf("queued")).toBe("ACTIVE");
    expect(await api.get("nodes/queued")).toMatchObject({
      queuedResource: expect.stringMatching(/queuedResources\/queued$/),
      schedulingConfig: { spot: true },
    });
    expect(await api.call("DELETE", "queuedResources/queued")).toMatchObject(
      failure(400, "state is ACTIVE (must be one of [ACCEPTED WAITING_FOR_RESOURCES SUSPENDED FAILED])"),
    );

    await world.sandbox.fault("preempt", "queued");
    await eventually(async () => (await api.get("queuedResources/queued")).state).toEqual({
      state: "SUSPENDED",
      stateInitiator: "SERVICE",
    });
    expect(await api.get("nodes")).toEqual({});
  });

  test("deleting its node suspends a request, and a forced delete takes the node along", async () => {
    const api = newProject();
    for (const name of ["by-node", "by-force"]) {
      await api.request(name);
      await eventually(() => api.requestStateOf(name)).toBe("ACTIVE");
    }
    await api.operate("DELETE", "nodes/by-node");
    await api.operate("DELETE", "queuedResources/by-force?force=true");
    await eventually(() => api.get("queuedResources")).toMatchObject({
      queuedResources: [{ state: { state: "SUSPENDED", stateInitiator: "USER" } }],
    });
    expect(await api.get("nodes")).toEqual({});
  });

  test("a failed request holds quota until it is deleted", async () => {
    const api = newProject();
    await world.sandbox.configure({ quotas: [{ zone: ZONE, family: "v3", spot: true, limit: 8 }] });
    await world.sandbox.fault("stockout", ZONE);
    await api.request("failed");
    await world.sandbox.fault("fail-request", "failed");
    expect((await api.get("queuedResources/failed")).state).toMatchObject({
      state: "FAILED",
      failedData: { error: { code: 13 } },
    });
    expect(await api.request("next")).toMatchObject(failure(429, "exhausted. Limit 8 in zone"));
    await api.operate("DELETE", "queuedResources/failed");
    expect(await api.request("next")).toHaveProperty("response");
  });

  test("a request that runs out of addresses fails", async () => {
    const api = newProject();
    await world.sandbox.configure({ addressQuota: { "europe-west4": 0 } });
    await api.request("public");
    await eventually(() => api.requestStateOf("public")).toBe("FAILED");
    expect(await api.get("nodes")).toEqual({});
  });
});
