import { createHash } from "node:crypto";
import { parseJson } from "../fleet/collections.ts";
import {
  type Env,
  type HostReport,
  type HostSetup,
  hostReportSchema,
  type JobSpec,
  type RegistryLogin,
} from "../fleet/job.ts";
import type { JobAttempt } from "../fleet/next-step.ts";
import { quote } from "../fleet/text.ts";
import { envWords, initRequest, plain, word } from "./request.ts";
import { bareSource, execScript, runnerScript } from "./scripts.ts";
import { asDrawn } from "./terminal-text.ts";

/** One SSH command. `command` is for the login shell and never holds a secret. */
export interface HostCall {
  readonly command: string;
  readonly stdin: string;
}

/** As its host's record has it. */
export interface StartedAttempt {
  readonly attempt: number;
  readonly startedAt: number;
}

type JobName = Pick<JobSpec, "replica" | "hash">;

const RUNNER = "~/.tpu-fleet/runner";
const REPORT = "tpu-fleet-report ";
const BARE = `echo ${REPORT}bare`;
/** A job whose files were deleted with the runner is stopping. Its supervisor has the home folder locked until then. */
const NO_JOB_LEFT = "flock -w 900 ~ true";
const NO_RUNNER = "this host is not set up";
const NOT_SET_UP = `{ echo tpu-fleet: ${NO_RUNNER} >&2; exit 3; }`;
/** The runner's own limit on an init, and a margin. */
const longestInitMs = 1_830_000;

function runner(words: readonly (string | number)[], withoutRunner: string, prefix = ""): HostCall {
  const args = words.map((each) => quote(String(each))).join(" ");
  return { command: `[ -f ${RUNNER} ] && exec ${prefix}bash ${RUNNER} ${args}; ${withoutRunner}`, stdin: "" };
}

/** Whether a call's output says that the host has no runner. */
export const lacksRunner = (output: string): boolean => output.includes(NO_RUNNER);

/** Replaces the runner in one step, unless it is the same, which a full disk cannot refuse. Running jobs keep the copy that they started with. */
export function installRunner(): HostCall {
  const stdin = runnerScript();
  const steps = [
    "umask 077",
    "mkdir -p ~/.tpu-fleet/watchers",
    "cd ~/.tpu-fleet",
    `{ [ "$(sha256sum runner 2>&1)" != "${createHash("sha256").update(stdin).digest("hex")}  runner" ] || exec cat >/dev/null; }`,
    "cat >runner.$$",
    `[ $(wc -c <runner.$$) = ${Buffer.byteLength(stdin)} ]`,
    "mv -f runner.$$ runner",
  ];
  return { command: `${steps.join(" && ")} || { rm -f ${RUNNER}.$$; exit 1; }`, stdin };
}

/**
 * Fetches what the jobs need, retires every other job and stages these. Starts nothing. It goes on without its caller,
 * and exits 0 if it is still at work after `waitMs`. Like `start` and `retire`, it exits 0 if it is superseded.
 */
export function init(setup: HostSetup, waitMs = longestInitMs): HostCall {
  return { ...runner(["init", setup.generation, Math.ceil(waitMs)], NOT_SET_UP), stdin: initRequest(setup) };
}

/** Asks, for up to `patienceMs`, which build the job's image tag names. It pulls nothing. */
export function builds(job: JobSpec, logins: readonly RegistryLogin[], patienceMs: number): HostCall {
  const stdin = initRequest({ host: "", node: "", logins, jobs: [{ ...job, build: undefined }], keep: [] });
  return { ...runner(["builds", Math.ceil(patienceMs / 1000)], NOT_SET_UP), stdin };
}

/** The digest that this very job is staged with on the host, and the one that the registry has for its tag. */
export function parseBuilds(stdout: string): { staged?: string; latest?: string } {
  const [, staged, latest] = /tpu-fleet-builds staged=(sha256:\w+)? latest=(sha256:\w+)?/.exec(stdout) ?? [];
  return { staged, latest };
}

/**
 * Starts that attempt unless it or a later one has begun, or has finished the same work. Exits 3 if the spec is not staged.
 * With `wait`, it waits so long for the job to be ready, and fails if the job is not.
 */
export function start(
  { replica, hash, attempt }: JobAttempt,
  generation: number,
  wait?: { readonly readyMs: number },
): HostCall {
  const waiting = wait ? [Math.ceil(wait.readyMs)] : [];
  const limit = `timeout -k 10 ${1800 + Math.ceil((wait?.readyMs ?? 0) / 1000)} `;
  return runner(["start", plain(replica), hash, attempt, generation, ...waiting], NOT_SET_UP, limit);
}

/** The `work` of a host with no job. */
export const idle = (): HostCall => ({ command: "true", stdin: "" });

/** Exits 0 once nothing is left of that attempt or an earlier one. Leaves a later attempt or another spec alone. */
export function stop(job: JobName, attempt: number): HostCall {
  return runner(["stop", plain(job.replica), job.hash, attempt], NO_JOB_LEFT);
}

/** Stops the replica and unstages it, so that a late `start` cannot revive it. */
export function retire(replica: string, generation: number): HostCall {
  return runner(["retire", plain(replica), generation], `echo ${NO_RUNNER}; ${NO_JOB_LEFT}`);
}

export function report(): HostCall {
  return runner(["report"], BARE);
}

/** Reports at once, on each change and at that interval, until a report cannot be delivered or the runner is deleted. */
export function watch(everySeconds: number): HostCall {
  const nap = Math.min(0.5, everySeconds);
  const untilInstalled = `exec 3<> <(:); until [ -f ${RUNNER} ]; do
    ((naps++ % ${Math.floor(everySeconds / nap)})) || ${BARE} || exit; read -t ${nap.toFixed(3)} -u 3; done; exit 0`;
  const { command, stdin } = runner(["watch", everySeconds.toFixed(3)], BARE);
  return { command: `[ -f ${RUNNER} ] || bash --norc -c ${quote(untilInstalled)} || exit; ${command}`, stdin };
}

/** "bare" is a host with no runner. Any other line, such as a login's greeting, gives undefined. */
export function parseReport(line: string): HostReport | "bare" | undefined {
  const at = line.indexOf(REPORT);
  if (at < 0) return undefined;
  const text = line.slice(at + REPORT.length).trim();
  return text === "bare" ? text : parseJson(hostReportSchema.parse, text);
}

/** Runs `onError`, and prints the end of its output and of the latest attempt's log, with secrets masked. */
export function evidence(replica: string): HostCall {
  return runner(["evidence", plain(replica)], "true");
}

export function parseEvidence(stdout: string): { onError: string; log: string } {
  const [, onError = "", log = ""] =
    /tpu-fleet-evidence on-error\n(.*?)^tpu-fleet-evidence log\n(.*)/ms.exec(stdout) ?? [];
  return { onError: asDrawn(onError).trimEnd(), log: asDrawn(log).trimEnd() };
}

/** The last `lines` of each log. Where there are several logs, each line starts with `[replica #process] `. */
export function logs(options: {
  readonly replica?: string;
  readonly lines: number;
  readonly follow: boolean;
  /** Of that replica: only this attempt, until it ends. It is shown from its first line, unless `lines` is 0. */
  readonly only?: StartedAttempt;
}): HostCall {
  const only = options.only ? [options.only.attempt, options.only.startedAt] : [];
  const replica = options.replica === undefined ? [] : [plain(options.replica)];
  return runner(["logs", options.lines, Number(options.follow), ...replica, ...only], "true");
}

/** Sends the replica's results to the bucket, or failing that prints them. */
export function save(replica: string, withOutputs: boolean): HostCall {
  return runner(["save", plain(replica), Number(withOutputs)], NOT_SET_UP);
}

/** Has the role's runs that have ended there count as unsaved again, with these patterns. */
export function setOutputs(role: string, patterns: readonly string[]): HostCall {
  return runner(["outputs", plain(role), ...patterns], NOT_SET_UP);
}

/** Says that what one `save` printed is safe. */
export function saved(replica: string, id: string): HostCall {
  return runner(["saved", plain(replica), id], NOT_SET_UP);
}

export interface ExecOptions {
  readonly command: string;
  readonly env: Env;
  readonly timeoutMs?: number;
  /** A replica, or true for the host's main job. */
  readonly inJob?: string | true;
}

/** The client must keep stdin open: closing it ends the command's whole tree. Exits 124 on a timeout. */
export function exec({ command, env, timeoutMs, inJob }: ExecOptions): HostCall {
  const settings = [
    `run_command=${word(command)}`,
    `run_env=(${envWords(env).join(" ")})`,
    `run_seconds=${timeoutMs === undefined ? "" : (Math.max(timeoutMs, 1) / 1000).toFixed(3)}`,
    `in_job=${Number(inJob !== undefined)}`,
    `run_replica=${typeof inJob === "string" ? plain(inJob) : ""}`,
  ];
  const stdin = `${execScript()}\n${settings.join(" ")}\ncommand_exec\n`;
  const load = `LC_ALL=C read -rN ${Buffer.byteLength(stdin)} tpu_fleet_script && eval "$tpu_fleet_script"`;
  const adopt = `perl -e ${quote(bareSource("adopt.pl"))} "$(uname -m)"`;
  return { command: `exec env PERL_BADLANG=0 ${adopt} bash --norc -c ${quote(load)}`, stdin };
}
