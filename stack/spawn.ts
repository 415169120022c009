// One process of the Pulumi CLI. The Automation API can neither enforce a deadline nor end the plugins of a run.
import { spawn } from "node:child_process";
import { createInterface } from "node:readline";
import { loginHint } from "../cloud/login.ts";
import { StackGone, UserError } from "../fleet/errors.ts";
import { span } from "../fleet/text.ts";

export interface PulumiOptions {
  readonly deadlineMs?: number;
  readonly env?: Readonly<Record<string, string>>;
  readonly cwd?: string;
  readonly stdin?: string;
  readonly onSpawn?: (pid: number) => void;
  /** Takes stdout, which is then not collected. */
  readonly onLine?: (line: string) => void;
  /** Kills it. */
  readonly signal?: AbortSignal;
  /** Asks it to end as Ctrl-C does, so that it saves the state and gives up the lock. */
  readonly interrupt?: AbortSignal;
}

export interface PulumiResult {
  readonly ok: boolean;
  /** It did not get to clean up: its lock and its plugins may be left. */
  readonly killed: boolean;
  readonly stdout: string;
  readonly stderr: string;
}

const interruptMs = 60_000;

export function spawnPulumi(args: readonly string[], options: PulumiOptions = {}): Promise<PulumiResult> {
  const { deadlineMs = 120_000, onLine, signal, interrupt } = options;
  // A stale agent socket makes every remote Command fail, and ours never use the agent.
  const { SSH_AUTH_SOCK: _, ...inherited } = process.env;
  // Given a scheme, Pulumi looks up a host called "http".
  inherited.STORAGE_EMULATOR_HOST &&= inherited.STORAGE_EMULATOR_HOST.replace(/^http:\/\//, "");
  const child = spawn("pulumi", [...args, "--non-interactive"], {
    cwd: options.cwd,
    env: { PULUMI_SKIP_UPDATE_CHECK: "true", ...inherited, ...options.env },
    stdio: "pipe",
  });
  if (child.pid) options.onSpawn?.(child.pid);
  const stdout: Buffer[] = [];
  let stderr = "";
  if (onLine) createInterface({ input: child.stdout }).on("line", onLine);
  else child.stdout.on("data", (chunk: Buffer) => stdout.push(chunk));
  child.stderr.on("data", (chunk: Buffer) => {
    stderr = (stderr + chunk).slice(-20_000);
  });
  child.stdin.on("error", () => {}).end(options.stdin);

  const kill = (why: string): void => {
    stderr += `\npulumi ${args[0]} was ended: ${why}`;
    child.kill("SIGKILL");
  };
  const abort = (): void => kill(String(signal?.reason));
  let timer = setTimeout(kill, deadlineMs, `it took more than ${span(deadlineMs)}`);
  if (signal?.aborted) abort();
  signal?.addEventListener("abort", abort);
  const askToEnd = (): void => {
    child.kill("SIGINT");
    clearTimeout(timer);
    timer = setTimeout(kill, interruptMs, "it did not end when it was asked to");
  };
  interrupt?.addEventListener("abort", askToEnd);

  return new Promise<PulumiResult>((resolve, reject) => {
    const settle = (code: number | null): void =>
      resolve({
        ok: code === 0,
        killed: code === null,
        stdout: Buffer.concat(stdout).toString(),
        stderr: stderr.trim(),
      });
    child.on("error", (error: NodeJS.ErrnoException) =>
      reject(
        error.code === "ENOENT"
          ? new UserError("pulumi is not on PATH. Install it: https://www.pulumi.com/docs/install/")
          : error,
      ),
    );
    child.on("close", settle);
    // A plugin that outlives the engine could hold its pipes open for ever.
    child.on("exit", (code) => setTimeout(settle, code === null ? 0 : 10_000, code).unref());
  }).finally(() => {
    clearTimeout(timer);
    signal?.removeEventListener("abort", abort);
    interrupt?.removeEventListener("abort", askToEnd);
  });
}

/** The stdout of a command that had to succeed. */
export function outputOf(args: readonly string[], { ok, stdout, stderr }: PulumiResult): string {
  if (ok) return stdout;
  const message = `pulumi ${args.slice(0, 2).join(" ")} failed: ${stderr.replace(/^error: /, "")}${loginHint(stderr)}`;
  throw stderr.includes("no stack named") ? new StackGone(message) : new UserError(message);
}
