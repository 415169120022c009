import { Command } from "@pulumi/command/remote/command.js";
import * as pulumi from "@pulumi/pulumi";
import { groupBy } from "../fleet/collections.ts";
import { locate } from "../fleet/layout.ts";
import { types } from "../stack/resources.ts";
import type { StackState } from "../stack/state.ts";

const ignoreChanges = ["connection", "create", "stdin", "triggers", "addPreviousOutputInEnv", "logging"];

/** Declares a slice's Commands just as the state has them, so that none runs and none is dropped. */
export function holdCommands(slice: string, parent: pulumi.Resource, { receipts }: StackState): void {
  const byHost = groupBy(receipts.keys(), (name) => name.split(".")[0] ?? "");
  for (const [name, commands] of byHost) {
    if (locate(name).slice !== slice) continue;
    const host = new pulumi.ComponentResource(types.host, name, {}, { parent });
    for (const command of commands)
      new Command(command, { connection: { host: name } }, { parent: host, ignoreChanges });
  }
}
