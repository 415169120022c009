// `tpu-fleet down`. It goes by the label, since the state may know too little, or too much.
import { setTimeout as sleep } from "node:timers/promises";
import { listOwned, sweep } from "../cloud/removal.ts";
import { TpuApi } from "../cloud/tpu.ts";
import { nodePath, type QueuedRequest, type TpuNode } from "../fleet/cloud.ts";
import { UserError } from "../fleet/errors.ts";
import { Backend } from "../stack/backend.ts";
import { type Holdings, holdingsOf } from "../stack/holdings.ts";
import { detachFleet } from "../stack/mend.ts";
import { projectName } from "../stack/project.ts";
import { runPulumi } from "../stack/pulumi.ts";
import { fleetPatterns, types } from "../stack/resources.ts";
import { readState, type StackState } from "../stack/state.ts";
import { awaitTurn } from "../stack/turn.ts";

export interface Inventory {
  readonly state: StackState;
  readonly holdings: Holdings;
  readonly nodes: readonly TpuNode[];
  readonly requests: readonly QueuedRequest[];
  /** Those of `nodes` that the state does not know. */
  readonly strays: readonly TpuNode[];
  /** In the state, but no longer labelled as this stack's. */
  readonly foreign: readonly TpuNode[];
}

const lockTries = 30;

export async function takeInventory(stack: string): Promise<Inventory> {
  const state = await readState(stack);
  const holdings = await holdingsOf(state, stack);
  const api = new TpuApi(holdings.project);
  const { nodes, requests, others } = await listOwned(api, holdings);
  const inState = (node: TpuNode): boolean => state.nodes.has(nodePath(api.project, node));
  const foreign = others.filter(inState);
  return { state, holdings, nodes, requests, foreign, strays: nodes.filter((node) => !inState(node)) };
}

export async function takeDown(
  stack: string,
  signal: AbortSignal,
  say: (line: string) => void,
  announce: (inventory: Inventory) => void,
): Promise<void> {
  const backend = await Backend.open(await projectName(), stack);
  // What a run in progress is about to create would be missing from the inventory.
  await awaitTurn(backend, signal, say);
  const inventory = await takeInventory(stack);
  announce(inventory);
  const { state, holdings, foreign } = inventory;
  const api = new TpuApi(holdings.project);
  const destroy = async (flags: readonly string[], env: Record<string, string> = {}): Promise<void> => {
    // The nodes are gone before Pulumi gets to them, so its work is quick. Each queued request starts a process.
    const args = ["destroy", "--yes", "--skip-preview", "--color=never", "--parallel=16", "--stack", stack, ...flags];
    // The watchdog may take the lock between our look and our run.
    for (let tries = 1; ; tries++) {
      await awaitTurn(backend, signal, say);
      const { ok, killed, stdout, stderr } = await runPulumi(args, { env, signal, deadlineMs: 60 * 60_000 });
      if (ok) return;
      if (killed) await backend.clearOwnLock({ held: stdout !== "" });
      if (!/currently locked|currently in progress/.test(stderr) || tries === lockTries)
        throw new UserError(`pulumi destroy failed. Run down again.\n${`${stdout.slice(-2000)}\n${stderr}`.trim()}`);
      await sleep(1000 * tries);
    }
  };

  // Once the ledger is gone no repair will revive anything, wherever this is cut short.
  if (state.ledger) await destroy(["--refresh=false", `--target=**$${types.ledger}::*`]);
  await sweep(api, holdings, say, signal);
  await awaitTurn(backend, signal, say);
  const left = await readState(stack);
  if (left.ledger) throw new UserError("Someone has run up meanwhile, so the stack has a fleet again. Run down again.");
  if (!left.fleetUrn) return;
  const spared = foreign.map((node) => nodePath(api.project, node));
  await detachFleet(stack, spared);
  say(`Removing the fleet from the state.${left.hasNeighbours ? " The program's other resources stay." : ""}`);
  // The what-if showed only TPUs, and a bucket beside them may hold all that they made.
  const targets = left.hasNeighbours ? fleetPatterns.map((pattern) => `--target=${pattern}`) : [];
  await destroy(["--refresh", ...targets], { PULUMI_SKIP_CHECKPOINTS: "true" });
}
