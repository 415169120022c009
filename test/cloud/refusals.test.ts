import { once } from "node:events";
import { writeFileSync } from "node:fs";
import { createServer } from "node:http";
import { join } from "node:path";
import { afterEach, beforeEach, expect, onTestFinished, test, vi } from "vitest";
import { TpuApi } from "../../cloud/tpu-api/client.ts";
import { reasonOf } from "../../cloud/tpu-api/reasons.ts";
import { eventually, run, tpuApi, useCalmSandbox, ZONE } from "../sandbox/support.ts";

const world = useCalmSandbox();
beforeEach(() => {
  for (const [name, value] of Object.entries(world.sandbox.env)) vi.stubEnv(name, value);
});
afterEach(() => vi.unstubAllEnvs());
const getNode = () => new TpuApi("p").getNode({ zone: ZONE, name: "a-1" });

/** A kind of login that names its token's source. */
function signInAt(port: number, more = {}) {
  const file = join(world.scratch, "subject");
  writeFileSync(file, "subject");
  const login = { type: "external_account", audience: "a", subject_token_type: "t", credential_source: { file } };
  vi.stubEnv("GOOGLE_OAUTH_ACCESS_TOKEN", "");
  vi.stubEnv("GOOGLE_CREDENTIALS", JSON.stringify({ ...login, ...more, token_url: `http://127.0.0.1:${port}/token` }));
}

test.each([
  ["addresses", { kind: "quota", metric: "IN_USE_ADDRESSES" }],
  ["no-reservation", { kind: "no-reservation" }],
  ["no-access", { kind: "no-access" }],
  ["internal", { kind: "stockout" }],
] as const)("the refusal %s is recognised, and leaves no node", async (refusal, expected) => {
  await world.sandbox.configure({ refusals: { [ZONE]: refusal } });
  const { error } = await tpuApi(world.sandbox, "p").create("a-1");
  expect([reasonOf(error.message), await world.sandbox.nodes()]).toMatchObject([expected, []]);
});

test("a refused node can be gone before its operation says why", async () => {
  await world.sandbox.configure({ capacity: { [ZONE]: 0 }, refusalMs: 50, teardownMs: 50, operationLagMs: 600_000 });
  const api = tpuApi(world.sandbox, "p");
  const { name } = await api.create("a-1");
  await eventually(() => world.sandbox.nodes()).toEqual([]);
  expect(await api.get(name)).toMatchObject({ done: false });
});

test("an expired login or token says so", async () => {
  vi.stubEnv("GOOGLE_OAUTH_ACCESS_TOKEN", "old");
  await expect(getNode()).rejects.toThrow("GOOGLE_OAUTH_ACCESS_TOKEN has expired");
  signInAt(world.sandbox.daemon.apiPort);
  await expect(getNode()).rejects.toThrow(/login has expired.*gcloud auth application-default login/);
});

test("a 404 from the token's source is no missing node", async () => {
  const server = createServer((_, response) => response.writeHead(404).end("Not Found")).listen(0, "127.0.0.1");
  await once(server, "listening");
  onTestFinished(() => void server.close());
  signInAt(server.address().port);
  await expect(getNode()).rejects.toThrow("No Google token could be had: its source answered 404");
});

test.each([
  ["other", "Cloud TPU API has not been used in project 7 before", /against other, .*set-quota-project p$/],
  ["other", "Grant the caller the roles/serviceusage.serviceUsageConsumer role", /set-quota-project p$/],
  ["other", "Permission 'tpu.nodes.get' denied", /denied$/],
  ["p", "Cloud TPU API has not been used in project 7 before", /gcloud services enable tpu\S+ --project p$/],
])("a login whose quota project is %s is told the cure for: %s", async (quotaProject, message, cure) => {
  const server = createServer(({ url }, response) => {
    const [status, body] =
      url === "/token" ? [200, { access_token: "t", expires_in: 3600 }] : [403, { error: { message } }];
    response.writeHead(status, { "Content-Type": "application/json" }).end(JSON.stringify(body));
  }).listen(0, "127.0.0.1");
  await once(server, "listening");
  onTestFinished(() => void server.close());
  signInAt(server.address().port, { quota_project_id: quotaProject });
  vi.stubEnv("GOOGLE_TPU_V2_CUSTOM_ENDPOINT", `http://127.0.0.1:${server.address().port}/`);
  await expect(getNode()).rejects.toThrow(cure);
});

test.each([
  ["22.23.0", /is Node 22\.23\.0, on which calls to Google fail\. Use 22\.23\.1 or later\.\n$/],
  ["22.23.1", /^$/],
])("a Node that cannot call Google is refused at once: %s", async (version, said) => {
  const script = `Object.defineProperty(process.versions, "node", { value: "${version}" }); import("./bin/check-node.js")`;
  const { code, stderr } = await run(process.execPath, ["-e", script], {});
  expect([code, stderr]).toEqual([stderr ? 1 : 0, expect.stringMatching(said)]);
});
