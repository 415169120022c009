// One `pulumi up` of ours, and what came of it.
import { rmSync } from "node:fs";
import { join, resolve } from "node:path";
import { loginHint } from "../cloud/login.ts";
import type { Run, RunResult } from "../control/run.ts";
import type { Intent } from "../fleet/shipping.ts";
import { Backend } from "./backend.ts";
import { type Listeners, RunEvents } from "./events.ts";
import { variablesOf } from "./intent.ts";
import { forgetStoredLogin } from "./mend.ts";
import { endProcessesWith } from "./processes.ts";
import { projectName } from "./project.ts";
import { lockedWords, runPulumi, stackFlag } from "./pulumi.ts";
import { readableSlices, refreshSlices } from "./refresh.ts";
import { loginSettings } from "./resources.ts";
import { makeRunFolder, readResult, runFile, runVariable } from "./run-folder.ts";
import { readState } from "./state.ts";

export interface UpOptions extends Listeners {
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
  /** It then takes no lock, and changes nothing. */
  readonly isPreview?: boolean;
  readonly intent?: Intent;
  /** The program's folder, if not the current one. */
  readonly cwd?: string;
  readonly signal?: AbortSignal;
}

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
  const isWhatIf = options.isPreview && options.run.kind === "up";
  // A preview does not say which of its steps has failed.
  const mayBeRefresh = isWhatIf ? first.outcome === "failed" : first.refreshFailed;
  if (!mayBeRefresh || signal?.aborted) return first;
  const state = await readState(stack).catch(isWhatIf ? () => undefined : undefined);
  if (!state) return first;
  // A repair refreshes only its targets.
  const readable = options.targets ? undefined : await readableSlices(state);
  // Either way round a failed refresh writes the state, which a what-if must not do.
  if (readable && isWhatIf)
    options.onMessage?.("A zone cannot be read, which can fail Pulumi's refresh. This preview does without one.", true);
  if (readable && (isWhatIf || (await refreshSlices(stack, readable, signal)))) return runOnce(options, true);
  const { providerSettings = {} } = state;
  if (isWhatIf || !loginSettings.some((key) => key in providerSettings)) return first;
  const forgotten = await forgetStoredLogin(stack, await Backend.open(await projectName(), stack));
  return forgotten ? runOnce(options) : { outcome: "busy", failures: [] };
}

async function runOnce(
  options: UpOptions,
  isRefreshed = false,
): Promise<RunResult & { readonly refreshFailed?: boolean }> {
  const { stack, run, targets, config, signal, cwd } = options;
  const folder = makeRunFolder(options.home, {
    [runFile]: JSON.stringify(run),
    ...(config && { [configFile]: config }),
  });

  const args = [
    ...(options.isPreview ? ["preview"] : ["up", "--yes", "--skip-preview", "--continue-on-error"]),
    "--json",
    "--color=never",
    `--parallel=${parallel}`,
    `--refresh=${!isRefreshed}`,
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
    ...(options.isPreview && { PULUMI_ENABLE_STREAMING_JSON_PREVIEW: "true" }),
    PULUMI_DIY_BACKEND_DISABLE_CHECKPOINT_BACKUPS: "true",
    PULUMI_DISABLE_CHECKPOINT_BACKUPS: "true",
    PULUMI_SKIP_CHECKPOINTS: String(!options.checkpoints),
  };

  const events = new RunEvents(options);
  const how = { env, signal, deadlineMs, cwd, interrupt: events.stalled };
  try {
    const { ok, killed, stderr } = await runPulumi(args, { ...how, onLine: (line) => events.take(line) });
    const { failures, refreshFailed } = events;
    if (!ok) endProcessesWith(runVariable, folder);
    if (ok && stderr && options.isPreview) options.onMessage?.(stderr.replace(/^warning: /, ""), true);
    // A preview takes no lock, so any lock is another's.
    if (killed && !options.isPreview)
      await (await Backend.open(await projectName(), stack)).clearOwnLock({ held: events.began });
    // Whatever slice it names, the run as a whole has failed, and under --continue-on-error Pulumi may exit 0.
    if (refreshFailed && !killed) {
      const why = failures[0]?.message ?? stderr.slice(-2000);
      const message = `Pulumi could not refresh the state: ${why}${loginHint(why)}`;
      return { outcome: "failed", failures: [{ kind: "run", message }], refreshFailed };
    }
    const { outcome, edit, isSettled, plan, failures: onHosts = [] } = (await readResult(folder)) ?? {};
    if (events.wasOvertaken && !killed) return { outcome: "busy", edit, failures };
    if (ok && !outcome && run.kind === "repair" && failures.length === 0)
      return { outcome: "failed", failures: [{ kind: "run", message: "the program declares no Fleet" }] };
    if (ok) return { outcome: "done", edit, isSettled, plan, failures: [...failures, ...onHosts] };
    if (outcome === "needs-checkpoints" && !killed) return { outcome, failures: [] };
    if (killed || failures.length === 0)
      failures.push({ kind: "run", message: stderr.slice(-2000) || "pulumi was killed" });
    const isBusy = failures.some(({ message }) => lockedWords.test(message));
    return { outcome: isBusy ? "busy" : "failed", edit, plan, failures: [...failures, ...onHosts] };
  } finally {
    rmSync(folder, { recursive: true, force: true });
  }
}
