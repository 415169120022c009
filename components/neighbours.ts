// tpu-fleet can find its own resources again after a run without checkpoints is killed. Nothing could find a user's.
import * as pulumi from "@pulumi/pulumi";
import { readRun, skipsCheckpoints, writeResult } from "../stack/run-folder.ts";
import { Fleet } from "./fleet.ts";

/** Ends such a run before it makes a resource that is not the fleet's, and asks for one with checkpoints. */
export function insistOnCheckpointsForNeighbours(): void {
  // A repair targets the fleet alone.
  if (!skipsCheckpoints() || !["up", "resume"].includes(readRun().kind)) return;
  const ours = new WeakSet<pulumi.Resource>();
  pulumi.runtime.registerStackTransformation(({ resource, type, name, opts: { parent } }) => {
    // Users may give their own resources the Fleet as a parent, and the sweep is our only Command there.
    const isOurs =
      type.startsWith("tpu-fleet:") || (parent instanceof Fleet ? name === "sweep" : parent && ours.has(parent));
    if (isOurs) ours.add(resource);
    else if (resource instanceof pulumi.CustomResource && !type.startsWith("pulumi:")) {
      writeResult({ outcome: "needs-checkpoints", failures: [] });
      process.exit(1);
    }
    return undefined;
  });
}
