// Lets the system's ssh reach the fleet, without the user's own config, known_hosts or agent.
import { type ChildProcess, execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { appendFileSync, mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import type { Login } from "../../cloud/ssh/connection.ts";
import type { Dialer } from "../../cloud/ssh/dialer.ts";
import { Reach } from "../../cloud/ssh/reach.ts";
import { messageOf, UserError } from "../../fleet/errors.ts";
import type { Target } from "../../fleet/host-status.ts";
import { findOnPath } from "../../host/path.ts";
import { checkedStrictly, inConfig, stanza } from "./ssh-settings.ts";

const bastionAlias = "tpu-fleet.bastion";
/** Its stdin closes however this process ends, SIGKILL included, and the agent then goes too. */
const agentScript = 'ssh-agent -D -a "$1/agent" & exec >&-; read -r _; kill $!; rm -rf "$1"';

export function requireProgram(program: string, from: string): void {
  if (!findOnPath(program)) throw new UserError(`${program} is not on PATH. Install ${from}.`);
}

/** The keys are handed to an agent of our own, and so are never in a file. */
export class OpenSsh {
  readonly config: string;
  private readonly reach: Reach;
  /** Each ends a login that the dialer has lent. */
  private readonly loans: (() => void)[] = [];

  private constructor(
    private readonly dialer: Dialer,
    private readonly folder: string,
    private readonly agent: ChildProcess,
  ) {
    this.config = join(folder, "config");
    this.reach = new Reach(dialer);
  }

  static async open(dialer: Dialer, privateKey: string): Promise<OpenSsh> {
    for (const program of ["ssh", "ssh-agent", "ssh-add"]) requireProgram(program, "OpenSSH's client");
    const folder = mkdtempSync(join(tmpdir(), "tpu-fleet-"));
    const agent = spawn("sh", ["-c", agentScript, "sh", folder], { detached: true, stdio: ["pipe", "pipe", "ignore"] });
    const openSsh = new OpenSsh(dialer, folder, agent);
    try {
      // It prints its socket once it listens.
      await once(agent.stdout, "readable", { signal: AbortSignal.timeout(30_000) });
      const env = { ...process.env, SSH_AUTH_SOCK: join(folder, "agent") };
      for (const key of new Set([privateKey, dialer.bastion?.privateKey ?? privateKey]))
        execFileSync("ssh-add", ["-"], { env, input: `${key.trim()}\n`, stdio: "pipe", timeout: 30_000 });
    } catch (error) {
      openSsh.close();
      throw new UserError(`The key could not be given to an ssh-agent in ${folder}: ${messageOf(error)}`);
    }
    openSsh.configure("*", [
      `IdentityAgent ${inConfig(join(folder, "agent"))}`,
      "IdentityFile none",
      ...checkedStrictly(join(folder, "known_hosts")),
      "BatchMode yes",
      "LogLevel ERROR",
      "ConnectTimeout 15",
      "ExitOnForwardFailure yes",
    ]);
    if (dialer.bastion) openSsh.introduce(bastionAlias, dialer.bastion, []);
    return openSsh;
  }

  /** Afterwards ssh knows the host by its name. Dialling it first finds its present host key, or a clear failure. */
  async admit(target: Target): Promise<void> {
    await this.reach.visit(target, async () => {});
    if (this.dialer.bastion)
      return this.introduce(target.host, this.dialer.login(target), [`ProxyJump ${bastionAlias}`]);
    await new Promise<void>((admitted, failed) => {
      const untilClosed = (login: Login): Promise<void> => {
        admitted(this.introduce(target.host, login, []));
        return new Promise((giveBack) => this.loans.push(giveBack));
      };
      this.dialer.lend(target, untilClosed).catch(failed);
    });
  }

  close(): void {
    this.reach.close();
    for (const giveBack of this.loans) giveBack();
    this.agent.stdin?.end();
    rmSync(this.folder, { recursive: true, force: true });
  }

  private introduce(alias: string, { host, port, user, hostKey }: Login, more: readonly string[]): void {
    appendFileSync(join(this.folder, "known_hosts"), `${alias} ${hostKey}\n`);
    this.configure(alias, [`HostName ${host}`, `Port ${port}`, `User ${user}`, `HostKeyAlias ${alias}`, ...more]);
  }

  private configure(pattern: string, settings: readonly string[]): void {
    appendFileSync(this.config, stanza(pattern, settings), { mode: 0o600 });
  }
}
