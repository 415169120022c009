// Pulumi refreshes every node or fails, so one zone that is down would hold up a run in all the others.

import { Router } from "../cloud/router.ts";
import { survey } from "../control/survey.ts";
import { locationOf, unreadZone } from "../fleet/cloud.ts";
import { nodePrefix } from "../fleet/layout.ts";
import { runPulumi, stackFlag } from "./pulumi.ts";
import { types } from "./resources.ts";
import type { StackState } from "./state.ts";

/** The slices in the state that are outside the zones that cannot be read. Undefined if that is all of them. */
export async function readableSlices({ ledger, nodes }: StackState): Promise<string[] | undefined> {
  if (!ledger) return undefined;
  const { config } = ledger.desired;
  const cloud = await survey(new Router(ledger), config, ledger).catch(() => undefined);
  const readable = cloud && [...nodes].map(locationOf).filter(({ zone, name }) => !unreadZone(cloud, zone, name));
  if (!readable || readable.length === nodes.size) return undefined;
  return readable.map(({ name }) => name.slice(nodePrefix(config).length));
}

/** Returns whether it succeeded. */
export async function refreshSlices(stack: string, slices: readonly string[], signal?: AbortSignal): Promise<boolean> {
  // With no target, Pulumi would refresh everything.
  if (slices.length === 0) return true;
  const targets = slices.map((slice) => `--target=**$${types.slice}$gcp:*/*:*::${slice}`);
  const args = ["refresh", "--yes", "--skip-preview", "--parallel=1024", ...targets, ...stackFlag(stack)];
  return (await runPulumi(args, { signal, deadlineMs: 30 * 60_000 })).ok;
}
