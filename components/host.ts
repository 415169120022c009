import { setTimeout as sleep } from "node:timers/promises";
import { Command } from "@pulumi/command/remote/command.js";
import * as pulumi from "@pulumi/pulumi";
import type { Login } from "../cloud/ssh/connection.ts";
import type { Dialer } from "../cloud/ssh/dialer.ts";
import type { HostCommand } from "../control/launch.ts";
import type { Resources } from "../control/program.ts";
import { digest } from "../fleet/collections.ts";
import type { Target } from "../fleet/host-status.ts";
import { commandName, type Receipt, readReceipt, writeReceipt } from "../fleet/receipt.ts";
import * as protocol from "../host/protocol.ts";
import { types } from "../stack/resources.ts";
import { settledValue } from "./outputs.ts";

export interface HostArgs {
  readonly target: Target;
  /** Its slice's. When it goes up, every Command runs again. */
  readonly epoch: number;
  readonly dialer: Dialer;
  /** What the state has, by Command name. */
  readonly receipts: ReadonlyMap<string, Receipt>;
}

/** The provider does not say when its handshake is over, and a script may run for half an hour. */
const handshakeAllowanceMs = 2000;

function callOf(command: HostCommand, receipt: string): protocol.HostCall {
  if (command.kind === "init") return protocol.init(command.setup, receipt);
  return command.kind === "idle"
    ? protocol.idle(receipt)
    : protocol.start(command.job, command.job.attempt, { receipt });
}

/** One VM of a slice, and its Commands. None has a delete script, which would dial a dead or reused address. */
export class Host extends pulumi.ComponentResource {
  constructor(
    name: string,
    private readonly args: HostArgs,
    opts?: pulumi.ComponentResourceOptions,
  ) {
    super(types.host, name, {}, opts);
  }

  /** A Command, which the Fleet declares once the host is known to answer. */
  command(step: string, what: HostCommand): ReturnType<Resources["command"]> {
    const { target, epoch, dialer, receipts } = this.args;
    const name = commandName(target.host, step);
    const job = what.kind === "start" ? what.job : undefined;
    const builds = what.kind === "init" && Object.keys(what.builds).length > 0 ? what.builds : undefined;
    // Not once and for all: reaching the host may bring its host key. The address that this machine dials is left out,
    // or a laptop and a deployed watchdog would each repeat the other's Commands.
    const expected = (): Receipt => {
      const sent = digest([
        { ...dialer.configuredLogin(target), proxy: dialer.bastion },
        callOf(what, ""),
        target.node.id,
        epoch,
      ]);
      return { node: target.node.id, epoch, digest: sent, replica: job?.replica, attempt: job?.attempt, builds };
    };
    const isDone = receipts.get(name)?.digest === expected().digest;
    const declareWith = async (login: Login): Promise<boolean> => {
      const receipt = expected();
      const { command, stdin } = callOf(what, writeReceipt(receipt));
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
    const declare = async (): Promise<boolean> => {
      if (pulumi.runtime.isDryRun() || isDone) return declareWith(dialer.login(target));
      const { done } = await dialer.inTurn(target.host, async () => {
        const running = dialer.lend(target, declareWith);
        await Promise.race([running, sleep(handshakeAllowanceMs, undefined, { ref: false })]);
        return { done: running };
      });
      return done;
    };
    return { isDone, declare };
  }
}
