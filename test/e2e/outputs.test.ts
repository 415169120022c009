// A program that makes a resource of its own from the fleet's hosts.
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { library, Project, zone } from "../support/project.ts";
import { useSandbox } from "../support/sandbox.ts";

const world = useSandbox({ reuseAddresses: false });

test("it gets their addresses, is reported as stale once a repair changes one, and is put right by up", async () => {
  const project = await Project.create(world, { quota: { a: { acceleratorType: "v3-8", zone, capacity: "spot" } } });
  project.write(
    "index.ts",
    `import { Command } from "@pulumi/command/local/command.js";
    import { Fleet, fleetConfig } from ${JSON.stringify(library)};
    const fleet = new Fleet("fleet", fleetConfig());
    new Command("record", { create: "cat >record", stdin: fleet.hosts[0].externalIp });
    export const zones = fleet.slices.apply((slices) => slices.map(({ name, zone }) => name + " " + zone));`,
  );
  const record = () => readFileSync(join(project.dir, "record"), "utf8");
  const address = async () => (await world.sandbox.nodes())[0].hosts[0].externalIp;
  expect((await project.up()).stdout).toContain(`a-1 ${zone}`);
  const first = await address();
  expect(record()).toBe(first);

  await world.sandbox.fault("preempt", "a-1");
  expect((await project.must("tpu-fleet", "watch", "--once")).stdout).toMatch(
    /a-1 changed .* is stale; .*tpu-fleet up/,
  );
  expect([record(), await address()]).toEqual([first, expect.not.stringMatching(`^${first}$`)]);

  await project.up();
  expect(record()).toBe(await address());
  expect(JSON.parse((await project.must("tpu-fleet", "status", "--json")).stdout).troubles).toEqual([]);
});
