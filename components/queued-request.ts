import * as local from "@pulumi/command/local/index.js";
import * as pulumi from "@pulumi/pulumi";
import { types } from "../stack/resources.ts";
import { hookCommand } from "./hook.ts";
import { urnOf } from "./outputs.ts";

interface QueuedRequestArgs {
  readonly project: string;
  readonly zone: string;
  readonly name: string;
  readonly owner: string;
  /** The API's QueuedResource. Absent while the request that was made still stands. */
  readonly body?: object;
  /** Differs each time that the queue is asked. */
  readonly serial: number;
}

/**
 * A place in Google's queue. The provider's V2QueuedResource cannot carry spot, labels or SSH keys.
 * Asking again is an update and never a replacement, whose delete would hit the new request of the same name.
 */
export class QueuedRequest extends pulumi.ComponentResource {
  /** Resolves when Pulumi is done with it. */
  readonly made: Promise<unknown>;

  constructor(name: string, args: QueuedRequestArgs, opts: pulumi.ComponentResourceOptions) {
    super(types.request, name, {}, opts);
    const command = new local.Command(
      name,
      {
        create: hookCommand("request"),
        delete: hookCommand("withdraw"),
        stdin: JSON.stringify(args),
        addPreviousOutputInEnv: false,
      },
      { parent: this, ignoreChanges: args.body ? [] : ["stdin", "create", "delete"] },
    );
    this.made = urnOf(command);
  }
}
