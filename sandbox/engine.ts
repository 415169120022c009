import { execFile } from "node:child_process";
import { existsSync, realpathSync } from "node:fs";
import { mkdir, mkdtemp, rename, rm } from "node:fs/promises";
import { createRequire } from "node:module";
import { homedir } from "node:os";
import { dirname, join } from "node:path";
import { promisify } from "node:util";
import { messageOf, UserError } from "../fleet/errors.ts";
import { isCheckout, packageRoot } from "../host/package-root.ts";
import { findOnPath } from "../host/path.ts";

const CONDA_PACKAGE = "pulumi-core=3.125.0";
const INSTALL_TIMEOUT_MS = 10 * 60_000;

/** The absolute path of a Pulumi engine: the one on PATH, or else one that this installs, once, under `tools`. */
export async function ensureEngine(tools: string = toolsFolder()): Promise<string> {
  const onPath = findOnPath("pulumi");
  // Another sandbox's link to the engine may be first on PATH, and goes when that sandbox does.
  if (onPath) return realpathSync(onPath);

  const root = join(tools, "pulumi");
  if (!existsSync(engineIn(root))) await installAtomically(root);
  return realpathSync(engineIn(root));
}

function toolsFolder(): string {
  if (isCheckout()) return join(packageRoot, ".tools");
  return join(process.env.XDG_CACHE_HOME || join(homedir(), ".cache"), "tpu-fleet");
}

function engineIn(root: string): string {
  return join(root, "bin", "pulumi");
}

/** Each caller installs into a folder of its own and renames it, so that no one sees half an engine. */
async function installAtomically(root: string): Promise<void> {
  let scratch: string | undefined;
  try {
    await mkdir(dirname(root), { recursive: true });
    scratch = await mkdtemp(`${root}-partial-`);
    const staged = join(scratch, "pulumi");
    const { source, program, args } = installerFor(staged);
    process.stderr.write(`No pulumi on PATH. Installing one from ${source} into ${root}\n`);
    await promisify(execFile)(program, args, { timeout: INSTALL_TIMEOUT_MS, killSignal: "SIGKILL" });
    await rename(staged, root);
  } catch (error) {
    const lostTheRace = existsSync(engineIn(root));
    if (lostTheRace) return;
    throw new UserError(
      `Could not install Pulumi into ${root}: ${causeOf(error)}\n` +
        "Install it yourself (https://www.pulumi.com/docs/install/) and put it on PATH.",
    );
  } finally {
    if (scratch) await rm(scratch, { recursive: true, force: true });
  }
}

/** An installer that is written in Node prints a stack trace around its one useful line. */
function causeOf(error: unknown): string {
  const said = messageOf(error).trim();
  return /^\w*Error: (.+)/m.exec(said)?.[1] ?? said;
}

function installerFor(root: string): { source: string; program: string; args: string[] } {
  const micromamba = findOnPath("micromamba");
  if (micromamba) {
    const args = ["create", "--yes", "--quiet", "--prefix", root, "--override-channels", "-c", "conda-forge"];
    return { source: "conda-forge", program: micromamba, args: [...args, CONDA_PACKAGE] };
  }
  // The SDK's installer takes no timeout, so it gets a process that can be ended.
  const automation = createRequire(import.meta.url).resolve("@pulumi/pulumi/automation");
  const script = "require(process.argv[1]).PulumiCommand.install({ root: process.argv[2] })";
  return { source: "get.pulumi.com", program: process.execPath, args: ["-e", script, automation, root] };
}
