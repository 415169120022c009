import { randomBytes } from "node:crypto";
import { once } from "node:events";
import { existsSync, readdirSync, readFileSync, writeFileSync } from "node:fs";
import { connect as dial } from "node:net";
import { join } from "node:path";
import ssh2 from "ssh2";
import { beforeAll, describe, expect, test } from "vitest";
import type { HostView } from "../../sandbox/client.ts";
import { generateKeyPair } from "../../sandbox/hosts/keys.ts";
import { needs } from "../support/programs.ts";
import { connect, eventually, exec, isAlive, key, run, runOn, tpuApi, useCalmSandbox } from "./support.ts";

const world = useCalmSandbox();
const REFUSED = "authentication methods failed";
let api: ReturnType<typeof tpuApi>;
let host: HostView;

beforeAll(async () => {
  api = tpuApi(world.sandbox, "lab");
  host = (await api.boot("plain")).host;
});

test("every generated key can be read", () => {
  const keys = Array.from({ length: 1000 }, generateKeyPair);
  expect(keys.filter((pair) => ssh2.utils.parseKey(pair.private) instanceof Error)).toEqual([]);
});

describe("logging in", () => {
  test("takes the user and key in the node's current metadata", async () => {
    const { host } = await api.boot("keyed");
    const other = generateKeyPair();
    await expect(connect(world.sandbox, host, { privateKey: other.private })).rejects.toThrow(REFUSED);
    await expect(connect(world.sandbox, host, { username: "root" })).rejects.toThrow(REFUSED);
    await api.operate("PATCH", "nodes/keyed?updateMask=metadata", {
      metadata: { "ssh-keys": `you:${other.public} laptop` },
    });
    await expect(connect(world.sandbox, host)).rejects.toThrow(REFUSED);
    const asYou = { username: "you", privateKey: other.private, host: host.internalIp };
    expect(await runOn(world.sandbox, host, "echo $USER", asYou)).toBe("you");
  });

  test("guest attributes hold each worker's host key", async () => {
    const { hosts } = await api.boot("attested", { acceleratorType: "v4-16" });
    const answer = await api.call("POST", "nodes/attested:getGuestAttributes", { queryPath: "hostkeys/" });
    expect(answer.guestAttributes).toMatchObject(
      hosts.map(({ hostKey }) => ({ queryValue: { items: [{ key: "ssh-ed25519", value: hostKey.split(" ")[1] }] } })),
    );
  });

  test("keys can come late or never", async () => {
    await world.sandbox.configure({ keyDelayMs: 600_000 });
    await expect(connect(world.sandbox, host)).rejects.toThrow(REFUSED);
    await world.sandbox.configure({ keyDelayMs: 0 });
    await world.sandbox.fault("refuse-keys", "plain");
    await expect(connect(world.sandbox, host)).rejects.toThrow(REFUSED);
  });

  test("one host can boot late under a READY node", async () => {
    await world.sandbox.fault("late-boot", "late-w1");
    const { state, hosts } = await api.boot("late", { acceleratorType: "v4-16" });
    const [early, late] = hosts as [HostView, HostView];
    expect([state, await runOn(world.sandbox, early, "echo up")]).toEqual(["READY", "up"]);
    await expect(connect(world.sandbox, late)).rejects.toThrow("ECONNREFUSED");
    await world.sandbox.fault("clear");
    await eventually(() => runOn(world.sandbox, late, "echo up")).toBe("up");
  });

  test("a slice drops handshakes above its limit", async () => {
    const { hosts } = await api.boot("crowded", { acceleratorType: "v4-16" });
    const [first, second] = hosts as [HostView, HostView];
    await world.sandbox.configure({ handshakeLimit: 1 });
    const loggedIn = await connect(world.sandbox, first);
    const dawdler = dial(world.sandbox.daemon.sshPort, first.internalIp);
    await once(dawdler, "data");
    await expect(connect(world.sandbox, second)).rejects.toThrow();
    dawdler.destroy();
    await eventually(() => runOn(world.sandbox, second, "echo in")).toBe("in");
    loggedIn.end();
  });
});

describe("a session", () => {
  test("has a clean environment, its own home and no sudo", async () => {
    const client = await connect(world.sandbox, host);
    const env = await exec(client, "env", { env: { LC_TIME: "C", SMUGGLED: "1" } });
    expect(env).toContain("LC_TIME=C");
    expect(env).not.toMatch(/SMUGGLED|VITEST/);
    expect(await exec(client, "echo $PWD $HOME")).toBe(`${host.home} ${host.home}`);
    expect(await exec(client, "sudo true 2>&1; echo $?")).toBe("sudo: not available on a sandbox host\n1");
    client.end();
  });

  test("outlives its connection unless it has a terminal", async () => {
    const client = await connect(world.sandbox, host);
    exec(client, "echo $$ >piped; cat; touch input-ended; sleep 600");
    exec(client, "echo $$ >on-terminal; sleep 600", { pty: true });
    const pidIn = (file: string) => Number(readFileSync(join(host.home, file), "utf8"));
    await eventually(() => pidIn("piped") * pidIn("on-terminal")).toBeGreaterThan(0);
    client.destroy();
    await eventually(() => isAlive(pidIn("on-terminal"))).toBe(false);
    await eventually(() => existsSync(join(host.home, "input-ended"))).toBe(true);
    expect(isAlive(pidIn("piped"))).toBe(true);
  });

  test("leaves no file open in the daemon", async () => {
    const open = () => readdirSync(`/proc/${world.sandbox.daemon.pid}/fd`).length;
    const client = await connect(world.sandbox, host);
    const before = open();
    // As many as use up whole batches of spare pipes.
    for (let session = 0; session < 48; session++) await exec(client, "true");
    await eventually(open).toBeLessThanOrEqual(before);
    client.end();
  });

  test("forwards to loopback addresses only", async () => {
    const client = await connect(world.sandbox, host);
    const opened = (to: string) =>
      new Promise((resolve) => client.forwardOut("", 0, to, world.sandbox.daemon.apiPort, (error) => resolve(!error)));
    // Were 0.0.0.0 let through, it would reach the sandbox's own API.
    expect([await opened("localhost"), await opened("0.0.0.0")]).toEqual([true, false]);
    client.end();
  });
});

describe.runIf(needs("ssh", "rsync", "script"))("OpenSSH's client", () => {
  let config: string;
  const ssh = (args: string[], input?: string) => run("ssh", ["-F", config, ...args], world.env, input);

  beforeAll(async () => {
    const inner = (await api.boot("inner", { networkConfig: {} })).host;
    const file = (name: string, text: string) => {
      writeFileSync(join(world.scratch, name), text, { mode: 0o600 });
      return join(world.scratch, name);
    };
    config = file(
      "config",
      `Host plain\nHostName ${host.externalIp}\nHostKeyAlias plain
       Host inner\nHostName ${inner.internalIp}\nHostKeyAlias inner\nProxyJump plain
       Host *\nUser me\nPort ${world.sandbox.daemon.sshPort}\nBatchMode yes\nIdentityFile ${file("key", key.private)}
       UserKnownHostsFile ${file("known", `plain ${host.hostKey}\ninner ${inner.hostKey}\n`)}\n`,
    );
  });

  test("gets input, both outputs and the exit status through real pipes", async () => {
    expect(await ssh(["plain", "cat /dev/stdin; echo oops >/dev/stderr; exit 7"], "héllo")).toEqual({
      code: 7,
      stdout: "héllo",
      stderr: "oops\n",
    });
    expect(await ssh(["plain", "echo unread"], "x".repeat(8_000_000))).toMatchObject({ code: 0, stdout: "unread\n" });
  });

  test("loses nothing when both outputs wait for a slow reader", async () => {
    const both = "seq 900000 >&2 & seq 900000; wait";
    const slowly =
      '{ ssh -F "$0" plain "$1" | { sleep 0.3; cksum >&3; }; } 3>&1 2> >(sleep 0.6; cksum); wait; seq 900000 | cksum';
    const sums = (await run("bash", ["-c", slowly, config, both], world.env)).stdout.trim().split("\n");
    expect(sums).toEqual([sums[0], sums[0], sums[0]]);
  });

  test("gets a terminal, a shell and a bastion", async () => {
    expect(await ssh(["-tt", "plain", "tty; exit 3"])).toMatchObject({
      code: 3,
      stdout: expect.stringContaining("/dev/pts/"),
    });
    expect((await ssh(["-T", "plain"], "echo $((6 * 7))\n")).stdout).toBe("42\n");
    expect((await ssh(["inner", "pwd"])).stdout.trim()).toBe((await api.view("inner")).host.home);
  });

  test("carries rsync both ways", async () => {
    const data = randomBytes(12_000_000);
    writeFileSync(join(world.scratch, "out"), data);
    const rsync = (from: string, to: string) => run("rsync", ["-e", `ssh -F ${config}`, from, to], world.env);
    expect(await rsync(join(world.scratch, "out"), "inner:copy")).toMatchObject({ code: 0 });
    expect(await rsync("inner:copy", join(world.scratch, "back"))).toMatchObject({ code: 0 });
    expect(readFileSync(join(world.scratch, "back")).equals(data)).toBe(true);
  });
});

describe("the metadata server", () => {
  async function metadataOf(host: HostView) {
    const root = `http://${await runOn(world.sandbox, host, "echo $GCE_METADATA_IP")}/computeMetadata/v1/`;
    const get = (path: string) => fetch(root + path, { headers: { "Metadata-Flavor": "Google" } });
    return { root, get, text: async (path: string) => (await get(path)).text() };
  }

  test("tells a worker its place in the pod", async () => {
    const { hosts } = await api.boot("pod", { acceleratorType: "v3-32" });
    const { root, get, text } = await metadataOf(hosts[3] as HostView);
    expect(await text("instance/attributes/agent-worker-number")).toBe("3");
    expect(await text("instance/attributes/tpu-env")).toContain("\nHOST_BOUNDS: '2,2,1'\n");
    const peers = (await text("instance/attributes/worker-network-endpoints")).split(",");
    expect(peers.map((peer) => peer.split(":")[2])).toEqual(hosts.map(({ internalIp }) => internalIp));
    expect(await text("project/project-id")).toBe("lab");
    expect(await text("instance/service-accounts/default/token")).toContain(world.env.GOOGLE_OAUTH_ACCESS_TOKEN);
    expect([
      (await get("instance/attributes/absent")).status,
      (await fetch(`${root}instance/preempted`)).status,
    ]).toEqual([404, 403]);
  });

  test.each([
    ["notice", "preempted", "FALSE", "TRUE"],
    ["maintenance-notice", "maintenance-event", "NONE", "TERMINATE_ON_HOST_MAINTENANCE"],
  ] as const)("wakes a waiting client on a %s", async (kind, path, calm, announced) => {
    const { get, text } = await metadataOf(host);
    const wait = `instance/${path}?wait_for_change=true&last_etag=${(await get(`instance/${path}`)).headers.get("etag")}`;
    const waiting = text(wait);
    expect(await text(`${wait}&timeout_sec=0.2`)).toBe(calm);
    await world.sandbox.fault(kind, "plain");
    expect([await waiting, await text(wait), await api.stateOf("plain")]).toEqual([announced, announced, "READY"]);
    await world.sandbox.fault("clear");
    expect(await text(`instance/${path}`)).toBe(calm);
  });
});
