// `tpu-fleet down`. It goes by the label, since the state may know too little, or too much.

import { Estate } from "../../cloud/estate.ts";
import type { Owned } from "../../cloud/sweep.ts";
import { systemClock } from "../../control/clock.ts";
import type { Store } from "../../control/ports.ts";
import { tries } from "../../control/retry.ts";
import { markGoing, plansFolder } from "../../control/stored-plan.ts";
import { locationOf, nodePath, ownerLabel, type TpuNode } from "../../fleet/cloud.ts";
import { sortBy } from "../../fleet/collections.ts";
import { messageOf, UserError } from "../../fleet/errors.ts";
import { plural } from "../../fleet/text.ts";
import { Backend } from "../../stack/backend.ts";
import { type Holdings, holdingsOf } from "../../stack/holdings.ts";
import { letGo } from "../../stack/let-go.ts";
import { detachFleet, forgetPlan } from "../../stack/mend.ts";
import { projectName } from "../../stack/project.ts";
import { runPulumi } from "../../stack/pulumi.ts";
import { fleetPatterns, nodeTypes } from "../../stack/resources.ts";
import { readState, type StackState } from "../../stack/state.ts";
import { awaitTurn } from "../../stack/turn.ts";
import { connectTo, type LiveSession } from "../shared/connect.ts";
import { migrated } from "../shared/open-fleet.ts";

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

interface Going {
  readonly stack: string;
  readonly backend: Backend;
  readonly signal: AbortSignal;
  readonly say: (line: string) => void;
}

function estateOf({ nodes, guards }: StackState, holdings: Holdings): Estate {
  return new Estate({ ...holdings, names: [...nodes].map((path) => locationOf(path).name), guards });
}

async function readUnprotected(stack: string): Promise<StackState> {
  const state = await readState(stack);
  if (state.protectedUrns.length > 0) {
    const urns = sortBy(state.protectedUrns, (urn) => [Number(!nodeTypes.some((type) => urn.includes(type)))]);
    throw new UserError(
      `Nothing was changed, because Pulumi's protect is on ${plural(urns.length, "resource")} of the fleet. To lift it, run:\n` +
        `  pulumi state unprotect --stack ${stack} ${urns.length > 1 ? "--all" : `'${urns[0]}'`}`,
    );
  }
  return state;
}

export async function takeInventory(stack: string, store: Store): Promise<Inventory> {
  const state = await readUnprotected(stack);
  const holdings = await holdingsOf(state, stack, store);
  const { others, ...owned } = await estateOf(state, holdings).list();
  const inState = (node: TpuNode): boolean => state.nodes.has(nodePath(holdings.project, node));
  const retained = others.filter(({ labels }) => labels[ownerLabel] === holdings.owner);
  const foreign = others.filter((node) => inState(node) && !retained.includes(node));
  return { ...owned, state, holdings, foreign, retained, strays: owned.nodes.filter((node) => !inState(node)) };
}

export async function takeDown(
  stack: string,
  store: Store,
  { signal, say, discardsResults }: Pick<Going, "signal" | "say"> & { readonly discardsResults: boolean },
  announce: (inventory: Inventory) => void,
): Promise<Inventory> {
  const backend = await Backend.open(await projectName(), stack);
  const session = await beginGoing({ stack, backend, signal, say });
  const [inventory, plans] = [await takeInventory(stack, store), await store.list(plansFolder)];
  announce(inventory);
  await letGo(estateOf(inventory.state, inventory.holdings), session, { say, signal, discardsResults });
  await forgetFleet({ stack, backend, signal, say });
  for (const { name } of plans) await store.remove(name);
  return inventory;
}

/** From then on nothing is created or restarted, and if `down` is cut short, a watchdog releases the rest. */
async function beginGoing({ stack, backend, signal, say }: Going): Promise<LiveSession | undefined> {
  const open = async (): Promise<LiveSession | undefined> => connectTo(stack, await readUnprotected(stack));
  let session = await open();
  if (session && !session.state.needsMigrating) await markGoing(session, session.ledger);
  // What a run in progress is about to create would be missing from the inventory.
  await awaitTurn(backend, signal, say);
  // A program that no longer runs must not keep TPUs billing.
  if (session) await migrated(session, signal).catch((error: unknown) => say(`warning: ${messageOf(error)}`));
  if (signal.aborted) throw new UserError("It was interrupted, and the TPUs still bill. Run down again.");
  session = await open();
  if (!session) return undefined;
  // A watchdog of an earlier release, or one with a Store of its own, would never see the mark.
  const isSeen = !session.state.needsMigrating && (session.store.isShared || !session.ledger.isRebuilt);
  if (isSeen) return { ...session, ledger: await markGoing(session, session.ledger) };
  await betweenRuns({ stack, backend, signal, say }, () => forgetPlan(stack, backend));
  return session;
}

/** A watchdog's last run may come between. `rewrite` then changes nothing, and resolves to false. */
async function betweenRuns<T>({ backend, signal, say }: Going, rewrite: () => Promise<T | false>): Promise<T> {
  for await (const _ of tries(systemClock, { firstMs: 500, mostMs: 5000, times: 10, signal })) {
    await awaitTurn(backend, signal, say);
    const result = await rewrite();
    if (result) return result;
  }
  throw new UserError("Another run holds the stack's lock. Run down again, after pulumi cancel if that run is dead.");
}

async function forgetFleet({ stack, backend, signal, say }: Going): Promise<void> {
  const { fleetUrn, hasNeighbours } = await betweenRuns({ stack, backend, signal, say }, async () => {
    const left = await readState(stack);
    if (left.ledger && !left.ledger.isGoing) throw new UserError("The stack has a fleet again. Run down again.");
    return (!left.fleetUrn || (await detachFleet(stack, backend))) && left;
  });
  if (!fleetUrn) return;
  say(`Removing the fleet from the state.${hasNeighbours ? " The program's other resources stay." : ""}`);
  // The nodes are gone before Pulumi gets to them, so its work is quick. Each queued request starts a process.
  const args = ["destroy", "--yes", "--skip-preview", "--color=never", "--parallel=16", "--refresh=false"];
  // The what-if showed only TPUs, and a bucket beside them may hold all that they made.
  args.push("--stack", stack, ...(hasNeighbours ? fleetPatterns.map((pattern) => `--target=${pattern}`) : []));
  const env = { PULUMI_SKIP_CHECKPOINTS: "true" };
  const { ok, killed, stdout, stderr } = await runPulumi(args, { env, signal, deadlineMs: 60 * 60_000 });
  if (killed) await backend.clearOwnLock({ held: stdout !== "" });
  if (!ok) throw new UserError(`pulumi destroy failed. Run down again.\n${stdout.slice(-2000)}\n${stderr}`.trim());
}
