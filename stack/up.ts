// One `pulumi up` of ours, from its brief to what failed in it.
import { randomUUID } from "node:crypto";
import { mkdirSync, readdirSync, rmSync, statSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { z } from "zod";
import { Backend } from "./backend.ts";
import { type Brief, briefVariable, outdatedBrief } from "./brief.ts";
import { endProcessesWith, mayBeAlive } from "./processes.ts";
import { projectName } from "./project.ts";
import { runPulumi, stackFlag } from "./pulumi.ts";
import { types } from "./resources.ts";

export interface UpOptions {
  readonly stack: string;
  /** A folder of ours, for the brief. */
  readonly home: string;
  readonly brief: Brief;
  /** URN patterns. Absent means everything; empty means that only the ledger is written. */
  readonly targets?: readonly string[];
  readonly signal?: AbortSignal;
  readonly onMessage?: (text: string) => void;
  readonly onStep?: (step: { type: string; op: string }) => void;
}

interface UpFailure {
  /** Of a slice or host; absent for the run as a whole. */
  readonly subject?: string;
  /** The TPU or its queued request, rather than a Command on a host. */
  readonly create: boolean;
  readonly message: string;
}

export interface UpResult {
  /** `busy` means that it changed nothing, because another run holds the lock or got there first. */
  readonly outcome: "done" | "failed" | "busy";
  readonly failures: readonly UpFailure[];
}

const diagnosticSchema = z.object({ urn: z.string().default(""), message: z.string(), severity: z.string() });
const eventSchema = z.object({
  diagnosticEvent: diagnosticSchema.optional(),
  resOutputsEvent: z.object({ metadata: z.object({ type: z.string(), op: z.string() }) }).optional(),
});

/** Past a host's own limits on setting up and getting ready. */
const deadlineMs = 60 * 60_000;
/** Enough to create every slice in one wave. */
const parallel = 1024;
// Pulumi takes an empty list of targets for the whole stack.
const nothing = "**::tpu-fleet-targets-nothing";

export async function runUp(options: UpOptions): Promise<UpResult> {
  const { stack, brief, targets, signal } = options;
  const folder = join(options.home, "runs");
  const file = join(folder, `${process.pid}-${randomUUID()}.json`);
  mkdirSync(folder, { recursive: true });
  writeFileSync(file, JSON.stringify(brief));

  const args = [
    "up",
    "--yes",
    "--skip-preview",
    "--json",
    "--color=never",
    "--continue-on-error",
    `--parallel=${parallel}`,
    // The run that stopped has just done it.
    `--refresh=${brief.part !== "rest"}`,
    "--message",
    brief.repair ? "tpu-fleet repair" : "tpu-fleet up",
    ...stackFlag(stack),
  ];
  if (targets) args.push(...[nothing, ...targets].map((pattern) => `--target=${pattern}`));
  const env = {
    [briefVariable]: file,
    PULUMI_DIY_BACKEND_DISABLE_CHECKPOINT_BACKUPS: "true",
    PULUMI_DISABLE_CHECKPOINT_BACKUPS: "true",
    PULUMI_SKIP_CHECKPOINTS: String(brief.part === "all-if-saved" || brief.part === "rest"),
  };

  const failures: UpFailure[] = [];
  let began = false;
  const onLine = (line: string): void => {
    began = true;
    const { diagnosticEvent: said, resOutputsEvent: step } = parseEvent(line);
    if (step) options.onStep?.(step.metadata);
    if (!said) return;
    const failure = failureOf(said);
    if (failure && failures.length < 20_000) failures.push(failure);
    else if (said.severity !== "debug" && !said.urn.includes(types.remote)) options.onMessage?.(said.message.trimEnd());
  };
  try {
    const { ok, killed, stderr } = await runPulumi(args, { env, onLine, signal, deadlineMs });
    if (!ok) endProcessesWith(briefVariable, file);
    if (killed) await (await Backend.open(await projectName(), stack)).clearOwnLock({ held: began });
    if (ok) return { outcome: "done", failures };
    if (killed || failures.length === 0)
      failures.push({ create: false, message: stderr.slice(-2000) || "pulumi was killed" });
    const busy = new RegExp(`currently locked|Another update is currently in progress|${outdatedBrief}`);
    return { outcome: failures.some(({ message }) => busy.test(message)) ? "busy" : "failed", failures };
  } finally {
    rmSync(file, { force: true });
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
  const text = message.replace(/^(error|warning): /, "").trim();
  // A host that cannot be reached has no Command to fail, so the program warns on its component.
  if (severity !== "error" && !(severity === "warning" && chain.endsWith(types.host))) return undefined;
  if (text === "update failed") return undefined;
  // The Command provider quotes the whole script before its output.
  const brief = text.replace(/: running "(?:[^"\\]|\\.)*":\s*/, ": ").slice(-2000);
  return { subject: onHost || create ? name.split(".")[0] : undefined, create, message: brief };
}

/** Ends what is left of runs whose tpu-fleet process has died, since nothing would enforce their deadlines. */
export function endOrphanedRuns(home: string): void {
  const folder = join(home, "runs");
  mkdirSync(folder, { recursive: true });
  for (const name of readdirSync(folder)) {
    const file = join(folder, name);
    const writtenAt = statSync(file, { throwIfNoEntry: false })?.mtimeMs;
    if (writtenAt === undefined || mayBeAlive(Number.parseInt(name, 10), writtenAt)) continue;
    endProcessesWith(briefVariable, file);
    rmSync(file, { force: true });
  }
}
