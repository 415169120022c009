// The real ports, for a fleet that has been launched.

import { Router } from "../../cloud/router.ts";
import { SshHosts } from "../../cloud/ssh/hosts.ts";
import type { Files } from "../../cloud/storage/files.ts";
import type { FolderStore } from "../../cloud/storage/folder.ts";
import { systemClock } from "../../control/clock.ts";
import { Journal } from "../../control/journal.ts";
import type { Session } from "../../control/session.ts";
import { PulumiEngine } from "../../stack/engine.ts";
import { homeOf } from "../../stack/project.ts";
import { openState, type StackState } from "../../stack/state.ts";
import { storeOf } from "../../stack/store.ts";

export interface LiveSession extends Session {
  readonly state: StackState;
  readonly slices: Router;
  readonly hosts: SshHosts;
  readonly engine: PulumiEngine;
  readonly store: Files;
  /** This machine's folder for the stack. */
  readonly home: FolderStore;
}

/** Undefined if the stack has no fleet. `stack` is its name as it was typed, if it was. */
export async function connect(stack: string | undefined, exported: string): Promise<LiveSession | undefined> {
  return connectTo(stack, await openState(exported));
}

export async function connectTo(stack: string | undefined, state: StackState): Promise<LiveSession | undefined> {
  const { ledger } = state;
  if (!ledger) return undefined;
  const slices = new Router(ledger);
  const { pulumiProject = "" } = state;
  const home = homeOf(pulumiProject, ledger.stack);
  const store = await storeOf(pulumiProject, ledger, slices.google);
  const hosts = new SshHosts(slices, store, ledger.desired, state);
  const engine = new PulumiEngine(stack ?? state.stack ?? ledger.stack, state, home, store, slices.google);
  const journal = new Journal(store, systemClock);
  return { clock: systemClock, slices, hosts, store, home, engine, state, ledger, journal };
}
