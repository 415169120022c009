import { createHash, randomBytes } from "node:crypto";
import { once } from "node:events";
import { existsSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { afterEach, beforeEach, describe, expect, onTestFinished, test, vi } from "vitest";
import { WebSocket, WebSocketServer } from "ws";
import { IapProxy } from "../../cloud/iap/proxy.ts";
import { Tunnel, windowBytes } from "../../cloud/iap/tunnel.ts";
import { Connection } from "../../cloud/ssh/connection.ts";
import { Dialer } from "../../cloud/ssh/dialer.ts";
import { TpuApi } from "../../cloud/tpu-api/client.ts";
import { configSchema } from "../../fleet/config/schema.ts";
import { eventually, isAlive, key, run, tpuApi, useCalmSandbox, ZONE } from "../sandbox/support.ts";
import { needs } from "../support/programs.ts";

const world = useCalmSandbox();
const patientMs = 120_000;
const sha = (data: Buffer) => createHash("sha256").update(data).digest("hex");
const counted = async (kind: string) => (await world.sandbox.requestCounts())[kind] ?? 0;
beforeEach(() => {
  for (const [name, value] of Object.entries(world.sandbox.env)) vi.stubEnv(name, value);
});
afterEach(() => {
  vi.unstubAllEnvs();
  vi.useRealTimers();
});

function newDialer() {
  const config = configSchema.parse({ quota: {}, ssh: { user: "me", iap: true } });
  return new Dialer(new TpuApi("p"), { config, privateKey: key.private }, new Map());
}

async function boot(name: string, fields = {}) {
  const { hosts } = await tpuApi(world.sandbox, "p").boot(name, { networkConfig: {}, ...fields });
  const node = await new TpuApi("p").getNode({ zone: ZONE, name });
  return hosts.map((view) => ({ ...view, host: view.name, node }));
}

const homeOf = (dialer: Dialer, target) =>
  dialer.visit(target, (ssh) => ssh.check({ command: 'printf %s "$HOME"', stdin: "" }, patientMs), patientMs);

test("each host of a pod is reached through its own tunnel, with one look-up of names and keys", async () => {
  const targets = await boot("pod-1", { acceleratorType: "v3-64" });
  const dialer = newDialer();
  expect(await Promise.all(targets.map((target) => homeOf(dialer, target)))).toEqual(targets.map(({ home }) => home));
  expect([await counted("iap.connect"), await counted("nodes.getGuestAttributes")]).toEqual([8, 1]);
});

test("16 MB go there and back whole while the tunnel is cut and its token runs out, each time with a new one", async () => {
  const [target] = await boot("echo-1");
  const api = new TpuApi("p");
  const token = vi.spyOn(api.google, "token");
  const login = { host: "", port: 22, user: "me", privateKey: key.private, hostKey: target.hostKey };
  const ssh = await Connection.open(login, patientMs, await new IapProxy(api).tunnel(target, patientMs));
  onTestFinished(() => ssh.close());

  const sent = randomBytes(8 << 20).toString("hex");
  const faults = ["drop", "token", "drop", "token", "drop"];
  const back: Buffer[] = [];
  let [bytes, struck] = [0, 0];
  const onStdout = (chunk: Buffer) => {
    back.push(chunk);
    bytes += chunk.length;
    if (bytes > (struck + 1) * (2 << 20) && faults[struck]) return world.sandbox.fault("iap", faults[struck++]);
  };
  expect((await ssh.run({ command: "cat", stdin: sent }, { onStdout })).code).toBe(0);
  expect(sha(Buffer.concat(back))).toBe(sha(Buffer.from(sent)));
  expect(await counted("iap.reconnect")).toBeGreaterThanOrEqual(2);
  expect(token.mock.calls.length).toBeGreaterThanOrEqual(3);
});

test("a command outlasts a short outage, and hanging up ends it at once", async () => {
  const [target] = await boot("brief-1");
  const ssh = await newDialer().connect(target, patientMs);
  let said = "";
  const call = { command: "echo $$; exec cat", stdin: "" };
  ssh.run(call, { keepStdinOpen: true, onStdout: (chunk) => (said += chunk) }).catch(() => {});
  await eventually(() => said).toMatch(/^\d+\n/);
  const before = await counted("iap.reconnect");
  await world.sandbox.fault("iap", "outage");
  await eventually(() => counted("iap.reconnect")).toBeGreaterThan(before + 1);
  await world.sandbox.fault("clear");
  expect(await ssh.check({ command: "echo back", stdin: "" }, patientMs)).toBe("back\n");
  expect(isAlive(Number(said))).toBe(true);
  ssh.close();
  // Well within the minute for which the relay would keep a tunnel that was only cut.
  await expect.poll(() => isAlive(Number(said)), { timeout: 30_000 }).toBe(false);
});

test("a refusal says whose fault it is, and what is missing", async () => {
  const [target] = await boot("refused-1");
  const dialer = newDialer();
  await homeOf(dialer, target);
  const under = async (fault: string) => {
    await world.sandbox.fault("iap", fault);
    const error = await homeOf(dialer, target).catch((error) => error);
    await world.sandbox.fault("clear");
    return `${error.fault}: ${error.message}`;
  };
  expect(await under("role")).toMatch(/^blocked: .*roles\/iap\.tunnelResourceAccessor/);
  expect(await under("outage")).toMatch(/^blocked: .*503/);
  expect(await under("firewall")).toMatch(/^silent: .*4003.*TCP 22 from 35\.235\.240\.0\/20/);

  const api = new TpuApi("p");
  const expired = { vmNames: api.vmNames.bind(api), google: { project: "p", token: async () => "stale-token" } };
  const error = await new IapProxy(expired).tunnel(target, patientMs).catch((error) => error);
  expect(`${error.fault}: ${error.message}`).toMatch(
    /^blocked: IAP does not accept the Google login \(401\)\. Run gcloud/,
  );

  await world.sandbox.fault("unhealthy", "refused-1");
  await expect(homeOf(dialer, target)).rejects.toMatchObject({ fault: "silent" });
});

test("a VM's name is looked up again when it stops working, but not within a minute", async () => {
  const [target] = await boot("renamed-1");
  const api = new TpuApi("p");
  const vmNames = vi.spyOn(api, "vmNames").mockResolvedValueOnce(["its-last-vm"]);
  const proxy = new IapProxy(api);
  vi.useFakeTimers({ toFake: ["Date"] });
  for (const _ of [1, 2]) await expect(proxy.tunnel(target, patientMs)).rejects.toThrow("no such VM");
  expect(vmNames).toHaveBeenCalledTimes(1);
  vi.advanceTimersByTime(61_000);
  (await proxy.tunnel(target, patientMs)).destroy();
});

describe("against a relay that misbehaves", () => {
  const connected = Buffer.from("00010000000173", "hex");
  const ack = (count: number) => Buffer.from(`0007${count.toString(16).padStart(16, "0")}`, "hex");

  async function tunnelTo(greet: (client: WebSocket) => void, timeoutMs = patientMs) {
    const server = new WebSocketServer({ host: "127.0.0.1", port: 0 }).on("connection", greet);
    await once(server, "listening");
    onTestFinished(() => server.close());
    const tunnel = await Tunnel.open(async () => new WebSocket(`ws://127.0.0.1:${server.address().port}`), timeoutMs);
    onTestFinished(() => void tunnel.destroy());
    return tunnel;
  }

  test("a writer is held back until its bytes are acknowledged", async () => {
    let [relay, had] = [undefined, 0];
    const tunnel = await tunnelTo((client) => {
      relay = client.on("message", (frame: Buffer) => (had += frame.length - 6));
      client.send(connected);
    });
    for (let i = 0; i < 64; i++) tunnel.write(Buffer.alloc(windowBytes / 16));
    await eventually(() => had).toBe(windowBytes);
    expect(tunnel.writableLength).toBeGreaterThanOrEqual(3 * windowBytes);
    relay.send(ack(windowBytes - 5));
    await eventually(() => had).toBe(2 * windowBytes);
  });

  test("a reader that does not read holds the relay back", async () => {
    let relay: WebSocket;
    const tunnel = await tunnelTo((client) => {
      relay = client;
      client.send(connected);
      for (let i = 0; i < 4096; i++)
        client.send(Buffer.concat([Buffer.from("000400004000", "hex"), Buffer.alloc(16_384)]));
    });
    await once(relay, "message");
    await new Promise((resolve) => setTimeout(resolve, 300));
    expect(tunnel.readableLength).toBeLessThan(1 << 20);
    let read = 0;
    tunnel.on("data", (chunk) => (read += chunk.length));
    await eventually(() => read).toBe(64 << 20);
  });

  test.each([ack(1), Buffer.from("000400000009ff", "hex"), Buffer.alloc(1)])(
    "nonsense ends the tunnel",
    async (frame) => {
      let relay: WebSocket;
      const tunnel = await tunnelTo((client) => {
        relay = client;
        client.send(connected);
      });
      relay.send(frame);
      expect(await once(tunnel, "error")).toMatchObject([{ fault: "blocked" }]);
    },
  );

  test("one that accepts and then says nothing is waiting for the host", async () => {
    await expect(tunnelTo(() => {}, 3000)).rejects.toMatchObject({ fault: "silent" });
  });
});

// 528 calls a method that only a TLS socket has, and so opens no tunnel at a ws:// address. 588 is known to.
test.runIf(needs("gcloud>=588", "ssh"))(
  "gcloud's own tunnel carries OpenSSH through the relay, and resumes",
  async () => {
    const [target] = await boot("gcloud-1");
    const [vm] = await new TpuApi("p").vmNames(target.node);
    const [identity, known] = [join(world.scratch, "key"), join(world.scratch, "known_hosts")];
    writeFileSync(identity, key.private, { mode: 0o600 });
    writeFileSync(known, `${vm} ${target.hostKey}\n`);
    const proxy = `gcloud compute start-iap-tunnel %h %p --listen-on-stdin --project=p --zone=${ZONE} --iap-tunnel-url-override=${world.env.TPU_FLEET_IAP_URL}`;
    const [begun, go] = [join(world.scratch, "begun"), join(world.scratch, "go")];
    // One way at a time, since gcloud can deadlock when both are busy.
    const command = `cat >sent; touch ${begun}; until [ -e ${go} ]; do sleep 0.1; done; cat sent`;
    const options = ["-F", "/dev/null", "-i", identity, `-oUserKnownHostsFile=${known}`, `-oProxyCommand=${proxy}`];
    const sent = randomBytes(2 << 20).toString("hex");
    const before = await counted("iap.reconnect");
    const ran = run("ssh", [...options, "-oBatchMode=yes", `me@${vm}`, command], world.env, sent);
    await Promise.race([ran, eventually(() => existsSync(begun)).toBe(true)]);
    if (!existsSync(begun)) throw new Error(`No tunnel was opened: ${(await ran).stderr}`);
    await world.sandbox.fault("iap", "token");
    // Nothing is sent while gcloud changes connections, which is its own affair and no test of the framing.
    await eventually(() => counted("iap.reconnect")).toBe(before + 1);
    await new Promise((resolve) => setTimeout(resolve, 1000));
    writeFileSync(go, "");
    const { code, stdout, stderr } = await ran;
    expect([code, sha(Buffer.from(stdout))], stderr).toEqual([0, sha(Buffer.from(sent))]);
    expect(await counted("iap.reconnect")).toBe(before + 1);
  },
);
