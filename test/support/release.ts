// The project whose state is kept in test/fixtures, for each release.
import { cpSync } from "node:fs";
import { join } from "node:path";
import { packageRoot } from "../../host/package-root.ts";
import { Project } from "./project.ts";
import type { TestSandbox } from "./world.ts";

export const fixtures = join(packageRoot, "test/fixtures");

const folders = ["bin", "cli", "cloud", "components", "control", "fleet", "host", "sandbox", "stack", "watchdog"];
export const sourceParts = [...folders, "index.ts", "package.json"];

/** With a copy of today's source inside it, so that the paths in its state are the same on every machine. */
export async function releasedProject(world: TestSandbox, config: object) {
  const project = await Project.create(world, config);
  for (const part of sourceParts) cpSync(join(packageRoot, part), join(project.dir, part), { recursive: true });
  return project;
}
