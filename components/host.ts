import { randomUUID } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import { Command } from "@pulumi/command/remote/command.js";
import * as pulumi from "@pulumi/pulumi";
import type { Login } from "../cloud/ssh/connection.ts";
import type { Dialer } from "../cloud/ssh/dialer.ts";
import type { HostCommand } from "../control/launch.ts";
import { commandName } from "../fleet/applied.ts";
import type { Target } from "../fleet/host-status.ts";
import * as protocol from "../host/protocol.ts";
import { types } from "../stack/resources.ts";
import { settledValue } from "./outputs.ts";

export interface HostArgs {
  readonly dialer: Dialer;
}

/** The provider does not say when its handshake is over, and a script may run for half an hour. */
const handshakeAllowanceMs = 2000;

const everyInput = ["connection", "create", "stdin", "triggers", "addPreviousOutputInEnv", "logging"];

/** Pulumi runs a Command only if its inputs have changed, and a host may need the very same step again. */
const runMark = `: ${randomUUID().slice(0, 8)}; `;

function callOf(command: HostCommand): protocol.HostCall {
  if (command.kind === "init") return protocol.init(command.setup, command.waitMs);
  if (command.kind === "idle") return protocol.idle();
  const { job, generation, readyMs } = command;
  return protocol.start(job, generation, readyMs === undefined ? undefined : { readyMs });
}

/** One VM of a slice, and its Commands. None has a delete script, which would dial a dead or reused address. */
export class Host extends pulumi.ComponentResource {
  constructor(
    private readonly name: string,
    private readonly args: HostArgs,
    opts?: pulumi.ComponentResourceOptions,
  ) {
    super(types.host, name, {}, opts);
  }

  /** Declares a Command just as the state has it. */
  hold(command: string): void {
    new Command(command, { connection: { host: this.name } }, { parent: this, ignoreChanges: everyInput });
  }

  /** Declares a Command that will run, and resolves to whether it has succeeded. */
  async run(target: Target, step: string, what: HostCommand): Promise<boolean> {
    const { dialer } = this.args;
    const { command, stdin } = callOf(what);
    const create = runMark + command;
    const declareWith = async (connection: Login): Promise<boolean> => {
      const args = {
        connection,
        // A job's hash is made from its secrets.
        create: what.kind === "start" ? pulumi.secret(create) : create,
        stdin: stdin ? pulumi.secret(stdin) : undefined,
        triggers: [target.node.id],
        addPreviousOutputInEnv: false,
        logging: "stderr" as const,
      };
      const resource = new Command(commandName(this.name, step), args, { parent: this });
      // One that has failed, or was not targeted, keeps the script that it had.
      return (await settledValue(resource, resource.create)) === create || pulumi.runtime.isDryRun();
    };
    if (pulumi.runtime.isDryRun()) return declareWith(dialer.login(target));
    const { done } = await dialer.inTurn(this.name, async () => {
      const running = dialer.lend(target, declareWith);
      await Promise.race([running, sleep(handshakeAllowanceMs, undefined, { ref: false })]);
      return { done: running };
    });
    return done;
  }
}
