// Fills a sandbox's folder and starts its daemon.
import { spawn } from "node:child_process";
import { closeSync, mkdirSync, openSync, readFileSync, symlinkSync, writeFileSync } from "node:fs";
import { extname, join } from "node:path";
import { fileURLToPath } from "node:url";
import { quote } from "../fleet/text.ts";
import { packageRoot } from "../host/package-root.ts";
import { ensureEngine } from "./engine.ts";
import { type Daemon, FOLDERS, type Manifest, pathIn } from "./folder.ts";
import { MARKER } from "./hosts/processes.ts";
import { installPlugins } from "./plugins/install.ts";

const START_TIMEOUT_MS = 120_000;

export async function furnish(dir: string): Promise<void> {
  for (const folder of FOLDERS) mkdirSync(pathIn(dir, folder));
  // It often lies inside a project, which must neither commit it nor ship it to hosts.
  writeFileSync(pathIn(dir, ".gitignore"), "*\n");
  const bin = pathIn(dir, "bin");
  symlinkSync(await ensureEngine(), join(bin, "pulumi"));
  installPlugins(bin, pathIn(dir, "pulumi"));
  const cli = [process.execPath, join(packageRoot, "bin", "tpu-fleet.js")];
  writeScript(join(bin, "tpu-fleet"), `exec ${cli.map(quote).join(" ")} "$@"`);
  writeScript(join(pathIn(dir, "host-bin"), "sudo"), 'echo "sudo: not available on a sandbox host" >&2\nexit 1');
}

function writeScript(path: string, body: string): void {
  writeFileSync(path, `#!/bin/sh\n${body}\n`, { mode: 0o755 });
}

export async function launchDaemon(dir: string, { id }: Manifest, outlivesCaller: boolean): Promise<Daemon> {
  const entry = fileURLToPath(new URL(`./daemon${extname(import.meta.url)}`, import.meta.url));
  const owner = outlivesCaller ? [] : [String(process.pid)];
  const logPath = pathIn(dir, "daemon.log");
  const log = openSync(logPath, "a");
  const child = spawn(process.execPath, [join(packageRoot, "bin", "run.js"), entry, dir, ...owner], {
    cwd: packageRoot,
    env: { ...process.env, [MARKER]: `${id}/daemon` },
    detached: true,
    stdio: ["ignore", log, log, "ipc"],
  });
  closeSync(log);

  let timer: NodeJS.Timeout | undefined;
  try {
    return await new Promise<Daemon>((resolve, reject) => {
      timer = setTimeout(() => child.kill("SIGKILL"), START_TIMEOUT_MS);
      child.once("message", resolve).once("error", reject);
      child.once("exit", () => {
        if (timer) reject(new Error(`The sandbox did not start:\n${readFileSync(logPath, "utf8")}`));
      });
    });
  } finally {
    clearTimeout(timer);
    timer = undefined;
    if (child.connected) child.disconnect();
    child.unref();
  }
}
