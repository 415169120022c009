// The files and packages of a new project.
import { spawnSync } from "node:child_process";
import { existsSync, mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { createRequire } from "node:module";
import { basename, join } from "node:path";
import { z } from "zod";
import { messageOf, UserError } from "../../fleet/errors.ts";
import { packageRoot } from "../../host/package-root.ts";
import { template } from "./template.ts";

const require = createRequire(import.meta.url);
const versionOf = (nameOrFolder: string): string =>
  (require(`${nameOrFolder}/package.json`) as { version: string }).version;
const companions = ["@pulumi/command", "@pulumi/gcp", "@pulumi/pulumi", "tsx"];

/** Beside a Pulumi.yml, our Pulumi.yaml would take over that project's stacks. */
const programFiles = ["Pulumi.yaml", "Pulumi.yml", "Pulumi.json", "index.ts"];

const names = z.record(z.string(), z.string()).optional();
const manifestSchema = z.object({ dependencies: names, devDependencies: names });

/** Safe to repeat. Returns the command that is left for the user, where a package.json of theirs must change. */
export function scaffold(dir: string, stack: string, project: string | undefined): string | undefined {
  const name =
    basename(dir)
      .replace(/[^\w.-]+/g, "-")
      .replace(/^[-._]+/, "")
      .slice(0, 100) || "fleet";
  // tpu-fleet is on no registry, where its name could be anyone's. The project carries a copy, to any machine.
  const copy = `vendor/tpu-fleet-${versionOf(packageRoot)}.tgz`;
  const dependencies = {
    ...Object.fromEntries(companions.map((each) => [each, versionOf(each)])),
    "tpu-fleet": `file:${copy}`,
  };
  const manifest = { private: true, type: "module", dependencies, allowScripts: { "@pulumi/command": false } };
  const files: Record<string, string> = {
    "Pulumi.yaml": template("Pulumi.yaml", { name }),
    "index.ts": template("index.ts"),
    [`Pulumi.${stack}.yaml`]: template("stack.yaml", { project: project ?? "my-project" }),
    "package.json": `${JSON.stringify(manifest, null, 2)}\n`,
    ".gitignore": template("gitignore"),
  };

  let wanted: string | undefined;
  try {
    const theirs = programFiles.find(
      (file) => existsSync(join(dir, file)) && readFileSync(join(dir, file), "utf8") !== files[file],
    );
    if (theirs) throw new Error(`it has its own ${theirs}. Name a new folder, or add a Fleet to that program`);
    wanted = existsSync(join(dir, "package.json")) ? listedCopy(dir) : dependencies["tpu-fleet"];
    mkdirSync(dir, { recursive: true });
    for (const [file, text] of Object.entries(files)) writeIfAbsent(dir, file, text);
  } catch (error) {
    throw new UserError(`Cannot start a project in ${dir}: ${messageOf(error)}.`);
  }

  if ((wanted === undefined || wanted === `file:${copy}`) && !existsSync(join(dir, copy))) {
    console.error(`Packing this copy of tpu-fleet as ${copy}.`);
    mkdirSync(join(dir, "vendor"), { recursive: true });
    npm(packageRoot, "pack", "--pack-destination", join(dir, "vendor"), "--no-ignore-scripts");
  }
  if (wanted === undefined) return `npm install --ignore-scripts ./${copy}`;
  if (!existsSync(join(dir, "node_modules", "tpu-fleet"))) {
    console.error("Installing the project's packages.");
    npm(dir, "install", "--ignore-scripts", "--no-audit", "--no-fund");
  }
  return undefined;
}

/** Where the folder's package.json says that tpu-fleet comes from. */
function listedCopy(dir: string): string | undefined {
  try {
    const listed = manifestSchema.parse(JSON.parse(readFileSync(join(dir, "package.json"), "utf8")));
    return { ...listed.dependencies, ...listed.devDependencies }["tpu-fleet"];
  } catch (error) {
    const why = error instanceof z.ZodError ? "its dependencies are not names with versions" : messageOf(error);
    throw new Error(`its package.json cannot be read (${why}). Correct or remove it`);
  }
}

function writeIfAbsent(dir: string, file: string, text: string): void {
  const exists = existsSync(join(dir, file));
  if (!exists) writeFileSync(join(dir, file), text, { flag: "wx" });
  console.log(`${exists ? "kept" : "wrote"} ${file}`);
}

function npm(cwd: string, ...args: string[]): void {
  const { status, error, stdout, stderr } = spawnSync("npm", [...args, "--prefix", cwd, "--loglevel=error"], {
    cwd,
    encoding: "utf8",
    timeout: 15 * 60_000,
  });
  if (status === 0) return;
  const said = error?.message ?? `${stdout}${stderr}`.trim().slice(-2000);
  throw new UserError(`npm ${args[0]} failed in ${cwd}: ${said}\nPut that right, and run init again.`);
}
