// One `pulumi up` of ours, and what came of it.
import { rmSync } from "node:fs";
import { join, resolve } from "node:path";
import { z } from "zod";
import { loginHint } from "../cloud/login.ts";
import { reasonOf } from "../cloud/tpu-api/reasons.ts";
import type { Run, RunFailure, RunResult } from "../control/run.ts";
import { parseJson } from "../fleet/collections.ts";
import { locate } from "../fleet/layout.ts";
import { Backend } from "./backend.ts";
import { type Intent, variablesOf } from "./intent.ts";
import { forgetStoredLogin } from "./mend.ts";
import { endProcessesWith } from "./processes.ts";
import { projectName } from "./project.ts";
import { lockedWords, runPulumi, stackFlag } from "./pulumi.ts";
import { readableSlices, refreshSlices } from "./refresh.ts";
import { loginSettings, types } from "./resources.ts";
import { makeRunFolder, readResult, runFile, runVariable } from "./run-folder.ts";
import { readState } from "./state.ts";

export interface UpOptions {
  readonly stack: string;
  /** A folder of ours, for the run's files. */
  readonly home: string;
  readonly run: Exclude<Run, { kind: "plain" }>;
  /** Without them, Pulumi writes the state only at the end, so a kill loses all that the run has done to it. */
  readonly checkpoints: boolean;
  /** URN patterns. Absent means everything; empty means that only the ledger is written. */
  readonly targets?: readonly string[];
  /** The text of a config file to use in place of the stack's. */
  readonly config?: string;
  readonly intent?: Intent;
  /** The program's folder, if not the current one. */
  readonly cwd?: string;
  readonly onSpawn?: (pid: number) => void;
  readonly signal?: AbortSignal;
  readonly onMessage?: (text: string) => void;
  readonly onStep?: (step: { type: string; op: string }) => void;
}

const diagnosticSchema = z.object({ urn: z.string().default(""), message: z.string(), severity: z.string() });
const stepSchema = z.object({ metadata: z.object({ type: z.string(), op: z.string() }) });
const eventSchema = z.object({
  diagnosticEvent: diagnosticSchema.optional(),
  resOutputsEvent: stepSchema.optional(),
  resOpFailedEvent: stepSchema.optional(),
});

/** Past a host's own limits on setting up and getting ready. */
const deadlineMs = 60 * 60_000;
/** Enough to create every slice in one wave. */
const parallel = 1024;
// Pulumi takes an empty list of targets for the whole stack.
const nothing = "**::tpu-fleet-targets-nothing";

const configFile = "config.yaml";

export async function runUp(options: UpOptions): Promise<RunResult> {
  const { stack, signal } = options;
  const first = await runOnce(options);
  if (!first.refreshFailed || signal?.aborted) return first;
  const state = await readState(stack);
  // A repair refreshes only its targets.
  const readable = options.targets ? undefined : await readableSlices(state);
  if (readable && (await refreshSlices(stack, readable, signal))) return runOnce(options, true);
  const { providerSettings = {} } = state;
  if (!loginSettings.some((key) => key in providerSettings)) return first;
  const forgotten = await forgetStoredLogin(stack, await Backend.open(await projectName(), stack));
  return forgotten ? runOnce(options) : { outcome: "busy", failures: [] };
}

async function runOnce(
  options: UpOptions,
  isRefreshed = false,
): Promise<RunResult & { readonly refreshFailed?: boolean }> {
  const { stack, run, targets, config, signal, cwd, onSpawn } = options;
  const folder = makeRunFolder(options.home, {
    [runFile]: JSON.stringify(run),
    ...(config && { [configFile]: config }),
  });

  const args = [
    "up",
    "--yes",
    "--skip-preview",
    "--json",
    "--color=never",
    "--continue-on-error",
    `--parallel=${parallel}`,
    // The run that stopped has just done it.
    `--refresh=${run.kind !== "resume" && !isRefreshed}`,
    "--message",
    run.kind === "repair" ? "tpu-fleet repair" : "tpu-fleet up",
    ...stackFlag(stack),
  ];
  if (targets) args.push(...[nothing, ...targets].map((pattern) => `--target=${pattern}`));
  if (config) args.push(`--config-file=${join(folder, configFile)}`);
  const env = {
    [runVariable]: folder,
    ...(options.intent && variablesOf(options.intent)),
    // A copy of the program would otherwise have a folder of its own for these.
    TPU_FLEET_HOME: resolve(options.home, "../.."),
    // Our own folder could not be written to, and the usual one for such files may be on the same disk.
    ...(!folder.startsWith(options.home) && { TMPDIR: folder }),
    PULUMI_DIY_BACKEND_DISABLE_CHECKPOINT_BACKUPS: "true",
    PULUMI_DISABLE_CHECKPOINT_BACKUPS: "true",
    PULUMI_SKIP_CHECKPOINTS: String(!options.checkpoints),
  };

  const failures: RunFailure[] = [];
  const told = new Set<string>();
  let began = false;
  let refreshFailed = false;
  const onLine = (line: string): void => {
    began = true;
    const {
      diagnosticEvent: said,
      resOutputsEvent: step,
      resOpFailedEvent: failed,
    } = parseJson(eventSchema.parse, line) ?? {};
    refreshFailed ||= failed?.metadata.op === "refresh";
    if (step) options.onStep?.(step.metadata);
    if (!said) return;
    const failure = failureOf(said);
    if (failure && failures.length < 20_000) {
      const key = `${said.urn} ${failure.message}`;
      if (!told.has(key)) failures.push(failure);
      told.add(key);
    } else if (said.severity !== "debug" && !said.urn.includes(types.remote))
      options.onMessage?.(said.message.trimEnd());
  };
  try {
    const { ok, killed, stderr } = await runPulumi(args, { env, onLine, signal, deadlineMs, cwd, onSpawn });
    if (!ok) endProcessesWith(runVariable, folder);
    if (killed) await (await Backend.open(await projectName(), stack)).clearOwnLock({ held: began });
    // Whatever slice it names, the run as a whole has failed, and under --continue-on-error Pulumi may exit 0.
    if (refreshFailed && !killed) {
      const why = failures[0]?.message ?? stderr.slice(-2000);
      const message = `Pulumi could not refresh the state: ${why}${loginHint(why)}`;
      return { outcome: "failed", failures: [{ kind: "run", message }], refreshFailed };
    }
    const { outcome, read, trials, failures: onHosts = [] } = (await readResult(folder)) ?? {};
    if (ok) return { outcome: "done", read, failures: [...failures, ...onHosts] };
    if (outcome && outcome !== "applied" && outcome !== "outdated" && !killed)
      return { outcome, read, trials, failures: onHosts };
    if (killed || failures.length === 0)
      failures.push({ kind: "run", message: stderr.slice(-2000) || "pulumi was killed" });
    const isBusy = outcome === "outdated" || failures.some(({ message }) => lockedWords.test(message));
    return { outcome: isBusy ? "busy" : "failed", read, failures: [...failures, ...onHosts] };
  } finally {
    rmSync(folder, { recursive: true, force: true });
  }
}

/** How the provider says that it has stopped waiting, or could not read back what it made. */
const slowWords = /timeout while waiting for state to become 'done|deadline exceeded|reading or editing TpuV2Vm/;

/** An error of Pulumi's or of a provider's, by the resource that it is about. */
function failureOf({ urn, message: said, severity }: z.infer<typeof diagnosticSchema>): RunFailure | undefined {
  const [, , chain = "", name = ""] = urn.split("::");
  const message = said
    .replace(/^error: /, "")
    .trim()
    // The gcp provider says each error twice: as a line of its log, and as a list of one.
    .replace(/^sdk-v2\/\S+: sdk\.helper_schema: ([\s\S]*?):? provider=\S+$/, "$1")
    .replace(/^1 error occurred:\s+\* /, "")
    // The Command provider quotes the whole script before its output.
    .replace(/: running "(?:[^"\\]|\\.)*":\s*/, ": ")
    .slice(-2000);
  if (severity !== "error" || message === "update failed") return undefined;
  const { slice } = locate(name.split(".")[0] ?? "");
  if (chain.includes(types.host)) return { kind: "host", slice, message };
  if (chain.includes(types.slice))
    return { kind: "create", slice, message, reason: reasonOf(message), isSlow: slowWords.test(message) };
  const isBeside = chain !== "" && chain !== "pulumi:pulumi:Stack";
  return isBeside ? { kind: "neighbour", message: `${name}: ${message}` } : { kind: "run", message };
}
