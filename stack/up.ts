// One `pulumi up` of ours, from its brief to what failed in it.
import { rmSync } from "node:fs";
import { join } from "node:path";
import { z } from "zod";
import { loginHint } from "../cloud/login.ts";
import { Backend } from "./backend.ts";
import { type Brief, briefVariable, outdatedBrief } from "./brief.ts";
import { forgetStoredLogin } from "./mend.ts";
import { endProcessesWith } from "./processes.ts";
import { projectName } from "./project.ts";
import { lockedWords, runPulumi, stackFlag } from "./pulumi.ts";
import { readableSlices, refreshSlices } from "./refresh.ts";
import { loginSettings, types } from "./resources.ts";
import { briefFile, makeRunFolder } from "./run-folder.ts";
import { readState } from "./state.ts";

export interface UpOptions {
  readonly stack: string;
  /** A folder of ours, for the brief. */
  readonly home: string;
  readonly brief: Brief;
  /** URN patterns. Absent means everything; empty means that only the ledger is written. */
  readonly targets?: readonly string[];
  /** The text of a config file to use in place of the stack's. */
  readonly config?: string;
  readonly signal?: AbortSignal;
  readonly onMessage?: (text: string) => void;
  readonly onStep?: (step: { type: string; op: string }) => void;
}

interface UpFailure {
  /** Of a slice or host; absent for the run as a whole. */
  readonly subject?: string;
  /** The TPU or its queued request, rather than a Command on a host. */
  readonly create: boolean;
  /** Of a resource that is no part of any slice, so that no repair will see to it. */
  readonly isBeside?: boolean;
  readonly message: string;
}

export interface UpResult {
  /** `busy` means that it changed nothing, because another run holds the lock or got there first. */
  readonly outcome: "done" | "failed" | "busy";
  readonly failures: readonly UpFailure[];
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

export async function runUp(options: UpOptions): Promise<UpResult> {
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
): Promise<UpResult & { readonly refreshFailed?: boolean }> {
  const { stack, brief, targets, config, signal } = options;
  const folder = makeRunFolder(options.home, {
    [briefFile]: JSON.stringify(brief),
    ...(config && { [configFile]: config }),
  });
  const file = join(folder, briefFile);

  const args = [
    "up",
    "--yes",
    "--skip-preview",
    "--json",
    "--color=never",
    "--continue-on-error",
    `--parallel=${parallel}`,
    // The run that stopped has just done it.
    `--refresh=${brief.part !== "rest" && !isRefreshed}`,
    "--message",
    brief.repair ? "tpu-fleet repair" : "tpu-fleet up",
    ...stackFlag(stack),
  ];
  if (targets) args.push(...[nothing, ...targets].map((pattern) => `--target=${pattern}`));
  if (config) args.push(`--config-file=${join(folder, configFile)}`);
  const env = {
    [briefVariable]: file,
    // Our own folder could not be written to, and the usual one for such files may be on the same disk.
    ...(!folder.startsWith(options.home) && { TMPDIR: folder }),
    PULUMI_DIY_BACKEND_DISABLE_CHECKPOINT_BACKUPS: "true",
    PULUMI_DISABLE_CHECKPOINT_BACKUPS: "true",
    PULUMI_SKIP_CHECKPOINTS: String(brief.part === "all-if-saved" || brief.part === "rest"),
  };

  const failures: UpFailure[] = [];
  const told = new Set<string>();
  let began = false;
  let refreshFailed = false;
  const onLine = (line: string): void => {
    began = true;
    const { diagnosticEvent: said, resOutputsEvent: step, resOpFailedEvent: failed } = parseEvent(line);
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
    const { ok, killed, stderr } = await runPulumi(args, { env, onLine, signal, deadlineMs });
    if (!ok) endProcessesWith(briefVariable, file);
    if (killed) await (await Backend.open(await projectName(), stack)).clearOwnLock({ held: began });
    // Whatever slice it names, the run as a whole has failed, and under --continue-on-error Pulumi may exit 0.
    if (refreshFailed && !killed) {
      const why = failures[0]?.message ?? stderr.slice(-2000);
      const message = `Pulumi could not refresh the state: ${why}${loginHint(why)}`;
      return { outcome: "failed", failures: [{ create: false, message }], refreshFailed };
    }
    if (ok) return { outcome: "done", failures };
    if (killed || failures.length === 0)
      failures.push({ create: false, message: stderr.slice(-2000) || "pulumi was killed" });
    const busy = new RegExp(`${lockedWords.source}|${outdatedBrief}`);
    return { outcome: failures.some(({ message }) => busy.test(message)) ? "busy" : "failed", failures };
  } finally {
    rmSync(folder, { recursive: true, force: true });
  }
}

function parseEvent(line: string): z.infer<typeof eventSchema> {
  try {
    return eventSchema.parse(JSON.parse(line));
  } catch {
    return {};
  }
}

function failureOf({ urn, message, severity }: z.infer<typeof diagnosticSchema>): UpFailure | undefined {
  const [, , chain = "", name = ""] = urn.split("::");
  const onHost = chain.includes(types.host);
  const create = !onHost && chain.includes(types.slice);
  // The gcp provider says each error twice: as a line of its log, and as a list of one.
  const text = message
    .replace(/^(error|warning): /, "")
    .trim()
    .replace(/^sdk-v2\/\S+: sdk\.helper_schema: ([\s\S]*?):? provider=\S+$/, "$1")
    .replace(/^1 error occurred:\s+\* /, "");
  // A host that cannot be reached has no Command to fail, so the program warns on its component.
  if (severity !== "error" && !(severity === "warning" && chain.endsWith(types.host))) return undefined;
  if (text === "update failed") return undefined;
  // The Command provider quotes the whole script before its output.
  const brief = text.replace(/: running "(?:[^"\\]|\\.)*":\s*/, ": ").slice(-2000);
  if (onHost || create) return { subject: name.split(".")[0], create, message: brief };
  const isBeside = chain !== "" && chain !== "pulumi:pulumi:Stack";
  return { create, isBeside, message: isBeside ? `${name}: ${brief}` : brief };
}
