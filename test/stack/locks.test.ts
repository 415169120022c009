// Whose lock may be cleared, with real runs of Pulumi.
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import {
  existsSync,
  mkdtempSync,
  readdirSync,
  readFileSync,
  rmSync,
  symlinkSync,
  utimesSync,
  writeFileSync,
} from "node:fs";
import { join } from "node:path";
import { afterAll, afterEach, beforeAll, beforeEach, expect, test, vi } from "vitest";
import { packageRoot } from "../../host/package-root.ts";
import { Backend } from "../../stack/backend.ts";
import { endProcessesWith, mayBeAlive } from "../../stack/processes.ts";
import { runPulumi } from "../../stack/pulumi.ts";
import { startTestSandbox, type TestSandbox } from "../support/world.ts";

const up = ["up", "--yes", "--skip-preview", "--stack", "prod"];
const until = <T>(check: () => T) => vi.waitFor(check, { timeout: 90_000, interval: 50 });

// Only for its language plugin.
let world: TestSandbox;
beforeAll(async () => {
  world = await startTestSandbox();
});
afterAll(() => world.cleanUp());

let cwd: string;
beforeEach(() => {
  for (const [name, value] of Object.entries(world.env)) vi.stubEnv(name, value);
  cwd = mkdtempSync(join(world.scratch, "locks-"));
  vi.stubEnv("PULUMI_BACKEND_URL", `file://${cwd}`);
  writeFileSync(join(cwd, "Pulumi.yaml"), "name: fleet\nruntime: { name: nodejs, options: { typescript: false } }\n");
  writeFileSync(join(cwd, "index.js"), "setInterval(() => {}, 1000);");
  writeFileSync(join(cwd, "package.json"), "{}");
  symlinkSync(join(packageRoot, "node_modules"), join(cwd, "node_modules"));
  execFileSync("pulumi", ["stack", "init", "prod"], { cwd, stdio: "ignore" });
});
afterEach(() => {
  endProcessesWith("PULUMI_BACKEND_URL", `file://${cwd}`);
  vi.useRealTimers();
  vi.unstubAllEnvs();
});

function filesIn(folder: string) {
  const path = join(cwd, ".pulumi", folder);
  return existsSync(path) ? readdirSync(path).map((name) => join(path, name)) : [];
}
const locks = () => filesIn("locks/organization/fleet/prod").filter((name) => name.endsWith(".json"));
const notes = () => filesIn("tpu-fleet-locks").filter((name) => !/(draft|clock)$/.test(name));
const read = (file: string) => JSON.parse(readFileSync(file, "utf8"));
const engine = (): Promise<number> => until(() => read(locks()[0]).pid);

async function isCleared() {
  await (await Backend.open("fleet", "prod")).lockHolder();
  return locks().length === 0;
}

/** As a machine of the same name would have left it, so many seconds ago. */
function moveNote(seconds: number) {
  const [note] = notes();
  writeFileSync(note, JSON.stringify({ ...read(note), machine: "a namesake" }));
  utimesSync(note, Date.now() / 1000 - seconds, Date.now() / 1000 - seconds);
}

test("the lock of our own run stays while it lives, and goes as soon as it is killed", async () => {
  const run = runPulumi(up, { cwd });
  const pid = await engine();
  expect(await isCleared()).toBe(false);
  process.kill(pid, "SIGKILL");
  await run;
  expect(await isCleared()).toBe(true);
});

test("a namesake's lock goes only once its note has expired by the store's clock", async () => {
  const run = runPulumi(up, { cwd });
  process.kill(await engine(), "SIGKILL");
  await run;
  moveNote(5);
  expect(await isCleared()).toBe(false);
  vi.useFakeTimers({ toFake: ["Date"], now: Date.now() + 3_600_000 });
  expect(await isCleared()).toBe(false);
  vi.useRealTimers();
  moveNote(60);
  expect(await isCleared()).toBe(true);
});

test("a run that ends well leaves no note", async () => {
  expect((await runPulumi(["destroy", ...up.slice(1)], { cwd })).ok).toBe(true);
  expect(existsSync(join(cwd, ".pulumi/tpu-fleet-locks"))).toBe(true);
  await until(() => expect(notes()).toEqual([]));
});

test("an engine that outlives its tpu-fleet is ended", async () => {
  // Its clock is behind, which brings the end of the run nearer.
  const script = `const now = Date.now; Date.now = () => now() - 20_000;
    const { runPulumi } = await import("${join(packageRoot, "stack/pulumi.ts")}");
    await runPulumi(${JSON.stringify(up)});`;
  const args = ["--import", "tsx/esm", "--input-type=module", "-e", script];
  const command = spawn(process.execPath, args, { cwd, stdio: "ignore" });
  const pid = await engine();
  command.kill("SIGKILL");
  await once(command, "exit");
  expect([mayBeAlive(pid), await isCleared()]).toEqual([true, false]);
  await until(() => expect(mayBeAlive(pid)).toBe(false));
  expect(await isCleared()).toBe(true);
});

test("a plain run's lock goes only on the machine that its program has noted", async () => {
  const plain = spawn("pulumi", up, { cwd, stdio: "ignore" });
  await engine();
  await (await Backend.open("fleet", "prod")).notePlainRun();
  expect(await isCleared()).toBe(false);
  plain.kill("SIGKILL");
  await once(plain, "exit");

  const [note] = notes();
  const text = readFileSync(note);
  moveNote(3600);
  expect(await isCleared()).toBe(false);
  rmSync(note);
  expect(await isCleared()).toBe(false);
  writeFileSync(note, text);
  expect(await isCleared()).toBe(true);
});
