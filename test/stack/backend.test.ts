// A gs:// backend, as Cloud Storage's JSON API shows it.
import { spawnSync } from "node:child_process";
import { once } from "node:events";
import { createServer } from "node:http";
import { expect, onTestFinished, test, vi } from "vitest";
import { Backend } from "../../stack/backend.ts";
import { thisMachine } from "../../stack/processes.ts";

const lockFile = "lab/.pulumi/locks/organization/fleet/prod/1.json";
const deadPid = spawnSync("true").pid;
const ago = (ms: number) => new Date(Date.now() - ms).toISOString();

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
    if (name && !answer && method === "GET") return void response.writeHead(404).end();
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

const note = { version: 1, hostname: "lab", pid: deadPid, machine: "a namesake", birth: "", isRenewed: true };

test.each([
  ["a dead run on this machine", [{ machine: thisMachine() }], 0, false],
  ["a run here whose id a stranger has now", [{ machine: thisMachine(), pid: process.pid, birth: "x" }], 0, false],
  ["a live run here, however old its note", [{ machine: thisMachine(), pid: process.pid }], 60_000, true],
  ["a run elsewhere that renews its note", [{}], 20_000, true],
  ["a run on a machine that has gone", [{}], 60_000, false],
  ["a plain run elsewhere", [{ isRenewed: false }], 60_000, true],
  ["a run with no note", [], 60_000, true],
  ["a later run that has got a dead one's id", [{ until: 1 }], 60_000, true],
  ["one of two namesakes with one id, while the other lives", [{ machine: thisMachine() }, {}], 0, true],
])("the lock of %s", async (_, changes, ageMs, stays) => {
  const notes = changes.map((change) => ({ ...note, from: 0, until: Date.now() + 1000, ...change }));
  const pid = notes[0]?.pid ?? deadPid;
  const objects = new Map<string, unknown>([[lockFile, { pid, hostname: "lab", username: "ann", timestamp: ago(0) }]]);
  for (const [index, each] of notes.entries()) objects.set(`lab/.pulumi/tpu-fleet-locks/run.lab.${pid}.${index}`, each);
  const said = await (await backendWith(objects, ageMs)).lockHolder();
  expect([said, objects.has(lockFile)]).toEqual([stays ? `ann@lab (pid ${pid})` : undefined, stays]);
});

test("pruning keeps the last 20 copies of the state, and their records", async () => {
  const runs = Array.from({ length: 25 }, (_, run) => `lab/.pulumi/history/fleet/prod/prod-${1000 + run}`);
  const files = (kind: string, some: string[]) => some.map((run) => `${run}.${kind}.json`);
  const objects = new Map([...files("checkpoint", runs), ...files("history", runs)].map((name) => [name, {}]));
  await (await backendWith(objects)).pruneHistory();
  expect([...objects.keys()]).toEqual([...files("checkpoint", runs.slice(5)), ...files("history", runs)]);
});
