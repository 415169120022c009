import { existsSync, mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { beforeAll, describe, expect, test } from "vitest";
import { runnerScript } from "../../host/scripts.ts";
import type { HostView } from "../../sandbox/client.ts";
import { connect, eventually, exec, isAlive, runOn, startJob, tpuApi, useCalmSandbox } from "./support.ts";

/** Less the one file that every host boots with. */
const listHome = "ls --hide=ray_bootstrap_config.yaml";
const world = useCalmSandbox();
let api: ReturnType<typeof tpuApi>;
let host: HostView;

beforeAll(async () => {
  api = tpuApi(world.sandbox, "lab");
  host = (await api.boot("plain")).host;
});

describe("faults", () => {
  test.each([
    ["preempt", "PREEMPTED"],
    ["terminate", "TERMINATED"],
    ["vanish", undefined],
  ] as const)("%s kills a pod's jobs without warning, and no one else's", async (kind, state) => {
    const { hosts } = await api.boot(kind, { acceleratorType: "v4-16" });
    const witness = join(world.scratch, `${kind}-witness`);
    const wary = `bash -c 'trap "touch ${witness}" TERM HUP; sleep 600; touch ${witness}'`;
    const jobs = await Promise.all(hosts.map((one) => startJob(world.sandbox, one, wary)));
    const bystander = await startJob(world.sandbox, host);
    expect(jobs.map(isAlive)).toEqual([true, true]);
    await world.sandbox.fault(kind, `${kind}-w1`);
    expect([...jobs, bystander].map(isAlive)).toEqual([false, false, true]);
    expect([await api.stateOf(kind), existsSync(witness)]).toEqual([state, false]);
    await expect(connect(world.sandbox, hosts[0] as HostView)).rejects.toThrow("ECONNREFUSED");
  });

  test("a delete also ends a child that has dropped its environment", async () => {
    const { host } = await api.boot("deleted");
    await startJob(world.sandbox, host, "bash -c 'env -i setsid sleep 600 & echo $! >child; wait'");
    const child = () => Number(readFileSync(join(host.home, "child"), "utf8"));
    await eventually(() => isAlive(child())).toBe(true);
    const pid = child();
    await api.operate("DELETE", "nodes/deleted");
    expect([isAlive(pid), existsSync(host.home)]).toEqual([false, false]);
  });

  test("a node runs nothing by the time it is listed as DELETING", async () => {
    const job = await startJob(world.sandbox, (await api.boot("leaving")).host);
    await world.sandbox.fault("stuck-deleting", "leaving");
    await api.call("DELETE", "nodes/leaving");
    expect([isAlive(job), await api.stateOf("leaving")]).toEqual([false, "DELETING"]);
  });

  test("reboot keeps the disk and wipe does not", async () => {
    const before = (await api.boot("rebooted")).host;
    const job = await startJob(world.sandbox, before);
    const client = await connect(world.sandbox, before);
    await exec(client, "touch kept $TMPDIR/lost");
    const dropped = new Promise<void>((resolve) => client.on("close", resolve));
    await world.sandbox.fault("reboot", "rebooted");
    await dropped;
    expect([isAlive(job), await runOn(world.sandbox, before, `${listHome}; ls $TMPDIR`)]).toEqual([false, "kept"]);

    await world.sandbox.fault("wipe", "rebooted");
    const after = (await api.view("rebooted")).host;
    expect([after.externalIp, await runOn(world.sandbox, after, listHome)]).toEqual([before.externalIp, ""]);
    expect(after.hostKey).not.toBe(before.hostKey);
  });

  test("a reboot starts the pulse again, with no one logging in", async () => {
    const { host } = await api.boot("pulsing");
    mkdirSync(join(host.home, ".tpu-fleet"));
    writeFileSync(join(host.home, ".tpu-fleet/runner"), runnerScript());
    await runOn(
      world.sandbox,
      host,
      `printf 'identity "host":"h","node":"1"\\nend\\n' | bash ~/.tpu-fleet/runner init 1 10000`,
    );
    const pulse = async () => {
      // Seldom, or these reads would use up the queries that the pulse needs.
      await sleep(1500);
      const answer = await api.call("POST", "nodes/pulsing:getGuestAttributes", { queryPath: "tpu-fleet/" });
      return answer.guestAttributes?.[0].queryValue.items?.[0].value;
    };
    let before = "";
    await eventually(async () => (before = await pulse())).toMatch(/-1$/);
    await world.sandbox.fault("reboot", "pulsing");
    await eventually(async () => (await pulse()) ?? before).not.toBe(before);
  });

  test("maintenance keeps the node but not its disks or addresses", async () => {
    const before = await api.boot("mended");
    await runOn(world.sandbox, before.host, "touch lost");
    await world.sandbox.configure({ maintenanceMs: 50 });
    await world.sandbox.fault("maintenance", "mended");
    await eventually(() => api.stateOf("mended")).toBe("READY");
    const after = await api.view("mended");
    expect([after.id, await runOn(world.sandbox, after.host, listHome)]).toEqual([before.id, ""]);
    expect(after.host.externalIp).not.toBe(before.host.externalIp);

    await world.sandbox.configure({ maintenanceMs: 600_000 });
    await world.sandbox.fault("maintenance", "mended");
    expect(await api.get("nodes/mended")).toMatchObject({ state: "REPAIRING", health: "UNHEALTHY_MAINTENANCE" });
  });

  test("a silent host answers nothing while its jobs run on, and everything once cleared", async () => {
    const job = await startJob(world.sandbox, host);
    const client = await connect(world.sandbox, host);
    await world.sandbox.fault("silence", "plain");
    const answers = [exec(client, "echo old"), runOn(world.sandbox, host, "echo new")];
    await expect(connect(world.sandbox, host, { readyTimeout: 300 })).rejects.toThrow("Timed out");
    expect(await Promise.race([...answers, sleep(100, "nothing")])).toBe("nothing");
    expect([isAlive(job), await api.stateOf("plain")]).toEqual([true, "READY"]);
    await world.sandbox.fault("clear");
    expect(await Promise.all(answers)).toEqual(["old", "new"]);
    client.end();
  });

  test("a frozen host does nothing until it is cleared, and what it published can still be read", async () => {
    const frozen = (await api.boot("frozen")).host;
    const url = "http://$GCE_METADATA_IP/computeMetadata/v1/instance/guest-attributes/mine/word";
    await runOn(world.sandbox, frozen, `curl -sf --noproxy '*' -X PUT -d hello -H Metadata-Flavor:Google ${url}`);
    const job = await startJob(world.sandbox, frozen, "bash -c 'while sleep 0.02; do echo >>ticks; done'");
    const ticks = () => readFileSync(join(frozen.home, "ticks")).length;
    await eventually(ticks).toBeGreaterThan(0);
    await world.sandbox.fault("freeze", "frozen");
    const before = ticks();
    await expect(connect(world.sandbox, frozen, { readyTimeout: 300 })).rejects.toThrow("Timed out");
    expect([ticks(), isAlive(job), await api.stateOf("frozen")]).toEqual([before, true, "READY"]);
    const read = await api.call("POST", "nodes/frozen:getGuestAttributes", { queryPath: "mine/" });
    expect(JSON.stringify(read)).toContain('{"namespace":"mine","key":"word","value":"hello"}');
    await world.sandbox.fault("clear", "frozen");
    await eventually(ticks).toBeGreaterThan(before);

    await world.sandbox.fault("freeze", "frozen");
    await world.sandbox.fault("reboot", "frozen");
    expect([isAlive(job), await runOn(world.sandbox, frozen, "echo back")]).toEqual([false, "back"]);
  });

  test("an unhealthy node's hosts are dead for good, and only its health says so", async () => {
    const dying = (await api.boot("unwell")).host;
    const job = await startJob(world.sandbox, dying);
    await world.sandbox.fault("unhealthy", "unwell");
    await world.sandbox.fault("clear");
    expect(isAlive(job)).toBe(false);
    expect(await api.get("nodes/unwell")).toMatchObject({ state: "READY", health: "UNHEALTHY_MAINTENANCE" });
    await expect(connect(world.sandbox, dying)).rejects.toThrow("ECONNREFUSED");
  });

  test("a silence ends with its node", async () => {
    await api.boot("mute");
    await world.sandbox.fault("silence", "mute");
    await api.operate("DELETE", "nodes/mute");
    expect(await runOn(world.sandbox, (await api.boot("mute")).host, "echo back")).toBe("back");
  });
});
