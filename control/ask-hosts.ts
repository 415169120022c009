// Before a person's run plans anything, it learns what really runs and what has finished.

import pLimit from "p-limit";
import { type Cloud, ownerLabel, type TpuNode } from "../fleet/cloud.ts";
import type { Seen } from "../fleet/copies.ts";
import type { Views } from "../fleet/gang-state.ts";
import { slicesInUse } from "../fleet/gangs.ts";
import { historyOf } from "../fleet/history.ts";
import { type HostStatus, reportOf, targetsOn } from "../fleet/host-status.ts";
import { learn, withHistory, withSetUp } from "../fleet/learn.ts";
import type { Ledger } from "../fleet/ledger.ts";
import { findSlices } from "../fleet/plan/findings.ts";
import { buildsOf } from "../fleet/plan/memory.ts";
import { type Facts, withMoves } from "../fleet/repair.ts";
import { Journal } from "./journal.ts";
import type { Program } from "./program.ts";
import { tries } from "./retry.ts";

export interface Learnt extends Pick<Seen, "nodes" | "statuses"> {
  readonly facts: Facts;
  /** The ledger from before this run, with each replica where it really is. */
  readonly ledger: Ledger;
  readonly gangs: Views;
}

/** A host that is slower than its neighbours by this much is left out. The launch is more patient. */
const marginMs = 3000;
/** For a host to accept a key that it has only just been given. */
const newKeyMs = 60_000;

export async function askHosts(program: Program, cloud: Cloud): Promise<Learnt> {
  const { ledger, desired, state, hosts, clock, resources } = program;
  const findings = findSlices({ desired, cloud, ledger, applied: state, shortages: {}, now: clock.now() });
  const isOursAndUp = (node: TpuNode): boolean => node.phase === "up" && node.labels[ownerLabel] === ledger.owner;
  const nodes = new Map(findings.flatMap(({ name, node }) => (node && isOursAndUp(node) ? [[name, node]] : [])));
  // With no ledger, this run has made a new SSH key. Adding it to nodes of ours is the one change that precedes the plan.
  const hasNewKey = !state.ledger && !resources.isPreview;
  if (hasNewKey) await pLimit(16).map(nodes.values(), (node) => resources.addSshKey(node));

  const statuses = new Map<string, HostStatus>();
  let unasked = [...nodes].flatMap(([slice, node]) => targetsOn(node, slice));
  for await (const _ of tries(clock, { firstMs: 500, mostMs: 5000, withinMs: hasNewKey ? newKeyMs : 0 })) {
    for (const [host, status] of await hosts.ask(unasked, marginMs)) statuses.set(host, status);
    unasked = unasked.filter(({ host }) => statuses.get(host)?.kind === "denied");
    if (unasked.length === 0) break;
  }

  const seen = { ledger, desired, nodes, statuses };
  const { facts, gangs } = learn(seen);
  const history = historyOf(ledger.id, await new Journal(program.store, clock).loadHistory());
  const builds = buildsOf({ desired: ledger.desired, ledger, applied: state });
  const all = withSetUp(withHistory(facts, history.jobs, ledger), gangs, seen);
  // Hosts that do not answer cannot be asked for their results, and may have some.
  const inUse = slicesInUse(ledger);
  const unsaved = [...nodes].flatMap(([slice, node]) => {
    const mayHaveSome = inUse.has(slice) || history.slices.byName[slice]?.unsaved || ledger.slices[slice]?.unsaved;
    return mayHaveSome && targetsOn(node, slice).some((target) => !reportOf(target, statuses)) ? slice : [];
  });
  return { facts: { ...all, unsaved }, ledger: { ...withMoves(ledger, facts), builds }, gangs, nodes, statuses };
}
