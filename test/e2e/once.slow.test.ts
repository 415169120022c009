import { expect, test } from "vitest";
import { idleJob, Project, zone } from "../support/project.ts";
import { useSandbox } from "../support/sandbox.ts";

const world = useSandbox();

test("watch --once waits out a back-off, and ends with the job running", async () => {
  const project = await Project.create(world, {
    quota: { a: { acceleratorType: "v3-8", zone } },
    watchdog: { backoff: "4s" },
    deployments: { d: { roles: { r: { setup: "true", command: idleJob } } } },
  });
  await project.up();
  await project.awaitJobs(1);

  // The first interruption is mended at once, and only the second has a back-off.
  for (const wait of [/up and restarting it$/m, /up and restarting it in \d+s$/m]) {
    await world.sandbox.fault("reboot", "a-1");
    const { output } = await project.must("tpu-fleet", "watch", "--once");
    expect(output).toMatch(wait);
    await project.awaitJobs(1);
  }
});
