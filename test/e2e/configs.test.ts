// The examples that are only a config, and that cannot be run without a TPU.
import { readFileSync } from "node:fs";
import { expect, test } from "vitest";
import { parse } from "yaml";
import { Project } from "../support/project.ts";
import { useSandbox } from "../support/sandbox.ts";

const world = useSandbox();

test("maxtext, vllm and dev preview cleanly, as one fleet to save two runs", async () => {
  const configs = ["maxtext", "vllm", "dev"].map(
    (name) => parse(readFileSync(`examples/${name}/Pulumi.example.yaml`, "utf8")).config,
  );
  const [quota, deployments] = [{}, {}];
  for (const { "tpu-fleet:quota": pools, "tpu-fleet:deployments": own, ...rest } of configs) {
    expect(Object.keys(rest)).toEqual(["gcp:project"]);
    // Alone, a role has the only pool.
    for (const role of Object.values(own).flatMap(({ roles }) => Object.values(roles))) role.pool = Object.keys(pools);
    Object.assign(quota, pools);
    Object.assign(deployments, own);
  }
  const { output } = await (await Project.create(world, { quota, deployments })).must("pulumi", "preview");
  expect(output).toContain("21 chips");
  expect(output).not.toMatch(/warning|error/i);
});
