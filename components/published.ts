// A Fleet's `slices` and `hosts`. The state keeps what they said, so that the watchdog can tell when that is stale.
import * as pulumi from "@pulumi/pulumi";
import type { AppliedPlan } from "../control/program.ts";
import type { Run } from "../control/run.ts";
import { once } from "../fleet/memo.ts";
import { type FleetOutputs, outputsOf, type Published, publishedOf } from "../fleet/published.ts";
import { types } from "../stack/resources.ts";

export function publisher(
  fleet: pulumi.Resource,
  applied: Promise<AppliedPlan>,
  run: Run,
): <Name extends keyof FleetOutputs>(name: Name) => pulumi.Output<FleetOutputs[Name]> {
  const publish = once(async (name: keyof FleetOutputs): Promise<unknown> => {
    const { plan, nodes } = await applied;
    const outputs = outputsOf(plan, (slice) => nodes.get(slice.name));
    // A repair targets none of the program's other resources, so they keep what they were told before.
    if (run.kind !== "repair") new PublishedRecord(publishedOf(name, outputs), fleet);
    if (name === "slices" || !pulumi.runtime.isDryRun()) return outputs[name];
    const coming = new Set(
      plan.slices.filter(({ action }) => action === "create" || action === "replace").map((s) => s.name),
    );
    const unknown = { internalIp: pulumi.unknown, externalIp: pulumi.unknown };
    return outputs.hosts.map((host) => (coming.has(host.slice) ? { ...host, ...unknown } : host));
  });
  return <Name extends keyof FleetOutputs>(name: Name) =>
    pulumi.output(publish(name)) as pulumi.Output<FleetOutputs[Name]>;
}

class PublishedRecord extends pulumi.ComponentResource {
  constructor(published: Published, parent: pulumi.Resource) {
    super(types.published, published.output, {}, { parent });
    this.registerOutputs(published);
  }
}
