// Real OpenSSH with the tight limits that a hardened image has.
import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdirSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { createServer } from "node:net";
import { tmpdir, userInfo } from "node:os";
import { join } from "node:path";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import type { Connection } from "../../cloud/ssh/connection.ts";
import { Dialer, hostKeyId } from "../../cloud/ssh/dialer.ts";
import { range } from "../../fleet/collections.ts";
import { configSchema } from "../../fleet/config/schema.ts";
import { generateKeyPair } from "../../sandbox/hosts/keys.ts";
import { listen } from "../../sandbox/http.ts";
import { eventually, key } from "../sandbox/support.ts";
import { needs, which } from "../support/programs.ts";

const patientMs = 120_000;
const target = { host: "vm-1", node: { id: "1", workers: [{ internal: "127.0.0.1" }] } };

async function startSshd(limit: string) {
  const [folder, hostKey, spare] = [mkdtempSync(join(tmpdir(), "sshd-")), generateKeyPair(), createServer()];
  writeFileSync(join(folder, "host"), hostKey.private, { mode: 0o600 });
  writeFileSync(join(folder, "keys"), key.public);
  // Started by root, sshd insists on this folder, which only its service makes.
  if (userInfo().uid === 0) mkdirSync("/run/sshd", { recursive: true });
  const port = await listen(spare, "127.0.0.1");
  await once(spare.close(), "close");
  const options = [limit, `ListenAddress=127.0.0.1:${port}`, `AuthorizedKeysFile=${folder}/keys`];
  const flags = [...options, "StrictModes=no", "PidFile=none", "LogLevel=VERBOSE"].map((option) => `-o${option}`);
  const sshd = spawn(which("sshd") as string, ["-De", "-f", "/dev/null", "-h", join(folder, "host"), ...flags]);
  let log = "";
  sshd.stderr.on("data", (chunk) => (log += chunk));
  vi.stubEnv("TPU_FLEET_SSH_PORT", String(port));
  onTestFinished(() => {
    sshd.kill();
    vi.unstubAllEnvs();
    rmSync(folder, { recursive: true });
  });
  await eventually(() => log).toContain("Server listening");

  const config = configSchema.parse({ quota: {}, ssh: { user: userInfo().username } });
  const known = new Map([[hostKeyId("1", "vm-1"), hostKey.public]]);
  const ran = join(folder, "ran");
  return {
    dialer: new Dialer({}, { config, privateKey: key.private }, known),
    log: () => log,
    note: (ssh: Connection, n: number) => ssh.check({ command: `cat >>${ran}`, stdin: `${n}\n` }, patientMs),
    noted: () => readFileSync(ran, "utf8").split("\n").filter(Boolean).map(Number).sort(),
  };
}

describe.runIf(needs("sshd"))("sshd", () => {
  test.each([1, 2])("with MaxSessions %i, commands run once each beside one that stays", async (most) => {
    const { dialer, log, note, noted } = await startSshd(`MaxSessions=${most}`);
    await dialer.visit(
      target,
      async (ssh) => {
        ssh.run({ command: "cat", stdin: "" }, { keepStdinOpen: true }).catch(() => {});
        await Promise.all(range(3).map((n) => note(ssh, n)));
      },
      patientMs,
    );
    expect([noted(), log()]).toEqual([range(3), expect.stringContaining("no more sessions")]);
  });

  test("one that allows no session is named, and is no silent host", async () => {
    const { dialer, note } = await startSshd("MaxSessions=0");
    await expect(dialer.visit(target, (ssh) => note(ssh, 0), patientMs)).rejects.toMatchObject({
      fault: "blocked",
      message: expect.stringContaining("MaxSessions"),
    });
  });

  test("with MaxStartups 2, six logins at once all get in", async () => {
    const { dialer, log, note, noted } = await startSshd("MaxStartups=2");
    await Promise.all(range(6).map((n) => dialer.visit(target, (ssh) => note(ssh, n), patientMs)));
    expect([noted(), log()]).toEqual([range(6), expect.stringMatching(/MaxStartups/i)]);
  });
});
