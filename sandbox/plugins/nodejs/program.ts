import { spawn } from "node:child_process";
import { once } from "node:events";
import { createRequire } from "node:module";
import { join } from "node:path";
import pb from "@pulumi/pulumi/proto/language_pb.js";
import { messageOf } from "../../../fleet/errors.ts";

/** The SDK exits with this once it has shown the user what went wrong. */
const ERROR_ALREADY_SHOWN = 32;
const STOP_GRACE_MS = 5000;

/** Runs a Pulumi program to its end. Unless this reports a failure, the engine deletes whatever was not declared. */
export async function runProgram(request: pb.RunRequest, engine: string, stop: AbortSignal): Promise<pb.RunResponse> {
  const response = new pb.RunResponse();
  try {
    const { args, cwd, env } = invocation(request, engine);
    // The engine shows whatever a plugin prints, so the program shares this one's streams.
    const program = spawn("node", args, { cwd, env, stdio: ["ignore", "inherit", "inherit"] });
    stop.addEventListener("abort", () => {
      program.kill("SIGINT");
      setTimeout(() => program.kill("SIGKILL"), STOP_GRACE_MS).unref();
    });
    const [code, signal] = (await once(program, "exit")) as [number | null, string | null];
    if (code === ERROR_ALREADY_SHOWN || stop.aborted) return response.setBail(true);
    if (signal) return response.setError(`Program was ended by ${signal}`);
    return code === 0 ? response : response.setError(`Program exited with non-zero exit code: ${code}`);
  } catch (error) {
    // The real host passes the config in one variable too, and meets the same limit.
    const isTooLong = error instanceof Error && "code" in error && error.code === "E2BIG";
    const why = isTooLong
      ? "argument list too long. The stack's config is past the 128 KB that Linux allows: move long scripts and values into files in a role's workdir"
      : messageOf(error);
    return response.setError(`Problem executing program: ${why}`);
  }
}

function invocation(request: pb.RunRequest, engine: string): { args: string[]; cwd: string; env: NodeJS.ProcessEnv } {
  const info = request.getInfo() ?? new pb.ProgramInfo();
  const cwd = info.getProgramDirectory();
  const { typescript = true, nodeargs = "", tsconfig } = info.getOptions()?.toJavaScript() ?? {};
  const flags = Object.entries({
    monitor: request.getMonitorAddress(),
    engine,
    organization: request.getOrganization(),
    project: request.getProject(),
    "root-directory": info.getRootDirectory(),
    stack: request.getStack(),
    pwd: request.getPwd(),
    parallel: request.getParallel(),
  }).flatMap(([flag, value]) => (value ? `--${flag}=${value}` : []));
  if (request.getDryrun()) flags.push("--dry-run");

  return {
    cwd,
    args: [...splitWords(String(nodeargs)), sdkRunner(cwd), ...flags, info.getEntryPoint(), ...request.getArgsList()],
    env: {
      ...process.env,
      PULUMI_CONFIG: JSON.stringify(Object.fromEntries(request.getConfigMap().toArray())),
      PULUMI_CONFIG_SECRET_KEYS: JSON.stringify(request.getConfigsecretkeysList()),
      ...(typescript ? { PULUMI_NODEJS_TYPESCRIPT: "true" } : {}),
      ...(tsconfig ? { PULUMI_NODEJS_TSCONFIG_PATH: String(tsconfig) } : {}),
    },
  };
}

function sdkRunner(programDirectory: string): string {
  try {
    return createRequire(join(programDirectory, "package.json")).resolve("@pulumi/pulumi/cmd/run");
  } catch {
    throw new Error("It looks like the Pulumi SDK has not been installed. Have you run pulumi install?");
  }
}

/** Splits at spaces as a shell does, heeding quotes and backslashes, and expands nothing. */
export function splitWords(text: string): string[] {
  const words = text.match(/(?:'[^']*'|"(?:[^"\\]|\\.)*"|\\.|[^\s'"\\])+/g) ?? [];
  return words.map((word) =>
    word.replace(
      /'([^']*)'|"((?:[^"\\]|\\.)*)"|\\(.)/g,
      (_, single?: string, double?: string, escaped?: string) =>
        single ?? escaped ?? double?.replace(/\\(.)/g, "$1") ?? "",
    ),
  );
}
