// Users run the built package. A checkout would add the time and memory of compiling its sources to every command.
import { cpSync, mkdirSync, symlinkSync } from "node:fs";
import { delimiter, join } from "node:path";
import { packageRoot } from "../host/package-root.ts";
import { Project } from "../test/support/project.ts";
import type { TestSandbox } from "../test/support/world.ts";

/** The program that `tpu-fleet init` writes, on a copy of the package. */
export async function installedProject(world: TestSandbox, config: object) {
  const copy = join(world.scratch, "node_modules/tpu-fleet");
  for (const part of ["package.json", "bin", "dist", "host"])
    cpSync(join(packageRoot, part), join(copy, part), { recursive: true });
  symlinkSync(join(packageRoot, "node_modules"), join(copy, "node_modules"));
  const bin = join(world.scratch, "bin");
  mkdirSync(bin);
  symlinkSync(join(copy, "bin/tpu-fleet.js"), join(bin, "tpu-fleet"));
  world.env.PATH = [bin, world.env.PATH].join(delimiter);

  const project = await Project.create(world, config);
  cpSync(join(packageRoot, "templates/index.ts"), join(project.dir, "index.ts"));
  return project;
}
