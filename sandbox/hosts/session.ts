import { type ChildProcess, spawn } from "node:child_process";
import { closeSync, existsSync } from "node:fs";
import { Socket } from "node:net";
import { constants } from "node:os";
import type { Readable, Writable } from "node:stream";
import pLimit from "p-limit";
import type { PseudoTtyInfo, ServerChannel, Session } from "ssh2";
import { quote } from "../../fleet/text.ts";
import type { Environment } from "../environment.ts";
import { takePipe } from "./pipes.ts";

const SFTP_SERVERS = ["/usr/lib/openssh", "/usr/libexec/openssh", "/usr/lib/ssh"].map((dir) => `${dir}/sftp-server`);
/** Node raises its own limit on open files, which a real login does not have. */
const LOGIN_LIMITS = "ulimit -S -n 1024";

export interface Login {
  env: Environment;
  connection: Socket;
  /** False once the host has lost power, after which nothing may start on it. */
  isUp(): boolean;
}

/** Serves one session as sshd would with its usual settings. */
export function serveSession(session: Session, login: Login): void {
  const { env, connection } = login;
  let terminal: PseudoTtyInfo | undefined;
  const clientGone = new Promise<void>((resolve) => {
    connection.once("close", resolve);
    session.once("close", () => {
      connection.off("close", resolve);
      resolve();
    });
  });
  const run = (channel: ServerChannel, command: string): void => {
    channel.on("error", () => channel.close());
    execute(channel, command, login, terminal, clientGone).catch((error) => {
      if (error.code !== "ERR_STREAM_PREMATURE_CLOSE") console.error(error);
      channel.close();
    });
  };

  // ssh2 passes no `accept` or `reject` for a request that wants no reply.
  session.on("env", (accept, reject, { key, val }) => {
    if (!/^(LANG|LC_\w+)$/.test(key)) return reject?.();
    env[key] = val;
    accept?.();
  });
  session.on("pty", (accept, _, info) => {
    terminal = info;
    env.TERM = (info as { term?: string }).term || "dumb";
    accept?.();
  });
  session.on("exec", (accept, _, { command }) => run(accept(), command));
  // Not a login shell: the machine's own profile would put its real sudo back on the PATH.
  session.on("shell", (accept) => run(accept(), "exec bash"));
  session.on("subsystem", (accept, reject, { name }) => {
    const server = name === "sftp" && SFTP_SERVERS.find((path) => existsSync(path));
    if (server) run(accept(), server);
    else reject?.();
  });
}

async function execute(
  channel: ServerChannel,
  command: string,
  { env, isUp }: Login,
  terminal: PseudoTtyInfo | undefined,
  clientGone: Promise<void>,
): Promise<void> {
  const [input, output, errors] = await Promise.all([takePipe(), takePipe(), takePipe()]);
  const stdio = [input.read, output.write, errors.write];
  const stdin = new Socket({ fd: input.write, readable: false });
  const stdout = new Socket({ fd: output.read, writable: false });
  const stderr = new Socket({ fd: errors.read, writable: false });
  let child: ChildProcess | undefined;
  clientGone.then(() => {
    for (const pipe of [stdin, stdout, stderr]) pipe.destroy();
    // Closing a terminal sends SIGHUP to what runs on it. Without one, the command lives on.
    if (terminal) child?.kill("SIGKILL");
  });
  try {
    if (!isUp()) return;
    child = spawn(...commandLine(`${LOGIN_LIMITS}; ${command}`, terminal), {
      cwd: env.HOME,
      env,
      stdio,
      detached: true,
    });
  } finally {
    for (const fd of stdio) closeSync(fd);
  }

  const ended = new Promise<number | NodeJS.Signals>((resolve) => {
    child.once("exit", (code, signal) => resolve(code ?? signal ?? 1));
    child.once("error", (error) => channel.stderr.write(`${error.message}\n`, () => resolve(127)));
  });
  // Input that the command does not read is dropped, so that the client is not left waiting to send it.
  channel.pipe(stdin.on("error", () => channel.unpipe(stdin).resume()));
  // As with sshd, a background process that keeps the output open keeps the session open.
  const [status] = await Promise.all([ended, relayOutput(channel, stdout, stderr)]);
  exit(channel, status);
  channel.end();
}

function commandLine(command: string, terminal: PseudoTtyInfo | undefined): [string, string[]] {
  if (!terminal) return ["bash", ["-c", command]];
  const sized = `stty rows ${terminal.rows} cols ${terminal.cols}; exec bash -c ${quote(command)}`;
  return ["script", ["--quiet", "--return", "--flush", "--command", sized, "/dev/null"]];
}

function exit(channel: ServerChannel, status: number | NodeJS.Signals): void {
  if (typeof status === "number") channel.exit(status);
  else if (/^SIG(ABRT|ALRM|FPE|HUP|ILL|INT|KILL|PIPE|QUIT|SEGV|TERM|USR1|USR2)$/.test(status)) channel.exit(status);
  else channel.exit(128 + constants.signals[status]); // The protocol has no name for the others.
}

/**
 * When the client's window fills, ssh2 resumes only one of the two streams, and it never forgets the chunk of stdout
 * that last had to wait, so it sends that again in place of stderr. Hence one write at a time, and the forgetting.
 */
async function relayOutput(channel: ServerChannel, stdout: Readable, stderr: Readable): Promise<void> {
  const inTurn = pLimit(1);
  const relay = async (from: Readable, to: Writable): Promise<void> => {
    for await (const chunk of from)
      await inTurn(async () => {
        await new Promise((resolve) => to.write(chunk, resolve));
        Object.assign(channel, { _chunk: undefined, _chunkcb: undefined });
      });
  };
  await Promise.all([relay(stdout, channel), relay(stderr, channel.stderr)]);
}
