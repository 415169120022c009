import * as local from "@pulumi/command/local/index.js";
import * as pulumi from "@pulumi/pulumi";
import { apisOf } from "../fleet/apis.ts";
import { UserError } from "../fleet/errors.ts";
import { layoutOf, nodePrefix } from "../fleet/layout.ts";
import { type Desired, desiredDigest, type Ledger, storeLedger } from "../fleet/ledger.ts";
import { types } from "../stack/resources.ts";
import type { StackState } from "../stack/state.ts";
import { hookCommand } from "./hook.ts";
import { settledValue } from "./outputs.ts";

function teardownOf({ desired, owner, stack }: Ledger): { project: string; owner: string; stack: string } {
  return { project: desired.project, owner, stack: `${pulumi.getOrganization()}/${pulumi.getProject()}/${stack}` };
}

/** An `up` with no edit must show no change, so a stack that lacks one of these Commands gets it with its next edit. */
function wants(step: "release" | "handover", desired: Desired, state: StackState): boolean {
  const isEdited = !state.ledger || desiredDigest(state.ledger.desired) !== desiredDigest(desired);
  const isNeeded = step === "handover" && [...state.guards.values()].includes("retainOnDelete");
  return isEdited || state.hooks.has(step) || isNeeded;
}

/**
 * Does nothing until it is deleted, which is last of all in a destroy. Then it deletes whatever carries the stack's
 * label. That spares a stranger who has taken a name, and finds the node of a create that was killed or timed out.
 */
export function declareSweep(ledger: Ledger, opts: pulumi.CustomResourceOptions, state: StackState): local.Command {
  const { project, owner, stack } = teardownOf(ledger);
  const { config } = ledger.desired;
  const { tpu: zones, compute } = apisOf(config, ledger).zones;
  // A template or a policy can outlast its pool, so a zone that has had one is never forgotten.
  const ever = new Set([...compute, ...(state.sweep?.computeZones ?? [])]);
  const computeZones = ever.size > 0 ? [...ever].sort() : undefined;
  const names = wants("handover", ledger.desired, state)
    ? [...layoutOf(config).keys()].map((slice) => nodePrefix(config) + slice)
    : undefined;
  const stdin = JSON.stringify({
    project,
    owner,
    zones,
    stack,
    order: desiredDigest(ledger.desired),
    names,
    computeZones,
  });
  return new local.Command("sweep", { delete: hookCommand("sweep"), stdin }, opts);
}

/**
 * The ledger is saved whatever a run's --target or --exclude says, and the watchdog would then carry out all of it.
 * A program is not told of those flags, but a Command that they leave out keeps its old input.
 */
export async function refuseTargetedEdit(ledger: Ledger, sweep: local.Command): Promise<void> {
  if (pulumi.runtime.isDryRun() || (await settledValue(sweep, sweep.stdin))?.includes(desiredDigest(ledger.desired)))
    return;
  throw new UserError(
    "The fleet's config has changed, and it cannot be applied in part. Run up without --target and --exclude, or undo the edit.",
  );
}

/**
 * Saves the ledger as a component's outputs, which every run writes, even one that fails or is targeted.
 * Pulumi deletes the deepest resources first, which gives the steps of stack/teardown.ts their order.
 * `wanted` is what the sweep was declared for. The copy that a migration saves is from before that edit.
 */
export function declareLedger(
  ledger: Ledger,
  wanted: Desired,
  opts: pulumi.ComponentResourceOptions,
  state: StackState,
): pulumi.Resource {
  const records = new pulumi.ComponentResource(types.records, "records", {}, opts);
  const stdin = JSON.stringify(teardownOf(ledger));
  const declare = (step: "release" | "handover", parent: pulumi.Resource): pulumi.Resource[] =>
    wants(step, wanted, state) ? [new local.Command(step, { delete: hookCommand(step), stdin }, { parent })] : [];
  const record = new LedgerRecord(ledger, { parent: records, dependsOn: declare("handover", records) });
  return declare("release", record)[0] ?? record;
}

class LedgerRecord extends pulumi.ComponentResource {
  constructor(ledger: Ledger, opts: pulumi.ComponentResourceOptions) {
    super(types.ledger, "ledger", {}, opts);
    const { version, entries, ...rest } = storeLedger(ledger);
    const secrets = Object.entries(rest).flatMap(([name, text]) => (text ? [[name, pulumi.secret(text)]] : []));
    // No await may come before this: the SDK would register empty outputs first, and those would be kept.
    this.registerOutputs({ version, entries, ...Object.fromEntries(secrets) });
  }
}
