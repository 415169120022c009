// Work that a command hands to a real systemd.
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { installRunner } from "../../host/protocol.ts";
import { canRunSystemd, startRealHost } from "../support/real-host.ts";
import { logIn } from "./ssh-host.ts";

describe.runIf(canRunSystemd())("on real systemd", () => {
  let machine: Awaited<ReturnType<typeof startRealHost>>;
  let host: Awaited<ReturnType<typeof logIn>>;
  beforeAll(async () => {
    machine = await startRealHost({ systemd: true });
    // A closed port, so that no metadata server is looked up.
    machine.setEnvironment({ GCE_METADATA_IP: "127.0.0.1:9" });
    host = await logIn(machine);
    await host.ok(installRunner());
  });
  afterAll(() => machine?.stop());

  test.each([
    ["sudo systemd-run --unit trainer sleep 600", { exitCode: 78, cause: expect.stringContaining("trainer.service") }],
    ["sudo systemd-run --wait sleep 0.2", { exitCode: 0 }],
    ["systemctl is-active ssh || true\necho systemctl start trainer", { exitCode: 0 }],
  ])("%j", async (command, outcome) => {
    await host.launch({ command, hash: `h${command.length}` });
    expect(await host.ended(), await host.log()).toMatchObject(outcome);
  });
});
