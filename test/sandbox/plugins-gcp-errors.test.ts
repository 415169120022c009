import { once } from "node:events";
import { createServer } from "node:http";
import type { AddressInfo } from "node:net";
import { expect, onTestFinished, test, vi } from "vitest";
import { readSettings } from "../../sandbox/plugins/gcp/settings.ts";
import { vmResource } from "../../sandbox/plugins/gcp/vm.ts";

type Reply = [status: number, body: object];

const inputs = { project: "p", zone: "z", name: "n", runtimeVersion: "base" };
const stored = { id: "projects/p/locations/z/nodes/n", inputs, outputs: inputs };
const step = (timeoutMs?: number) => ({ name: "n", timeoutMs, cancelled: new AbortController().signal, log() {} });
const refusal = (status: number, message: string): Reply => [status, { error: { code: status, message } }];
const pending: Reply = [200, { name: "operations/1" }];
const done: Reply = [200, { name: "operations/1", done: true }];
const ready: Reply = [200, { state: "READY" }];

/** An API that gives these replies in turn, and the last one from then on. Each moves the clock on by `replyMs`. */
async function vmFacing(replies: Reply[], config = {}, replyMs = 0) {
  if (replyMs) vi.useFakeTimers({ toFake: ["Date"] });
  onTestFinished(() => void vi.useRealTimers());
  const server = createServer((_, response) => {
    if (replyMs) vi.setSystemTime(Date.now() + replyMs);
    const [status, body] = (replies.length > 1 ? replies.shift() : replies[0]) as Reply;
    response.writeHead(status).end(JSON.stringify(body));
  }).listen(0, "127.0.0.1");
  await once(server, "listening");
  onTestFinished(() => void server.close());
  const tpuV2CustomEndpoint = `http://127.0.0.1:${(server.address() as AddressInfo).port}/v2alpha1/`;
  return vmResource(readSettings({ tpuV2CustomEndpoint, accessToken: "token", pollInterval: "10ms", ...config }, {}));
}

test("a create rides out a 503, and a 404 from its operation", async () => {
  const vm = await vmFacing([refusal(503, "down"), pending, refusal(404, "not yet"), pending, done, ready]);
  expect(await vm.create(inputs, step())).toMatchObject({ id: stored.id, outputs: { state: "READY" } });
});

test("the first poll does not wait for the interval", async () => {
  const vm = await vmFacing([pending, done, ready], { pollInterval: "1h" });
  expect((await vm.create(inputs, step())).id).toBe(stored.id);
});

test("a quota refusal is retried until the timeout, and the error has the last message", async () => {
  const vm = await vmFacing([refusal(429, "first"), refusal(429, "last")], { requestTimeout: "20s" }, 16_000);
  await expect(vm.create(inputs, step(15_000))).rejects.toThrow("Error creating Vm: googleapi: Error 429: last");
});

test("with the default requestTimeout, a short timeout hides the refusal", async () => {
  const vm = await vmFacing([refusal(429, "quota")], {}, 16_000);
  await expect(vm.create(inputs, step(15_000))).rejects.toThrow("state to become 'success' (timeout: 15s)");
});

test("a 409 fails at once, unless an operation is in progress", async () => {
  const vm = await vmFacing([refusal(409, "operationInProgress"), refusal(409, "already exists"), done]);
  await expect(vm.create(inputs, step())).rejects.toThrow("Error creating Vm: googleapi: Error 409: already exists");
});

test("a failed operation is quoted", async () => {
  const vm = await vmFacing([
    pending,
    [200, { name: "operations/1", done: true, error: { code: 8, message: "full" } }],
  ]);
  await expect(vm.create(inputs, step())).rejects.toThrow(
    "Error waiting to create Vm: Error waiting for Creating Vm: Error code 8, message: full",
  );
});

test("a create gives up on its operation at the timeout", async () => {
  const vm = await vmFacing([pending], { pollInterval: "1h" });
  await expect(vm.create(inputs, step(200))).rejects.toThrow("timeout while waiting for state to become 'done: true'");
});

test("only a 404 means that a node is gone", async () => {
  const vm = await vmFacing([refusal(403, "denied"), refusal(404, "gone")]);
  await expect(vm.read(stored)).rejects.toThrow("Error 403: denied");
  expect(await vm.read(stored)).toBeUndefined();
  await expect(vm.delete(stored, step())).resolves.toBeUndefined();
});

test("deletionPolicy prevents or skips a delete", async () => {
  const vm = await vmFacing([refusal(403, "denied")]);
  const remove = (deletionPolicy: string) => vm.delete({ ...stored, outputs: { deletionPolicy } }, step());
  await expect(remove("DELETE")).rejects.toThrow("denied");
  await expect(remove("PREVENT")).rejects.toThrow("cannot destroy");
  await expect(remove("ABANDON")).resolves.toBeUndefined();
});

test("a create whose last read fails hands over its node, and says its error twice", async () => {
  const vm = await vmFacing([done, refusal(403, "denied")]);
  const logged: string[] = [];
  const creating = vm.create(inputs, { ...step(), log: (_, line) => logged.push(line) });
  await expect(creating).rejects.toMatchObject({
    stored: { id: stored.id },
    message: expect.stringContaining("denied"),
  });
  expect(logged).toEqual([expect.stringMatching(/sdk\.helper_schema: .*denied: provider=google-beta/)]);
});
