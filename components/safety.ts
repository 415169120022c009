// Ways in which the program or the engine, rather than the config, could cost a fleet.
import { existsSync } from "node:fs";
import * as pulumi from "@pulumi/pulumi";
import type { Google } from "../cloud/google.ts";
import { Bucket } from "../cloud/storage/bucket.ts";
import { readDeployment } from "../control/deployment.ts";
import type { Store } from "../control/ports.ts";
import { isOlder } from "../control/stored.ts";
import { nodePath } from "../fleet/cloud.ts";
import type { Config } from "../fleet/config/schema.ts";
import { ApiError } from "../fleet/errors.ts";
import type { Desired } from "../fleet/ledger.ts";
import { transferWarning } from "../fleet/plan/places.ts";
import type { Plan } from "../fleet/plan/types.ts";
import { watchdogDoubts, watchdogLacks } from "../fleet/setup/needs.ts";
import { plural } from "../fleet/text.ts";
import { readAvailable } from "../stack/setup-state.ts";
import type { StackState } from "../stack/state.ts";

interface Identity {
  readonly fleetUrn: string;
  /** Absent for the default provider. */
  readonly providerUrn?: string;
}

export function* stateRefusals(plan: Plan, state: StackState, { fleetUrn, providerUrn }: Identity): Generator<string> {
  if (state.nodes.size > 0 && state.fleetUrn && state.fleetUrn !== fleetUrn)
    yield `this stack's fleet is ${state.fleetUrn}. A new name or parent would delete its TPUs: change it back, and keep to one Fleet in a stack`;
  const wasDefault = /::default[^:]*$/.test(state.providerUrn ?? "");
  if (state.providerUrn && (providerUrn ? providerUrn !== state.providerUrn : !wasDefault))
    yield `the fleet's TPUs were made with ${state.providerUrn}. Another provider would replace them all: change it back`;

  const paths = plan.slices.flatMap(({ node }) => (node ? nodePath(plan.ledger.desired.project, node) : []));
  if (state.halfReplaced.some((path) => paths.includes(path)))
    yield "a replacement was cut short, and the state has lost track of its node: run tpu-fleet up --confirm, which mends it";

  const agent = process.env.SSH_AUTH_SOCK;
  if (agent && !existsSync(agent))
    yield `SSH_AUTH_SOCK is ${agent}, which does not exist and would make every remote Command fail: unset it`;
}

/** What a deployed watchdog could not repair. What it lacked before this edit is only warned of, so that the fleet stays in reach. */
export async function watchdogRefusals(
  { config, project }: Desired,
  { ledger }: StackState,
  store: Store,
  google: Google,
): Promise<string[]> {
  const deployment = await readDeployment(store);
  if (!deployment) return [];
  if (isOlder(deployment))
    await pulumi.log.warn(
      "the deployed watchdog is from an older release, and repairs nothing after this up: run tpu-fleet watch --deploy --confirm",
    );
  const fleet = { project, pulumiProject: pulumi.getProject(), stack: pulumi.getStack() };
  const available = await readAvailable(google, fleet, config);
  const before = ledger ? watchdogLacks(ledger.desired.config, project, available) : [];
  for (const doubt of watchdogDoubts(config, fleet))
    await pulumi.log.warn(`the deployed watchdog may not reach every host, since ${doubt}`);
  const refusals = [];
  for (const lack of watchdogLacks(config, project, available)) {
    const line = `the deployed watchdog could not repair this fleet, since ${lack}: run tpu-fleet bootstrap --confirm`;
    if (before.includes(lack)) await pulumi.log.warn(line);
    else refusals.push(line);
  }
  return refusals;
}

/** A create holds its slot for minutes. */
export function parallelWarning(plan: Plan): string | undefined {
  const slots = Number(process.env.PULUMI_NODEJS_PARALLEL);
  const creates = plan.slices.filter(({ action }) => action === "create" || action === "replace").length;
  if (!(slots > 0 && creates > slots)) return undefined;
  return `With --parallel ${slots}, ${plural(creates, "slice")} are created in ${Math.ceil(creates / slots)} waves. Use tpu-fleet up, or --parallel ${creates}.`;
}

export async function bucketWarning(config: Config, google: Google): Promise<string | undefined> {
  const [name] = config.bucket?.replace("gs://", "").split("/") ?? [];
  if (!name) return undefined;
  // The same run may be about to create the bucket, and no run should fail for want of a warning.
  const locations = await new Bucket(google, name)
    .locations()
    .catch((error: unknown) => (error instanceof ApiError ? [] : Promise.reject(error)));
  return transferWarning(config, locations);
}
