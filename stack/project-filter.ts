import { readFileSync, realpathSync, statSync } from "node:fs";
import { join, normalize, relative } from "node:path";
import { z } from "zod";
import type { Filter } from "../cloud/workdir/contents.ts";
import { passphrasesIn } from "../cloud/workdir/credentials.ts";
import { parseJson } from "../fleet/collections.ts";
import { projectRoot } from "./project.ts";

export const manifests = ["package.json", "package-lock.json"];
const settingsOrPackage = /^(Pulumi(\.[^/]+)?\.(ya?ml|json)|vendor\/tpu-fleet-\d[^/]*\.tgz)$/;

const packages = z.record(z.string().regex(/^(tpu-fleet|@pulumi\/.+|tsx|typescript|@types\/node)$/), z.string());
/** With any other key or package, a job may have a use for the file. */
const fleetOnlyManifest = z.strictObject({
  private: z.boolean().optional(),
  type: z.string().optional(),
  dependencies: packages.refine((listed) => "tpu-fleet" in listed),
  devDependencies: packages.optional(),
  allowScripts: z.unknown().optional(),
});

const textOf = (file: string): string =>
  statSync(file, { throwIfNoEntry: false })?.isFile() ? readFileSync(file, "utf8") : "";

/** The Pulumi program's first module. Its text is empty if `main` is no file. */
export function mainOf(project: string): { path: string; text: string } {
  const settings = textOf(join(project, "Pulumi.yaml")) || textOf(join(project, "Pulumi.yml"));
  const path = normalize(/^main: *["']?([\w@./-]+)/m.exec(settings)?.[1] ?? "index.ts");
  return { path, text: textOf(join(project, path)) };
}

/** Whether a file, given by its real path, serves only to run Pulumi. In doubt it is the user's. */
function projectFileTest(project: string): (file: string) => boolean {
  const main = mainOf(project);
  const isOurManifest = parseJson(fleetOnlyManifest.parse, textOf(join(project, "package.json")));
  const names = [...(main.text.includes("new Fleet(") ? [main.path] : []), ...(isOurManifest ? manifests : [])];
  return (file) => {
    const path = relative(project, file);
    return names.includes(path) || settingsOrPackage.test(path);
  };
}

/** What this project knows that keeps a file from a job. */
export function filterOf(secrets: readonly string[], root = projectRoot()): Filter {
  const project = realpathSync(root);
  return { project, passphrases: passphrasesIn(project), secrets, isProjectFile: projectFileTest(project) };
}
