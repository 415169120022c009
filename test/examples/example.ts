import { cpSync, readFileSync } from "node:fs";
import { networkInterfaces } from "node:os";
import { join } from "node:path";
import { expect } from "vitest";
import { parse } from "yaml";
import { packageRoot } from "../../host/package-root.ts";
import { Project } from "../support/project.ts";
import type { TestSandbox } from "../support/sandbox.ts";

export function expectOnlyLoopback() {
  expect(Object.keys(networkInterfaces()), "run this through `npm run test:examples`").toEqual(["lo"]);
}

/** The example's own config and code, with a folder for its checkpoints and a watchdog that is quick to act. */
export async function openExample(world: TestSandbox, name: string, code = "src") {
  expectOnlyLoopback();
  const folder = join(packageRoot, "examples", name);
  const text = readFileSync(join(folder, "Pulumi.example.yaml"), "utf8");
  const { config } = parse(text.replace("gs://my-bucket/checkpoints", join(world.scratch, "checkpoints")));
  const ours = Object.entries(config).flatMap(([key, value]) =>
    key.startsWith("tpu-fleet:") ? [[key.replace("tpu-fleet:", ""), value]] : [],
  );
  const settings = { ...Object.fromEntries(ours), watchdog: { poll: "1s", backoff: "1s" } };
  const project = await Project.create(world, settings, "example");
  cpSync(join(folder, code), join(project.dir, code), { recursive: true });
  return { project, settings };
}
