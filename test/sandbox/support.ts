import { execFile } from "node:child_process";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import ssh2 from "ssh2";
import { afterEach, expect } from "vitest";
import type { HostView, Sandbox } from "../../sandbox/client.ts";
import { generateKeyPair } from "../../sandbox/hosts/keys.ts";
import { DEFAULT_SETTINGS } from "../../sandbox/protocol.ts";
import { type TestSandbox, useSandbox } from "../support/sandbox.ts";

export const ZONE = "europe-west4-a";
export const key = generateKeyPair();

export const eventually = <T>(read: () => T | Promise<T>) => expect.poll(read, { timeout: 60_000, interval: 20 });

export const failure = (code: number, text: string) => ({ error: { code, message: expect.stringContaining(text) } });

/** No test inherits another's faults or settings. */
export function useCalmSandbox() {
  const world = useSandbox();
  afterEach(async () => {
    await world.sandbox.fault("clear");
    await world.sandbox.configure(DEFAULT_SETTINGS);
  });
  return world;
}

/** Each call of the result gives the API of a project that no test has used. */
export function projectsIn(world: TestSandbox) {
  let projects = 0;
  return (zone?: string) => tpuApi(world.sandbox, `project-${++projects}`, zone);
}

export function nodeBody(fields: object = {}) {
  return {
    acceleratorType: "v3-8",
    runtimeVersion: "tpu-ubuntu2204-base",
    networkConfig: { enableExternalIps: true },
    metadata: { "ssh-keys": `me:${key.public}` },
    ...fields,
  };
}

/** The TPU API of one project and zone, over plain HTTP. */
export function tpuApi(sandbox: Sandbox, project: string, zone = ZONE) {
  const root = sandbox.env.GOOGLE_TPU_V2_CUSTOM_ENDPOINT;
  async function call(method: string, path: string, body?: object) {
    const full = path.startsWith("projects/") ? path : `projects/${project}/locations/${zone}/${path}`;
    const headers = { Authorization: `Bearer ${sandbox.env.GOOGLE_OAUTH_ACCESS_TOKEN}` };
    const response = await fetch(root + full, { method, headers, body: JSON.stringify(body) });
    return JSON.parse(await response.text());
  }
  const get = (path: string) => call("GET", path);
  /** Makes the call and polls its operation once. */
  async function operate(method: string, path: string, body?: object) {
    const answer = await call(method, path, body);
    return answer.error ? answer : get(answer.name);
  }
  const view = async (name: string) => {
    const node = (await sandbox.nodes()).find((one) => one.name === name && one.project === project);
    if (!node) throw new Error(`no node ${name}`);
    return { ...node, host: node.hosts[0] as HostView };
  };
  const create = (name: string, fields?: object) => operate("POST", `nodes?nodeId=${name}`, nodeBody(fields));
  return {
    call,
    get,
    operate,
    view,
    create,
    boot: async (name: string, fields?: object) => create(name, fields).then(() => view(name)),
    request: (name: string, tier: object = { spot: {} }) =>
      operate("POST", `queuedResources?queuedResourceId=${name}`, {
        ...tier,
        tpu: { nodeSpec: [{ parent: `projects/${project}/locations/${zone}`, nodeId: name, node: nodeBody() }] },
      }),
    stateOf: async (name: string) => (await get(`nodes/${name}`)).state,
    requestStateOf: async (name: string) => (await get(`queuedResources/${name}`)).state?.state,
  };
}

export async function connect(sandbox: Sandbox, host: HostView, options: ssh2.ConnectConfig = {}) {
  const client = new ssh2.Client().on("error", () => {});
  client.connect({
    host: host.externalIp ?? host.internalIp,
    port: sandbox.daemon.sshPort,
    username: "me",
    privateKey: key.private,
    readyTimeout: 60_000,
    hostVerifier: (offered: Buffer) => host.hostKey.endsWith(offered.toString("base64")),
    ...options,
  });
  await once(client.setNoDelay(true), "ready");
  return client;
}

export function exec(client: ssh2.Client, command: string, options: ssh2.ExecOptions = {}) {
  return new Promise<string>((resolve, reject) =>
    client.exec(command, options, (error, channel) => {
      if (error) return reject(error);
      let output = "";
      channel.stderr.resume();
      channel.on("data", (chunk: Buffer) => (output += chunk)).on("close", () => resolve(output.trim()));
    }),
  );
}

export async function runOn(sandbox: Sandbox, host: HostView, command: string, options?: ssh2.ConnectConfig) {
  const client = await connect(sandbox, host, options);
  return exec(client, command).finally(() => client.end());
}

/** Starts a job that has left its parent and its session, and returns its pid. */
export async function startJob(sandbox: Sandbox, host: HostView, command = "sleep 600") {
  return Number(await runOn(sandbox, host, `setsid ${command} </dev/null >/dev/null 2>&1 & echo $!`));
}

export function isAlive(pid: number) {
  try {
    return !/\) Z /.test(readFileSync(`/proc/${pid}/stat`, "utf8"));
  } catch {
    return false;
  }
}

export function run(program: string, args: string[], env: NodeJS.ProcessEnv, input: string | Buffer = "") {
  return new Promise<{ code: unknown; stdout: string; stderr: string }>((resolve) => {
    const options = { env, timeout: 120_000, maxBuffer: 2 ** 28 };
    const child = execFile(program, args, options, (error, stdout, stderr) =>
      resolve({ code: error ? error.code : 0, stdout, stderr }),
    );
    child.stdin?.on("error", () => {}).end(input);
  });
}
