// A gs:// backend, as Cloud Storage's JSON API shows it.
import { spawn, spawnSync } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, readdirSync, rmSync } from "node:fs";
import { createServer } from "node:http";
import { hostname, tmpdir, uptime, userInfo } from "node:os";
import { join } from "node:path";
import { expect, onTestFinished, test, vi } from "vitest";
import { Backend } from "../../stack/backend.ts";

const lockFile = "lab/.pulumi/locks/organization/fleet/prod/1.json";
const deadPid = spawnSync("true").pid;
const ago = (ms: number) => new Date(Date.now() - ms).toISOString();
const longAgo = "2001-01-01T00:00:00Z";

async function backendWith(objects: Map<string, unknown>, ageMs = 0) {
  const server = createServer(({ method, url = "" }, response) => {
    const { pathname, searchParams } = new URL(url, "http://bucket");
    const name = decodeURIComponent(pathname.split("/o/")[1] ?? "");
    if (method === "DELETE") objects.delete(name);
    const listed = [...objects.keys()].filter((each) => each.startsWith(searchParams.get("prefix") ?? ""));
    const answer = name
      ? objects.get(name)
      : { items: listed.map((each) => ({ name: each, generation: "1", updated: ago(ageMs) })) };
    response.setHeader("Last-Modified", new Date(ago(ageMs)).toUTCString());
    // Pulumi gives its files no type, so they get the one that is sniffed.
    response.writeHead(200, { "Content-Type": name ? "text/plain" : "application/json" }).end(JSON.stringify(answer));
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  vi.stubEnv("STORAGE_EMULATOR_HOST", `http://127.0.0.1:${server.address().port}`);
  vi.stubEnv("GOOGLE_OAUTH_ACCESS_TOKEN", "token");
  vi.stubEnv("PULUMI_BACKEND_URL", "gs://state/lab");
  onTestFinished(() => {
    server.close();
    vi.unstubAllEnvs();
  });
  return Backend.open("fleet", "prod");
}

test.each([
  ["a dead process of ours", {}, false],
  ["a live process", { pid: process.pid }, true],
  ["a live process, after the clock has stepped", { pid: process.pid, timestamp: ago(uptime() * 500) }, true],
  ["a process from before the last boot, whose id a stranger has", { pid: process.pid, timestamp: longAgo }, false],
  ["another machine", { hostname: "elsewhere" }, true],
  ["someone else's machine of the same name", { username: "someone-else" }, true],
])("the lock of %s", async (_, holder, stays) => {
  const ours = {
    pid: deadPid,
    hostname: hostname(),
    username: userInfo().username,
    timestamp: new Date().toISOString(),
  };
  const objects = new Map([[lockFile, { ...ours, ...holder }]]);
  const said = await (await backendWith(objects)).lockHolder();
  expect([/\(pid \d+\)/.test(said ?? ""), objects.has(lockFile)]).toEqual([stays, stays]);
});

test("the lock of a live Pulumi stays, however far the clock has stepped", async () => {
  const engine = spawn("sleep", ["600"], { argv0: "pulumi" });
  onTestFinished(() => void engine.kill());
  const lock = { pid: engine.pid, hostname: hostname(), username: userInfo().username, timestamp: longAgo };
  expect(await (await backendWith(new Map([[lockFile, lock]]))).lockHolder()).toContain(`pid ${engine.pid}`);
});

test("a plan is saved in a file:// backend with no change to the folder around it, which may be the project", async () => {
  const folder = mkdtempSync(join(tmpdir(), "fleet-state-"));
  vi.stubEnv("PULUMI_BACKEND_URL", `file://${folder}`);
  onTestFinished(() => {
    vi.unstubAllEnvs();
    rmSync(folder, { recursive: true });
  });
  const backend = await Backend.open("fleet", "prod");
  await backend.savePlan("r1", "entries");
  expect([await backend.readPlan("r1"), await backend.readPlan("r2")]).toEqual(["entries", undefined]);
  expect(readdirSync(folder)).toEqual([".pulumi"]);
});

test("pruning keeps the last 20 copies of the state, and their records", async () => {
  const runs = Array.from({ length: 25 }, (_, run) => `lab/.pulumi/history/fleet/prod/prod-${1000 + run}`);
  const files = (kind: string, some: string[]) => some.map((run) => `${run}.${kind}.json`);
  const objects = new Map([...files("checkpoint", runs), ...files("history", runs)].map((name) => [name, {}]));
  await (await backendWith(objects)).pruneHistory();
  expect([...objects.keys()]).toEqual([...files("checkpoint", runs.slice(5)), ...files("history", runs)]);
});

test.each([
  ["a repair whose watchdog's lease has expired", {}, "first", 60_000, false],
  ["a repair whose watchdog has a successor", {}, "second", 0, false],
  ["a repair whose watchdog lives", {}, "first", 20_000, true],
  ["a person on the dead watchdog's machine", { pid: 8 }, "second", 0, true],
  ["a person there whose run has got the same id since", { timestamp: ago(-3_600_000) }, "second", 0, true],
])("on another machine, the lock of %s", async (_, change, id, ageMs, stays) => {
  const lock = { pid: 7, hostname: "elsewhere", username: "root", timestamp: ago(0), ...change };
  const holder = { id, hostname: "elsewhere", machine: "vm", pid: 1, birth: "" };
  const objects = new Map<string, unknown>([
    [lockFile, lock],
    ["lab/.pulumi/tpu-fleet/fleet/prod/repair.json", { lease: "first", pid: 7, hostname: "elsewhere", at: Date.now() }],
    ["lab/.pulumi/tpu-fleet/fleet/prod/lease.json", { version: 1, holder }],
  ]);
  const holds = await (await backendWith(objects, ageMs)).lockHolder();
  expect([Boolean(holds), objects.has(lockFile)]).toEqual([stays, stays]);
});
