import { setTimeout as sleep } from "node:timers/promises";
import { Command } from "@pulumi/command/remote/command.js";
import * as pulumi from "@pulumi/pulumi";
import type { Dialer, Target } from "../cloud/dialer.ts";
import { type Login, SshError } from "../cloud/ssh.ts";
import { digest } from "../fleet/collections.ts";
import { UserError } from "../fleet/errors.ts";
import type { HostSetup } from "../fleet/job.ts";
import { type Receipt, readReceipt, writeReceipt } from "../fleet/receipt.ts";
import { span } from "../fleet/text.ts";
import * as protocol from "../host/protocol.ts";
import { commandName, types } from "../stack/resources.ts";
import { settledValue } from "./outputs.ts";

export interface HostArgs {
  readonly target: Target;
  readonly epoch: number;
  readonly dialer: Dialer;
  /** What the state has, by Command name. */
  readonly receipts: ReadonlyMap<string, Receipt>;
  /** How long to wait for it to boot and accept our key. */
  readonly patienceMs: number;
}

interface Start {
  readonly replica: string;
  readonly hash: string;
  readonly attempt: number;
}

/** The provider does not say when its handshake is over, and a script may run for half an hour. */
const handshakeAllowanceMs = 2000;

/**
 * One VM of a slice. Its methods declare its Commands, and resolve to whether the host has carried them out.
 * No Command has a delete script, which would dial a dead or reused address.
 */
export class Host extends pulumi.ComponentResource {
  /** Why it could not be reached, if it was tried. */
  trouble?: string;
  private reached?: Promise<boolean>;

  constructor(
    name: string,
    private readonly args: HostArgs,
    opts?: pulumi.ComponentResourceOptions,
  ) {
    super(types.host, name, {}, opts);
  }

  /** Fetches what its jobs need, ends every other job, and starts nothing. */
  init(setup: HostSetup): Promise<boolean> {
    return this.run("init", (receipt) => protocol.init(setup, receipt));
  }

  /** Starts a job, unless it has been started already, and waits until it is ready. */
  work(step: string, job: Start | undefined): Promise<boolean> {
    if (!job) return this.run(step, protocol.idle);
    return this.run(step, (receipt) => protocol.start(job, job.attempt, { receipt }), job);
  }

  private async run(step: string, callWith: (receipt: string) => protocol.HostCall, job?: Start): Promise<boolean> {
    const { target, epoch, dialer, receipts } = this.args;
    const name = commandName(target.host, step);
    const connection = (): object => ({ ...dialer.login(target), proxy: dialer.bastion });
    const expected = (): Receipt => {
      const sent = digest([connection(), callWith(""), target.node.id, epoch]);
      return { node: target.node.id, epoch, digest: sent, replica: job?.replica, attempt: job?.attempt };
    };
    const isDone = receipts.get(name)?.digest === expected().digest;
    const declare = async (login: Login): Promise<boolean> => {
      const receipt = expected();
      const { command, stdin } = callWith(writeReceipt(receipt));
      const resource = new Command(
        name,
        {
          connection: login,
          // A job's hash is made from its secrets.
          create: job ? pulumi.secret(command) : command,
          stdin: stdin ? pulumi.secret(stdin) : undefined,
          triggers: [target.node.id],
          addPreviousOutputInEnv: false,
          logging: "stderr",
        },
        // The receipt covers the connection, whose stored form differs by plugin and, behind a bastion, by run.
        { parent: this, ignoreChanges: isDone ? ["connection"] : [] },
      );
      const stdout = await settledValue(resource, resource.stdout);
      return pulumi.runtime.isDryRun() || readReceipt(stdout ?? "")?.digest === receipt.digest;
    };

    if (pulumi.runtime.isDryRun() || isDone) return declare(dialer.login(target));
    this.reached ??= this.reach();
    if (!(await this.reached)) return false;
    const { done } = await dialer.inTurn(target.host, async () => {
      const running = dialer.lend(target, declare);
      await Promise.race([running, sleep(handshakeAllowanceMs, undefined, { ref: false })]);
      return { done: running };
    });
    return done;
  }

  /**
   * Logs in once before any Command does, and leaves the runner there. The provider would wait for ever on a host that
   * accepts and then says nothing, and would store the runner in the state twice for every host.
   */
  private async reach(): Promise<boolean> {
    const { target, dialer, patienceMs } = this.args;
    const deadline = Date.now() + patienceMs;
    for (let waitMs = 250; ; waitMs = Math.min(2 * waitMs, 5000)) {
      try {
        await dialer.visit(target, (connection) => connection.check(protocol.installRunner(), 20_000));
        return true;
      } catch (error) {
        if (!(error instanceof UserError)) throw error;
        if (error instanceof SshError && Date.now() + waitMs < deadline) {
          await pulumi.log.info(`waiting: ${error.message}`, this, undefined, true);
          await sleep(waitMs);
          continue;
        }
        const denied = error instanceof SshError && error.fault === "denied";
        const hint = denied ? "; check that no policy enforces OS Login, which turns metadata keys off" : "";
        this.trouble = `${target.host} was not reached within ${span(patienceMs)}: ${error.message}${hint}`;
        await pulumi.log.warn(this.trouble, this);
        return false;
      }
    }
  }
}
