// How programs start, steer and stop a sandbox.
import { randomBytes, randomUUID } from "node:crypto";
import { mkdirSync, readdirSync, realpathSync, renameSync, writeFileSync } from "node:fs";
import { resolve } from "node:path";
import { messageOf, UserError } from "../fleet/errors.ts";
import { type Environment, userEnvironment } from "./environment.ts";
import type { FaultKind } from "./fault-kinds.ts";
import { type Daemon, type Manifest, manifestPath, pathIn, readManifest } from "./folder.ts";
import { confineRealGcp } from "./plugins/confine.ts";
import type { NodeView, QueuedResourceView, Settings } from "./protocol.ts";
import { tearDown } from "./teardown.ts";

export type { FaultKind } from "./fault-kinds.ts";
export type { HostView, NodeView, QueuedResourceView, Settings } from "./protocol.ts";

const CALL_TIMEOUT_MS = 120_000;

export interface StartOptions {
  /** A new or empty folder. @default TPU_FLEET_SANDBOX, or else .sandbox */
  dir?: string;
  settings?: Partial<Settings>;
  /** Where Pulumi keeps its state. @default "file" */
  state?: "file" | "gs";
  /** @default false: it stops by itself soon after the calling process ends, however that ends. */
  outlivesCaller?: boolean;
}

export class Sandbox {
  /** What to add to this process's environment so that pulumi, tpu-fleet and gcloud act on the sandbox. */
  readonly env: Environment;

  constructor(
    readonly dir: string,
    readonly manifest: Manifest,
    readonly daemon: Daemon,
  ) {
    this.env = userEnvironment(dir, manifest, daemon, process.env);
  }

  /** Resolves once the fault has taken effect. A target that does not exist or is in the wrong state is a UserError. */
  async fault(kind: FaultKind, target?: string): Promise<void> {
    await this.call("fault", { kind, target });
  }

  /** Settings stay until they are changed: the fault `clear` leaves them alone. */
  async configure(settings: Partial<Settings>): Promise<void> {
    await this.call("configure", settings);
  }

  nodes(): Promise<NodeView[]> {
    return this.call("nodes");
  }

  queuedResources(): Promise<QueuedResourceView[]> {
    return this.call("queuedResources");
  }

  /** API requests so far by kind, such as `nodes.list`. */
  requestCounts(): Promise<Record<string, number>> {
    return this.call("requestCounts");
  }

  stop(): Promise<void> {
    return tearDown(this.dir, this.manifest);
  }

  private async call<T>(control: string, body: object = {}): Promise<T> {
    const response = await fetch(`http://127.0.0.1:${this.daemon.apiPort}/sandbox/${control}`, {
      method: "POST",
      headers: { Authorization: `Bearer ${this.manifest.token}`, Connection: "close" },
      body: JSON.stringify(body),
      signal: AbortSignal.timeout(CALL_TIMEOUT_MS),
    }).catch(() => undefined);
    // 401: another sandbox has been given the port since.
    if (!response || response.status === 401) throw notRunning(this.dir);
    if (response.ok) return (await response.json()) as T;
    const { error } = (await response.json()) as { error: { message: string } };
    throw response.status === 400 ? new UserError(error.message) : new Error(error.message);
  }
}

export function sandboxDir(): string {
  return resolve(process.env.TPU_FLEET_SANDBOX || ".sandbox");
}

export async function startSandbox(options: StartOptions = {}): Promise<Sandbox> {
  if (process.platform !== "linux") throw new UserError("The sandbox needs Linux. Run it in a Linux VM or container.");
  const given = options.dir ?? sandboxDir();
  if (await openSandbox(given).catch(() => undefined))
    throw new UserError(`A sandbox is already running in ${given}. Use it, or end it with \`tpu-fleet sandbox stop\`.`);
  await stopSandbox(given);

  const manifest: Manifest = {
    id: randomUUID(),
    token: `sandbox-${randomBytes(16).toString("hex")}`,
    dockerHost: process.env.DOCKER_HOST || undefined,
    realPlugins: Boolean(process.env.TPU_FLEET_PLUGINS),
    stateBucket: options.state === "gs" ? `state-${randomBytes(16).toString("hex")}` : undefined,
  };
  const dir = claimFolder(given, manifest);
  try {
    const { furnish, launchDaemon } = await import("./launch.ts");
    await furnish(dir);
    const daemon = await launchDaemon(dir, manifest, options.outlivesCaller ?? false);
    if (manifest.realPlugins) confineRealGcp(pathIn(dir, "pulumi"), daemon.apiPort);
    writeFileSync(`${manifestPath(dir)}.new`, JSON.stringify({ ...manifest, daemon }), { mode: 0o600 });
    renameSync(`${manifestPath(dir)}.new`, manifestPath(dir));
    const sandbox = new Sandbox(dir, manifest, daemon);
    await sandbox.configure(options.settings ?? {});
    return sandbox;
  } catch (error) {
    await tearDown(dir, manifest);
    throw error;
  }
}

export async function openSandbox(dir: string = sandboxDir()): Promise<Sandbox> {
  const manifest = readManifest(dir);
  if (!manifest?.daemon) throw notRunning(dir);
  const sandbox = new Sandbox(realpathSync(dir), manifest, manifest.daemon);
  await sandbox.requestCounts();
  return sandbox;
}

/** Works also when the daemon has been killed. Returns whether there was a sandbox to stop. */
export async function stopSandbox(dir: string = sandboxDir()): Promise<boolean> {
  const manifest = readManifest(dir);
  if (manifest) await tearDown(realpathSync(dir), manifest);
  return manifest !== undefined;
}

function claimFolder(dir: string, manifest: Manifest): string {
  try {
    if (dir.includes(":")) throw new Error("a folder on the PATH cannot have a colon in its name");
    mkdirSync(dir, { recursive: true, mode: 0o700 });
    if (readdirSync(dir).length > 0) throw new Error("it holds other files");
    writeFileSync(manifestPath(dir), JSON.stringify(manifest), { flag: "wx", mode: 0o600 });
    return realpathSync(dir);
  } catch (error) {
    throw new UserError(
      `Cannot keep a sandbox in ${dir}: ${messageOf(error)}. Set TPU_FLEET_SANDBOX to a new or empty folder.`,
    );
  }
}

function notRunning(dir: string): UserError {
  return new UserError(`No sandbox is running in ${dir}. Start one with \`tpu-fleet sandbox start\`.`);
}
