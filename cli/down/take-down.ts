// `tpu-fleet down`. It goes by the label, since the state may know too little, or too much.
import { Estate } from "../../cloud/estate.ts";
import type { Owned } from "../../cloud/sweep.ts";
import { bringHome } from "../../control/bring-home.ts";
import { systemClock } from "../../control/clock.ts";
import { tries } from "../../control/retry.ts";
import { targetsOf } from "../../control/session.ts";
import { locationOf, nodePath, ownerLabel, type TpuNode } from "../../fleet/cloud.ts";
import { sortBy } from "../../fleet/collections.ts";
import { UserError } from "../../fleet/errors.ts";
import { withoutSecrets } from "../../fleet/secrets.ts";
import { plural } from "../../fleet/text.ts";
import { harmless } from "../../host/terminal-text.ts";
import { Backend } from "../../stack/backend.ts";
import { type Holdings, holdingsOf } from "../../stack/holdings.ts";
import { detachFleet } from "../../stack/mend.ts";
import { projectName } from "../../stack/project.ts";
import { lockedWords, runPulumi } from "../../stack/pulumi.ts";
import { fleetPatterns, nodeTypes, types } from "../../stack/resources.ts";
import { readState, type StackState } from "../../stack/state.ts";
import { awaitTurn } from "../../stack/turn.ts";
import type { LiveSession } from "../shared/connect.ts";
import { findFleet } from "../shared/open-fleet.ts";

export interface Inventory extends Omit<Owned, "others"> {
  readonly state: StackState;
  readonly holdings: Holdings;
  /** Those of `nodes` that the state does not know. */
  readonly strays: readonly TpuNode[];
  /** In the state, but no longer labelled as this stack's. */
  readonly foreign: readonly TpuNode[];
  /** They leave the fleet, and are not deleted. */
  readonly retained: readonly TpuNode[];
}

const lockTries = 30;

function estateOf({ nodes, guards }: StackState, holdings: Holdings): Estate {
  return new Estate({ ...holdings, names: [...nodes].map((path) => locationOf(path).name), guards });
}

export async function takeInventory(stack: string): Promise<Inventory> {
  const state = await readState(stack);
  if (state.protectedUrns.length > 0) {
    const urns = sortBy(state.protectedUrns, (urn) => [Number(!nodeTypes.some((type) => urn.includes(type)))]);
    throw new UserError(
      `Nothing was changed, because Pulumi's protect is on ${plural(urns.length, "resource")} of the fleet. To lift it, run:\n` +
        `  pulumi state unprotect --stack ${stack} ${urns.length > 1 ? "--all" : `'${urns[0]}'`}`,
    );
  }
  const holdings = await holdingsOf(state, stack);
  const { others, ...owned } = await estateOf(state, holdings).list();
  const inState = (node: TpuNode): boolean => state.nodes.has(nodePath(holdings.project, node));
  const retained = others.filter(({ labels }) => labels[ownerLabel] === holdings.owner);
  const foreign = others.filter((node) => inState(node) && !retained.includes(node));
  return { ...owned, state, holdings, foreign, retained, strays: owned.nodes.filter((node) => !inState(node)) };
}

export async function takeDown(
  stack: string,
  signal: AbortSignal,
  say: (line: string) => void,
  announce: (inventory: Inventory) => void,
): Promise<Inventory> {
  const backend = await Backend.open(await projectName(), stack);
  // What a run in progress is about to create would be missing from the inventory.
  await awaitTurn(backend, signal, say);
  const inventory = await takeInventory(stack);
  announce(inventory);
  const { state, holdings } = inventory;
  const session = state.ledger && (await findFleet(stack));
  const estate = estateOf(state, holdings);
  const destroy = async (flags: readonly string[], env: Record<string, string> = {}): Promise<void> => {
    // The nodes are gone before Pulumi gets to them, so its work is quick. Each queued request starts a process.
    const args = ["destroy", "--yes", "--skip-preview", "--color=never", "--parallel=16", "--stack", stack, ...flags];
    // The watchdog may take the lock between our look and our run.
    let output = "";
    for await (const _ of tries(systemClock, { firstMs: 1000, mostMs: 15_000, times: lockTries })) {
      await awaitTurn(backend, signal, say);
      const { ok, killed, stdout, stderr } = await runPulumi(args, { env, signal, deadlineMs: 60 * 60_000 });
      if (ok) return;
      if (killed) await backend.clearOwnLock({ held: stdout !== "" });
      output = `${stdout.slice(-2000)}\n${stderr}`.trim();
      if (!lockedWords.test(stderr)) break;
    }
    throw new UserError(`pulumi destroy failed. Run down again.\n${output}`);
  };

  // Once the ledger is gone no repair will revive anything, wherever this is cut short.
  if (state.ledger) await destroy(["--refresh=false", `--target=**$${types.ledger}::*`]);
  if (session) await saveResults(session, inventory.nodes, say);
  await estate.disownRetained();
  await estate.sweep(say, signal);
  await awaitTurn(backend, signal, say);
  const left = await readState(stack);
  if (left.ledger) throw new UserError("Someone has run up meanwhile, so the stack has a fleet again. Run down again.");
  if (!left.fleetUrn) return inventory;
  if (!(await detachFleet(stack, backend))) throw new UserError("Another run has begun meanwhile. Run down again.");
  say(`Removing the fleet from the state.${left.hasNeighbours ? " The program's other resources stay." : ""}`);
  // The what-if showed only TPUs, and a bucket beside them may hold all that they made.
  const targets = left.hasNeighbours ? fleetPatterns.map((pattern) => `--target=${pattern}`) : [];
  await destroy(["--refresh=false", ...targets], { PULUMI_SKIP_CHECKPOINTS: "true" });
  return inventory;
}

/** It tries for a bounded time. A slice that is kept for its results would bill. */
async function saveResults(
  session: LiveSession,
  nodes: readonly TpuNode[],
  say: (line: string) => void,
): Promise<void> {
  const { ledger, hosts } = session;
  const targets = targetsOf(ledger, { nodes, requests: [] });
  if (targets.length === 0) return;
  say("Stopping the jobs, and saving their logs and outputs for tpu-fleet fetch.");
  const failures = await bringHome(session, ledger, targets, await hosts.ask(targets, 3000)).finally(() =>
    hosts.close(),
  );
  for (const [slice, why] of [...failures].slice(0, 20))
    say(withoutSecrets(harmless(`warning: the results on ${slice} are not saved (${why}).`), ledger.desired));
}
