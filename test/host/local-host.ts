import { execFileSync, spawn } from "node:child_process";
import { existsSync, mkdirSync, mkdtempSync, readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import { expect, onTestFinished, vi } from "vitest";
import { saveResults } from "../../cloud/ssh/copy-results.ts";
import { FolderStore } from "../../cloud/storage/folder.ts";
import type { HostReport, HostSetup, JobRecord, JobSpec } from "../../fleet/job.ts";
import { savedLogs } from "../../fleet/results.ts";
import * as protocol from "../../host/protocol.ts";
import { startGoogle } from "./google.ts";

export const AWKWARD = `it's "quoted" \\n $(touch injected) \`id\` \${HOME} * héllo ✓\n  second line \r\n`;

export function spec(fields: Partial<JobSpec> = {}): JobSpec {
  return {
    strict: true,
    work: (fields.hash ?? "h1").replace("h", "w"),
    secrets: [],
    replica: "lab/train/0",
    hash: "h1",
    dockerArgs: [],
    privileged: false,
    usesChips: true,
    env: {},
    processes: [{}],
    onNotice: "signal",
    stopGraceMs: 30_000,
    ...fields,
  };
}

export const patiently = { readyMs: 60_000 };
export const start = (job: JobSpec, attempt: number, wait?: typeof patiently, generation = 1) =>
  protocol.start({ ...job, attempt }, generation, wait);
export const retire = (replica: string, generation = 1) => protocol.retire(replica, generation);

/** Packs those files into the bucket. */
export function snapshot({ objects }: Awaited<ReturnType<typeof startGoogle>>, files: Record<string, string>) {
  const folder = mkdtempSync(join(tmpdir(), "fleet-code-"));
  for (const [name, text] of Object.entries(files)) {
    mkdirSync(dirname(join(folder, name)), { recursive: true });
    writeFileSync(join(folder, name), text);
  }
  const object = `work dirs/${objects.size}.tar.gz`;
  objects.set(object, execFileSync("tar", ["-czC", folder, "."]));
  rmSync(folder, { recursive: true });
  return { bucket: "code", object };
}

export const eventually = <T>(check: () => T | Promise<T>) => vi.waitFor(check, { timeout: 60_000, interval: 40 });

function readOrEmpty(path: string) {
  try {
    return readFileSync(path, "utf8");
  } catch {
    return "";
  }
}

const pids = () => readdirSync("/proc").filter((name) => /^\d+$/.test(name));
export const commandLines = () => pids().map((pid) => readOrEmpty(`/proc/${pid}/cmdline`));
export const isAlive = (pid: number | string) => /\) [^ZX]/.test(readOrEmpty(`/proc/${Number(pid)}/stat`));

/** Speaks the protocol to a host, given a way to run a command in its login shell. */
export function drive(home: string, shell: (command: string) => ReturnType<typeof spawn>) {
  function open(call: protocol.HostCall, keepStdin = false) {
    const child = shell(call.command);
    const output = { stdout: "", stderr: "" };
    for (const stream of ["stdout", "stderr"] as const) {
      child[stream]?.setEncoding("utf8").on("data", (text) => {
        output[stream] += text;
      });
    }
    child.stdin?.on("error", () => {}).write(call.stdin);
    if (!keepStdin) child.stdin?.end();
    const done = new Promise<typeof output & { code: number | null }>((resolve) => {
      child.on("close", (code) => resolve({ ...output, code }));
    });
    return { child, output, done };
  }
  const run = (call: protocol.HostCall) => open(call).done;
  async function ok(call: protocol.HostCall) {
    const result = await run(call);
    expect(result.code, result.stderr).toBe(0);
    return result.stdout;
  }
  const initCall = (jobs: JobSpec[], more: Partial<HostSetup> = {}) =>
    protocol.init({ host: "alpha-1", node: "42", generation: 1, logins: [], keep: [], jobs, ...more });
  const report = async () => protocol.parseReport(await ok(protocol.report())) as HostReport;
  const record = async (job = spec()) =>
    (await report()).jobs.find((each) => each.replica === job.replica) as JobRecord;
  return {
    home,
    open,
    run,
    ok,
    initCall,
    report,
    record,
    exec: (options: protocol.ExecOptions) => open(protocol.exec(options), true),
    async launch(fields: Partial<JobSpec>, more?: Partial<HostSetup>) {
      const job = spec(fields);
      await ok(initCall([job], more));
      await ok(start(job, 1, undefined, more?.generation));
      return job;
    },
    ended: (job = spec()) =>
      eventually(async () => {
        const latest = await record(job);
        expect(latest.state).toBe("ended");
        return latest;
      }),
    log: () => ok(protocol.logs({ lines: 1000, follow: false })),
    has: (file: string) => existsSync(join(home, file)),
    /** Waits for the job to write that file. */
    read: (file: string) =>
      eventually(() => {
        const text = readFileSync(join(home, file), "utf8");
        expect(text).not.toBe("");
        return text;
      }),
  };
}

/** A home folder on this machine with the runner in it, a sudo that refuses, and its own metadata server. */
export async function localHost(objects?: Map<string, Buffer | string>) {
  const home = mkdtempSync(join(tmpdir(), "fleet host-"));
  const google = await startGoogle(objects);
  for (const folder of ["tmp", "bin"]) mkdirSync(join(home, folder));
  writeFileSync(join(home, "bin/sudo"), "#!/bin/sh\nexit 1\n", { mode: 0o755 });
  const env = {
    HOME: home,
    TMPDIR: join(home, "tmp"),
    PATH: `${home}/bin:/usr/bin:/bin`,
    TEST_HOST: home,
    ...google.env,
  };
  const processes = () => pids().filter((pid) => readOrEmpty(`/proc/${pid}/environ`).includes(`TEST_HOST=${home}\0`));
  onTestFinished(async () => {
    await eventually(() => {
      const left = processes();
      for (const pid of left) process.kill(Number(pid), "SIGKILL");
      expect(left).toEqual([]);
    });
    google.close();
    rmSync(home, { recursive: true, force: true, maxRetries: 3 });
  });
  const host = drive(home, (command) => spawn("sh", ["-c", `ulimit -S -n 1024; ${command}`], { cwd: home, env }));
  await host.ok(protocol.installRunner());
  /** For a limit that is too long to wait for, or a path that is the machine's own. */
  function editRunner(text: string, replacement: string) {
    const file = join(home, ".tpu-fleet/runner");
    expect(readFileSync(file, "utf8")).toContain(text);
    writeFileSync(file, readFileSync(file, "utf8").replaceAll(text, replacement));
  }
  const isPulse = (pid: string) => readOrEmpty(`/proc/${pid}/cmdline`).endsWith("/runner\0pulse\0");
  return {
    ...host,
    google,
    env,
    editRunner,
    /** But for the pulse's writer, which is there to stay. */
    processes: () => processes().filter((pid) => !isPulse(pid)),
    writers: () => processes().filter(isPulse),
  };
}

export async function hostAndStore(objects?: Map<string, Buffer | string>) {
  const host = await localHost(objects);
  const folder = mkdtempSync(join(tmpdir(), "fleet-store-"));
  onTestFinished(() => rmSync(folder, { recursive: true }));
  const connection = {
    check: host.ok,
    async run(call, { onStdout }) {
      const ran = await host.run(call);
      onStdout(Buffer.from(ran.stdout));
      return ran;
    },
  };
  const desired = { secrets: [], config: { secrets: {}, watchdog: {}, registries: {} } };
  const store = new FolderStore(join(folder, "results"));
  return {
    host,
    store,
    save: (withOutputs) =>
      saveResults(connection, { replica: "lab/train/0", withOutputs }, new FolderStore(folder), desired),
    log: async () =>
      savedLogs(await store.list("logs/"))
        .flatMap(({ pieces }) => pieces.map(({ name }) => readFileSync(join(store.location, name), "utf8")))
        .join(""),
  };
}
