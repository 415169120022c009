// A user's Pulumi project in a sandbox, driven through the real command lines.
import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { existsSync, mkdtempSync, readdirSync, readFileSync, rmSync, symlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { parse, stringify } from "yaml";
import { eventSchema } from "../../fleet/events.ts";
import { quote } from "../../fleet/text.ts";
import { packageRoot } from "../../host/package-root.ts";
import { objectFile } from "../../sandbox/cloud/objects.ts";
import type { TestSandbox } from "./world.ts";

export interface Ran {
  code: number | null;
  stdout: string;
  stderr: string;
  /** Both streams. */
  output: string;
}

export const library = join(packageRoot, "components/index.ts");
export const zone = "europe-west4-a";
/** Runs until it is stopped, as one process that `jobs()` finds. */
export const idleJob = "exec sleep 86400";

export class Project {
  readonly dir: string;
  /** How long a command may run. */
  patienceMs = 600_000;

  private constructor(
    readonly world: TestSandbox,
    readonly stack: string,
  ) {
    this.dir = mkdtempSync(join(world.scratch, "project-"));
  }

  /** `config` holds the keys under `tpu-fleet:`. */
  static async create(world: TestSandbox, config: object, stack = "test") {
    const project = new Project(world, stack);
    symlinkSync(join(packageRoot, "node_modules"), join(project.dir, "node_modules"));
    const settings = parse(readFileSync(join(packageRoot, "Pulumi.yaml"), "utf8"));
    settings.runtime.options.nodeargs = quote(join(packageRoot, "test/support/program/launch.mjs"));
    project.write("Pulumi.yaml", stringify(settings));
    project.write("package.json", '{ "type": "module" }');
    project.write(
      "index.ts",
      readFileSync(join(packageRoot, "index.ts"), "utf8").replace("./components/index.ts", library),
    );
    await project.must("pulumi", "stack", "init", stack);
    project.configure(config);
    return project;
  }

  write(file: string, text: string) {
    writeFileSync(join(this.dir, file), text);
  }

  /** Replaces these keys under `tpu-fleet:` and keeps the others. */
  configure(config: object) {
    const file = join(this.dir, `Pulumi.${this.stack}.yaml`);
    const stack = (existsSync(file) && parse(readFileSync(file, "utf8"))) || {};
    const keys = Object.entries(config).map(([key, value]) => [`tpu-fleet:${key}`, value]);
    stack.config = { "gcp:project": "my-project", ...stack.config, ...Object.fromEntries(keys) };
    writeFileSync(file, stringify(stack, { aliasDuplicateObjects: false }));
  }

  /** For a command that keeps running, such as `tpu-fleet watch`. */
  start(program: string, ...args: string[]) {
    const child = spawn(program, args, {
      cwd: this.dir,
      env: this.world.env,
      stdio: ["ignore", "pipe", "pipe"],
      timeout: this.patienceMs,
    });
    const ran: Ran = { code: null, stdout: "", stderr: "", output: "" };
    for (const stream of ["stdout", "stderr"] as const) {
      child[stream].setEncoding("utf8").on("data", (text) => {
        ran[stream] += text;
        ran.output += text;
      });
    }
    const ended = new Promise<Ran>((resolve, reject) => {
      child.on("error", reject);
      child.on("close", (code) => resolve(Object.assign(ran, { code })));
    }).finally(() => this.world.running.delete(stop));
    const stop = (signal: NodeJS.Signals = "SIGTERM") => {
      child.kill(signal);
      return ended;
    };
    this.world.running.add(stop);
    return { child, ran, ended, stop };
  }

  run(program: string, ...args: string[]) {
    return this.start(program, ...args).ended;
  }

  async must(program: string, ...args: string[]) {
    const ran = await this.run(program, ...args);
    assert.equal(ran.code, 0, `${program} ${args.join(" ")}\n${ran.output.slice(-6000)}`);
    return ran;
  }

  /** A plain `pulumi up` that must succeed. */
  up(...flags: string[]) {
    return this.must("pulumi", "up", "--yes", "--skip-preview", "--parallel=64", ...flags);
  }

  /** A plain `pulumi up` that may fail. */
  tryUp(...flags: string[]) {
    return this.run("pulumi", "up", "--yes", "--skip-preview", ...flags);
  }

  destroy() {
    return this.must("pulumi", "destroy", "--yes", "--skip-preview", "--parallel=64");
  }

  get stateFile() {
    const { dir, manifest } = this.world.sandbox;
    const [bucket, name] = [manifest.stateBucket, `.pulumi/stacks/tpu-fleet/${this.stack}.json`];
    return bucket ? objectFile(join(dir, "buckets"), { bucket, name }) : join(dir, "state", name);
  }

  /** What a person does before a plain `pulumi` command, once a run has been killed. */
  async clearKilledRun() {
    rmSync(`${this.stateFile}.attrs`, { force: true });
    await this.must("pulumi", "cancel", "--yes");
  }

  /** The watchdog's event log, oldest first. */
  events() {
    const pages = this.backendFiles(`.pulumi/tpu-fleet/tpu-fleet/${this.stack}/events/`);
    const lines = pages.flatMap((file) => (file.endsWith(".jsonl") ? readFileSync(file, "utf8").split("\n") : []));
    return lines.flatMap((line) => (line ? eventSchema.parse(JSON.parse(line)) : [])).sort((a, b) => a.at - b.at);
  }

  /** The sealed plans in the Store. */
  plans() {
    return this.backendFiles(`.pulumi/tpu-fleet/tpu-fleet/${this.stack}/plans/`).filter((file) =>
      file.endsWith(".json"),
    );
  }

  async status() {
    return JSON.parse((await this.must("tpu-fleet", "status", "--json")).stdout);
  }

  /** The files of the stack's lock. */
  locks() {
    return this.backendFiles(`.pulumi/locks/organization/tpu-fleet/${this.stack}/`);
  }

  /** The files in a folder of Pulumi's backend, wherever that is. */
  backendFiles(path: string) {
    const { dir, manifest } = this.world.sandbox;
    const folder = manifest.stateBucket ? join(dir, "buckets") : join(dir, "state", path);
    const names = existsSync(folder) ? readdirSync(folder) : [];
    return names.flatMap((name) =>
      !manifest.stateBucket || name.includes(encodeURIComponent(path)) ? join(folder, name) : [],
    );
  }

  /** Each node's numeric id, by name. */
  async nodeIds() {
    return Object.fromEntries((await this.world.sandbox.nodes()).map(({ name, id }) => [name, id]));
  }

  /** The live `idleJob` processes on the sandbox's hosts, by host name. */
  jobs() {
    return readdirSync("/proc")
      .flatMap((pid) => {
        try {
          if (readFileSync(`/proc/${pid}/cmdline`, "utf8") !== "sleep\x0086400\x00") return [];
          const entries = readFileSync(`/proc/${pid}/environ`, "utf8").split("\0");
          const env = Object.fromEntries(entries.map((entry) => entry.split(/=(.*)/s, 2)));
          const replica = `${env.FLEET_DEPLOYMENT}/${env.FLEET_ROLE}/${env.FLEET_REPLICA}`;
          return env.HOME.startsWith(this.world.sandbox.dir)
            ? [{ pid: Number(pid), host: env.FLEET_HOST as string, replica, env }]
            : [];
        } catch {
          return [];
        }
      })
      .sort((a, b) => a.host.localeCompare(b.host, "en", { numeric: true }));
  }

  /** Waits until exactly that many are running. */
  async awaitJobs(count: number) {
    return until(() => {
      const jobs = this.jobs();
      assert.equal(jobs.length, count, `${count} jobs should run, and there are: ${jobs.map(({ host }) => host)}`);
      return jobs;
    });
  }
}

/** Repeats `check` until it stops throwing. */
export async function until<T>(check: () => T | Promise<T>, timeoutMs = 120_000): Promise<T> {
  const deadline = Date.now() + timeoutMs;
  for (;;) {
    try {
      return await check();
    } catch (error) {
      if (Date.now() > deadline) throw error;
      await new Promise((resolve) => setTimeout(resolve, 200));
    }
  }
}
