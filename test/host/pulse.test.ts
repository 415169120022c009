import { rmSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { watch } from "../../host/protocol.ts";
import { eventually, localHost, retire } from "./local-host.ts";

test("one writer keeps the pulse changing: it outlives jobs, and is started again if it dies", async () => {
  const host = await localHost();
  const { pulses } = host.google;
  const beats = (more: number, from = pulses.length) =>
    eventually(() => expect(pulses.length).toBeGreaterThanOrEqual(from + more));
  host.editRunner("pulse_seconds=20", "pulse_seconds=0.05");
  await Promise.all([1, 2, 3].map(() => host.ok(host.initCall([]))));
  const job = await host.launch({ command: "sleep 600" });
  await host.ok(retire(job.replica));
  await beats(3);
  await eventually(() => expect(host.writers()).toHaveLength(1));

  const [first] = host.writers();
  host.open(watch(0.1));
  process.kill(Number(first), "SIGKILL");
  await beats(5);
  await eventually(() => expect(host.writers()).toEqual([expect.not.stringMatching(`^${first}$`)]));
  expect(new Set(pulses).size).toBe(pulses.length);

  rmSync(join(host.home, ".tpu-fleet"), { recursive: true, maxRetries: 3 });
  await eventually(() => expect(host.writers()).toEqual([]));
});
