import { setImmediate as nextTurn } from "node:timers/promises";
import { afterEach, beforeEach, expect, onTestFinished, test, vi } from "vitest";
import { Dialer, hostKeyId } from "../../cloud/ssh/dialer.ts";
import { TpuApi } from "../../cloud/tpu-api/client.ts";
import { groupBy, range } from "../../fleet/collections.ts";
import { configSchema } from "../../fleet/config/schema.ts";
import type { Target } from "../../fleet/host-status.ts";
import type { Desired } from "../../fleet/ledger.ts";
import { generateKeyPair } from "../../sandbox/hosts/keys.ts";
import { remoteCommand } from "../../sandbox/plugins/command/remote.ts";
import { key, tpuApi, ZONE } from "../sandbox/support.ts";
import { startBastion } from "../support/bastion.ts";
import { useSandbox } from "../support/sandbox.ts";

const world = useSandbox({ handshakeLimit: 16 });
const patientMs = 120_000;
beforeEach(() => {
  for (const [name, value] of Object.entries(world.sandbox.env)) vi.stubEnv(name, value);
});
afterEach(() => vi.unstubAllEnvs());

function newDialer(ssh = {}, stored = new Map<string, string>()) {
  const config = configSchema.parse({ quota: {}, ssh: { user: "me", ...ssh } });
  const dialer = new Dialer(new TpuApi("p"), { config, privateKey: key.private } as Desired, stored);
  onTestFinished(() => dialer.close());
  return dialer;
}

async function boot(name: string, fields = {}) {
  const { hosts } = await tpuApi(world.sandbox, "p").boot(name, fields);
  const node = await new TpuApi("p").getNode({ zone: ZONE, name });
  return hosts.map((view) => ({ ...view, host: view.name, node }));
}

async function newBastion() {
  const bastion = await startBastion(world.sandbox.daemon.sshPort);
  onTestFinished(bastion.stop);
  return bastion;
}

const homeOf = (dialer: Dialer, target: Target) =>
  dialer.visit(target, (ssh) => ssh.check({ command: 'printf %s "$HOME"', stdin: "" }, patientMs), patientMs);

/** Lets every host take its turn, in rounds. Gives the hosts that were logging in together in each. */
async function rounds(dialer: Dialer, hosts: string[]) {
  const waiting = new Map<string, () => void>();
  for (const host of hosts) void dialer.inTurn(host, () => new Promise<void>((end) => waiting.set(host, end)));
  const all: string[][] = [];
  for (await nextTurn(); waiting.size > 0; await nextTurn()) {
    all.push([...waiting.keys()]);
    for (const end of waiting.values()) end();
    waiting.clear();
  }
  expect(all.flat().sort()).toEqual(hosts.toSorted());
  return all;
}

test("every host of a pod that drops a 17th handshake is reached at the first try, with one look-up", async () => {
  const targets = await boot("pod-1", { acceleratorType: "v3-256" });
  const dialer = newDialer();
  expect(targets).toHaveLength(32);
  expect(await Promise.all(targets.map((target) => homeOf(dialer, target)))).toEqual(targets.map(({ home }) => home));
  expect((await world.sandbox.requestCounts())["nodes.getGuestAttributes"]).toBe(1);
});

test("logins are bounded at 16 for a slice and 128 for the fleet", async () => {
  const hosts = range(20).flatMap((pod) => range(40).map((worker) => `pod-${pod + 1}-w${worker}`));
  const largest = (groups: Iterable<string[]>) => Math.max(...[...groups].map(({ length }) => length));
  const direct = await rounds(newDialer(), hosts);
  expect(largest(direct)).toBe(128);
  expect(largest(direct.flatMap((round) => [...groupBy(round, (host) => host.split("-w")[0]).values()]))).toBe(16);
});

test("it dials the external address, unless there is none or it is told otherwise", async () => {
  const [open] = await boot("open-1");
  const [closed] = await boot("closed-1", { networkConfig: {} });
  const bastion = (await newBastion()).config;
  const dialled = [{}, { address: "internal" }, { bastion }, { bastion, address: "external" }].map(
    (ssh) => newDialer(ssh).login(open).host,
  );
  expect(dialled).toEqual([open.externalIp, open.internalIp, open.internalIp, open.externalIp]);
  expect(await homeOf(newDialer(), closed)).toBe(closed.home);
});

test("a stale host key is fetched anew, and another machine at the address is refused", async () => {
  const [[ours], [theirs]] = [await boot("ours-1"), await boot("theirs-1")];
  const dialer = newDialer({}, new Map([[hostKeyId(ours.node.id, ours.host), generateKeyPair().public]]));
  expect(await homeOf(dialer, ours)).toBe(ours.home);
  const moved = { ...ours, node: { ...ours.node, workers: theirs.node.workers } };
  await expect(homeOf(dialer, moved)).rejects.toMatchObject({ fault: "stranger" });
});

test("a key that is never accepted is no sign of sickness", async () => {
  const [target] = await boot("locked-1");
  await world.sandbox.fault("refuse-keys", "locked-1");
  const dialer = newDialer();
  await expect(homeOf(dialer, target)).rejects.toMatchObject({
    fault: "denied",
    message: /does not accept the SSH key for me/,
  });
});

test("hosts share one connection to a bastion, which is made again when it drops", async () => {
  const targets = await boot("inner-1", { acceleratorType: "v3-32" });
  const bastion = await newBastion();
  const dialer = newDialer({ bastion: bastion.config });
  expect(await Promise.all(targets.map((target) => homeOf(dialer, target)))).toEqual(targets.map(({ home }) => home));
  expect(bastion.seen.dialled.toSorted()).toEqual(targets.map(({ internalIp }) => internalIp).sort());
  expect(bastion.seen.logins).toBe(1);

  bastion.hangUp();
  await expect(homeOf(dialer, targets[0])).rejects.toMatchObject({ fault: "blocked" });
  await expect.poll(() => homeOf(dialer, targets[0]), { timeout: patientMs }).toBe(targets[0].home);
  expect(bastion.seen.logins).toBe(2);
});

test("a fault of the bastion's is never taken for a silent host", async () => {
  const [target] = await boot("behind-1");
  const bastion = await newBastion();
  const known = new Map([[hostKeyId(target.node.id, target.host), target.hostKey]]);
  const faultWith = (changes = {}) =>
    homeOf(newDialer({ bastion: { ...bastion.config, ...changes } }, known), target).catch(({ fault }) => fault);
  expect(await faultWith({ user: "nobody" })).toBe("blocked");
  expect(await faultWith({ hostKey: generateKeyPair().public })).toBe("blocked");
  await world.sandbox.fault("preempt", "behind-1");
  expect(await faultWith()).toBe("silent");
  bastion.rules.forwarding = false;
  expect(await faultWith()).toBe("blocked");
  bastion.stop();
  expect(await faultWith()).toBe("blocked");
});

test("Pulumi's Commands share our login at a bastion, even one with an RSA key, and leave nothing open", async () => {
  const targets = await boot("lent-1", { acceleratorType: "v3-32" });
  const bastion = await startBastion(world.sandbox.daemon.sshPort, "rsa");
  onTestFinished(bastion.stop);
  const dialer = newDialer({ bastion: bastion.config });
  const step = { name: "n", timeoutMs: undefined, cancelled: new AbortController().signal, log() {} };
  const run = async (connection: object) =>
    (await remoteCommand.create({ connection, create: 'printf %s "$HOME"' }, step)).outputs.stdout;

  for (const target of targets) {
    await homeOf(dialer, target);
    expect(await dialer.lend(target, run)).toBe(target.home);
  }
  expect(bastion.seen.logins).toBe(1);
  await expect.poll(() => bastion.seen.tunnels, { timeout: patientMs }).toBe(0);
});
