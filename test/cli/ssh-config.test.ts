// The entries, with the system's ssh and rsync, on nodes that are made without Pulumi.
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { afterEach, beforeEach, describe, expect, onTestFinished, test, vi } from "vitest";
import { entryFor } from "../../cli/ssh-config/command.ts";
import { Keyring } from "../../cli/ssh-config/keyring.ts";
import { ownerLabel } from "../../fleet/cloud.ts";
import { configSchema } from "../../fleet/config/schema.ts";
import { key, run, tpuApi, ZONE } from "../sandbox/support.ts";
import { startBastion } from "../support/bastion.ts";
import { needs } from "../support/programs.ts";
import { useSandbox } from "../support/sandbox.ts";

const world = useSandbox({ reuseAddresses: false });
const otherZone = "us-central1-a";
beforeEach(() => {
  for (const [name, value] of Object.entries(world.sandbox.env)) vi.stubEnv(name, value);
});
afterEach(() => vi.unstubAllEnvs());

const boot = async (name: string, zone = ZONE, owner = "ours") =>
  (await tpuApi(world.sandbox, "p", zone).boot(name, { labels: { [ownerLabel]: owner } })).host;
const attributeReads = async () => (await world.sandbox.requestCounts())["nodes.getGuestAttributes"];

async function entriesFor(pool: string, ssh = {}) {
  const quota = { [pool]: { acceleratorType: "v3-8", zone: [ZONE, otherZone] } };
  const config = configSchema.parse({ quota, ssh: { user: "me", ...ssh } });
  const ledger = { stack: "lab", owner: "ours", desired: { project: "p", config, privateKey: key.private } };
  const keyring = new Keyring(join(world.scratch, `it's 100% ${pool}`));
  await keyring.issue(ledger);
  const file = join(world.scratch, pool);
  writeFileSync(file, entryFor(`${pool}-1`, ledger, keyring));
  const env = { GOOGLE_OAUTH_ACCESS_TOKEN: world.env.GOOGLE_OAUTH_ACCESS_TOKEN, PATH: "/usr/bin:/bin" };
  return {
    pwd: () => run("ssh", ["-F", file, "-oBatchMode=yes", `${pool}-1`, "pwd"], env),
    rsync: (...paths: string[]) => run("rsync", ["-e", `ssh -F ${file}`, ...paths], env),
  };
}

describe.runIf(needs("ssh", "rsync"))("an entry", () => {
  test.each(["direct", "bastion", "iap"])("%s: follows its host through a wipe and to another zone", async (way) => {
    const bastion = await startBastion(world.sandbox.daemon.sshPort);
    onTestFinished(bastion.stop);
    const { pwd, rsync } = await entriesFor(way, { bastion: { bastion: bastion.config }, iap: { iap: true } }[way]);
    const [name, at] = [`${way}-1`, ({ home }) => ({ code: 0, stdout: `${home}\n`, stderr: "" })];
    const first = await boot(name);
    expect(await pwd()).toEqual(at(first));
    expect(bastion.seen.logins).toBe(way === "bastion" ? 1 : 0);

    const reads = await attributeReads();
    expect(await rsync(import.meta.filename, `${name}:copy`)).toMatchObject({ code: 0, stderr: "" });
    expect(readFileSync(join(first.home, "copy"))).toEqual(readFileSync(import.meta.filename));
    expect(await attributeReads()).toBe(reads);

    await world.sandbox.fault("wipe", name);
    expect(await pwd()).toEqual(at(first));
    await world.sandbox.fault("preempt", name);
    expect((await pwd()).stderr).toContain(`error: ${name}: the slice is PREEMPTED`);
    await world.sandbox.fault("vanish", name);
    const second = await boot(name, otherZone);
    expect(await pwd()).toEqual(at(second));
  });

  test("leads to no other stack's node", async () => {
    await boot("shared-1", ZONE, "theirs");
    const { code, stderr } = await (await entriesFor("shared")).pwd();
    expect([code, stderr]).toEqual([255, expect.stringContaining("the slice does not exist just now")]);
  });

  test("has ssh refuse a host key other than the one that was found", async () => {
    await boot("checked-1");
    const { pwd } = await entriesFor("checked");
    const file = join(world.scratch, "checked");
    writeFileSync(join(world.scratch, "wrong"), `checked-1 ${key.public}\n`);
    writeFileSync(file, readFileSync(file, "utf8").replace(/(UserKnownHostsFile) .*/, `$1 ${world.scratch}/wrong`));
    expect((await pwd()).stderr).toContain("Host key verification failed");
  });
});
