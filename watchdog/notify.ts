import { spawn } from "node:child_process";
import { once } from "node:events";
import pLimit from "p-limit";
import type { FleetEvent } from "../fleet/events.ts";

const timeoutMs = 30_000;
const mostWaiting = 1000;
const limit = pLimit(4);

/** Runs the user's command with the incident on its stdin. */
export async function notify(command: string, incident: FleetEvent & { stack: string }): Promise<void> {
  if (limit.pendingCount >= mostWaiting) throw new Error(`${mostWaiting} are waiting already, so this one was dropped`);
  await limit(async () => {
    // A webhook's URL is a secret, so the command travels in the environment and not in the process list.
    const env = { ...process.env, TPU_FLEET_NOTIFY: command };
    const child = spawn("sh", ["-c", 'eval "$TPU_FLEET_NOTIFY"'], {
      env,
      stdio: ["pipe", "ignore", "ignore"],
      detached: true,
    });
    // It has no stdin if it could not be started.
    child.stdin?.on("error", () => {}).end(`${JSON.stringify(incident)}\n`);
    const signal = AbortSignal.timeout(timeoutMs);
    const [code, signalled] = await once(child, "exit", { signal }).catch((error: unknown) => {
      if (!signal.aborted || !child.pid) throw error;
      process.kill(-child.pid, "SIGKILL");
      throw new Error("it took more than 30s");
    });
    if (code !== 0) throw new Error(`it exited ${code ?? signalled}`);
  });
}
