import { existsSync, readFileSync } from "node:fs";
import { homedir } from "node:os";
import { basename, dirname, join, resolve } from "node:path";
import { FolderStore } from "../cloud/storage/folder.ts";
import { UserError } from "../fleet/errors.ts";

const projectFile = (folder: string): string | undefined =>
  ["Pulumi.yaml", "Pulumi.yml"].map((name) => join(folder, name)).find((file) => existsSync(file));

/** The nearest folder with a Pulumi.yaml, as Pulumi finds it; failing that, the current one. */
export function projectRoot(): string {
  for (let folder = process.cwd(); folder !== dirname(folder); folder = dirname(folder))
    if (projectFile(folder)) return folder;
  return process.cwd();
}

/** Where a role's `workdir` is on this machine. */
export const workdirPath = (from: string, workdir: string): string =>
  resolve(from, workdir.replace(/^~(?=\/|$)/, homedir()));

export async function projectName(): Promise<string> {
  const file = projectFile(projectRoot());
  const name: unknown = file && (await import("yaml")).parse(readFileSync(file, "utf8"), { logLevel: "silent" })?.name;
  if (typeof name !== "string")
    throw new UserError("There is no Pulumi project here. Go to its folder, or start one with tpu-fleet init.");
  return name;
}

/** The folder on this machine for a stack's working files. Nothing in it is missed if it is lost. */
export function homeOf(pulumiProject: string, stack: string): FolderStore {
  const root = resolve(process.env.TPU_FLEET_HOME || join(projectRoot(), ".tpu-fleet"));
  return new FolderStore(join(root, pulumiProject, basename(stack)), false);
}
