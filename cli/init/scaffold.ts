// The files and packages of a new project.
import { spawnSync } from "node:child_process";
import { existsSync, mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { createRequire } from "node:module";
import { basename, join } from "node:path";
import { stringify } from "yaml";
import { z } from "zod";
import { shippableIn } from "../../cloud/workdir/contents.ts";
import { messageOf, UserError } from "../../fleet/errors.ts";
import { packageRoot } from "../../host/package-root.ts";
import { filterOf, mainOf } from "../../stack/project-filter.ts";
import { pythonSetup } from "./python.ts";
import { addStep, extendGitignore } from "./repository.ts";
import { template } from "./template.ts";

const require = createRequire(import.meta.url);
const versionOf = (nameOrFolder: string): string =>
  (require(`${nameOrFolder}/package.json`) as { version: string }).version;
const companions = ["@pulumi/command", "@pulumi/gcp", "@pulumi/pulumi", "tsx"];

/** Beside one of these, our Pulumi.yaml would take over that project's stacks. */
const otherProjects = ["Pulumi.yml", "Pulumi.json"];

const names = z.record(z.string(), z.string()).optional();
const manifestSchema = z.object({ dependencies: names, devDependencies: names });

/** Safe to repeat. Returns the commands that are left for the user. */
export function scaffold(dir: string, stack: string, project: string | undefined): (string | undefined)[] {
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
  const committed = [copy, "package-lock.json"];

  let wanted: string | undefined;
  try {
    const program = programFor(dir, name);
    wanted = existsSync(join(dir, "package.json")) ? listedCopy(dir) : dependencies["tpu-fleet"];
    mkdirSync(dir, { recursive: true });
    const files = {
      ...program,
      [`Pulumi.${stack}.yaml`]: template("stack.yaml", { project: project ?? "my-project" }) + codeKeys(dir),
      "package.json": `${JSON.stringify(manifest, null, 2)}\n`,
    };
    for (const [file, text] of Object.entries(files)) writeIfAbsent(dir, file, text);
    committed.push(...Object.keys(files));
    extendGitignore(dir, copy);
  } catch (error) {
    throw new UserError(`Cannot start a project in ${dir}: ${messageOf(error)}.`);
  }

  if ((wanted === undefined || wanted === `file:${copy}`) && !existsSync(join(dir, copy))) {
    console.error(`Packing this copy of tpu-fleet as ${copy}.`);
    mkdirSync(join(dir, "vendor"), { recursive: true });
    npm(packageRoot, "pack", "--pack-destination", join(dir, "vendor"), "--no-ignore-scripts");
  }
  if (wanted === undefined) return [`npm install --ignore-scripts ./${copy}`, addStep(dir, committed)];
  if (!existsSync(join(dir, "node_modules", "tpu-fleet"))) {
    console.error("Installing the project's packages.");
    npm(dir, "install", "--ignore-scripts", "--no-audit", "--no-fund");
  }
  return [addStep(dir, committed)];
}

/** The program's files by name. An index.ts of the user's keeps its name. */
function programFor(dir: string, name: string): Record<string, string> {
  const has = (file: string): boolean => existsSync(join(dir, file));
  const [program, found] = [template("index.ts"), mainOf(dir)];
  const isOurs = found.text.includes("fleetConfig()");
  const main = isOurs ? found.path : has("index.ts") ? "fleet.ts" : "index.ts";
  const theirs = [...otherProjects, ...(isOurs ? [] : ["Pulumi.yaml", main])].find(has);
  if (theirs) throw new Error(`it has its own ${theirs}. Name a new folder, or add a Fleet to that program`);
  const settings = template("Pulumi.yaml", { name }).replace("main: index.ts", `main: ${main}`);
  return { [main]: program, "Pulumi.yaml": settings };
}

/** The first role's keys that ship the folder's own code and install its packages, if it has any. */
function codeKeys(dir: string): string {
  const files = shippableIn(dir, filterOf([], dir)).filter(({ path }) => path !== ".gitignore");
  if (files.length === 0) return "";
  const keys = { workdir: ".", ...pythonSetup(dir, new Set(files.map(({ path }) => path))) };
  return stringify(keys, { lineWidth: 0 }).replace(/^(?=.)/gm, " ".repeat(10));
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
