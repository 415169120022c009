// People with a copy of the project each. What they type goes through the shipped rules, as far as the files and Pulumi.

import { type Amendment, amendPlan } from "../../control/amend.ts";
import { Journal } from "../../control/journal.ts";
import { saveAll } from "../../control/last-save.ts";
import { readLastFleet } from "../../control/records.ts";
import { markGoing, planFile } from "../../control/stored-plan.ts";
import { parseConfig } from "../../fleet/config/parse.ts";
import type { ConfigInput } from "../../fleet/config/schema.ts";
import { UserError } from "../../fleet/errors.ts";
import type { Desired, Ledger } from "../../fleet/ledger.ts";
import { onlySelected } from "../../fleet/partial.ts";
import { addLaunch, launchRole, nameLaunch, roleLike } from "../../fleet/plan/launching.ts";
import { withResumed, withStopped } from "../../fleet/plan/stopping.ts";
import { roleIdOf, rolesOf } from "../../fleet/roles.ts";
import { checkIntent, type Intent, needsFolder, refuseUnknown, withCode } from "../../fleet/shipping.ts";
import { signed } from "../../fleet/wishes.ts";
import { minute, second } from "./model/clock.ts";
import { ModelHosts } from "./model/hosts.ts";
import { ModelSlices, ModelStore } from "./model/ports.ts";
import type { Editor } from "./model/stack.ts";
import { desiredOf, type World } from "./model/world.ts";
import { asPerson } from "./people.ts";

export interface Copy<Config extends ConfigInput = ConfigInput> {
  readonly name: string;
  config: Config;
  /** Stands for the contents of every `workdir`. */
  files: string;
}

/** `onMade` gets the edit if no rule of the files or of authorship refuses it. */
export function editorOf(world: World, copy: Copy, intent: Intent, onMade: (desired: Desired) => void): Editor {
  const { name, config: written, files } = structuredClone(copy);
  return async (ledger, store) => {
    checkIntent(intent);
    const [before, last] = [ledger?.desired, ledger ? undefined : await readLastFleet(store)];
    const { taken, ...merged } = onlySelected(intent.selectors, { written, secrets: [] }, before);
    const config = parseConfig(merged.written);
    refuseUnknown(rolesOf(config), intent);
    const begun = new Set(Object.keys((ledger ?? last)?.runs ?? {}).map(roleIdOf));
    const desired = { ...desiredOf(written), written: merged.written, config };
    const shipping = { intent, author: name, desired, before, launched: before ?? last ?? {}, begun };
    const today = rolesOf(config)
      .filter((role) => needsFolder(role, shipping))
      .map((role) => [role, { snapshot: { bucket: "code", object: files } }] as const);
    const after = withCode(shipping, new Map(today)).desired;
    const edit = signed({ before, after, taken, author: { name, folder: name }, now: world.clock.now }, intent);
    onMade(edit.desired);
    return edit;
  };
}

/** As `tpu-fleet down --confirm`. Resolves to whether the fleet is gone. */
export async function takeDown(world: World, discardsResults: boolean): Promise<boolean> {
  const { stack, referee, clock } = world;
  const life = { over: false };
  const [slices, hosts] = [new ModelSlices(world, "person", life), new ModelHosts(world, "person", life)];
  const ports = { clock: clock.portFor(life), slices, hosts, store: new ModelStore(world, "person", life) };
  const down = async (): Promise<boolean> => {
    const { ledger: found } = await stack.read(ports.store);
    if (!found) return true;
    await markGoing(ports, found);
    referee.downAt ??= clock.now;
    while (stack.run || stack.staleLock) await ports.clock.sleep(second);
    const ledger = await markGoing(ports, found);
    const nodes = world.nodes().map(({ seen }) => seen);
    if (discardsResults) for (const { id } of nodes) referee.discarded.add(id);
    const kept = await saveAll({ ...ports, ledger }, nodes, { say: (line) => world.note(line), discardsResults });
    const left = () => world.nodes().filter(({ seen }) => !kept.some(({ node }) => node.id === seen.id));
    for (; left().length > 0; await ports.clock.sleep(5 * second))
      for (const { seen } of left().filter((node) => node.seen.phase !== "deleting"))
        await slices.deleteNode(seen).catch(() => {});
    if (kept.length > 0) return false;
    while (stack.run || stack.staleLock) await ports.clock.sleep(second);
    Object.assign(stack, { copy: undefined, vms: new Map(), components: new Set(), commands: new Map() });
    world.files.delete(planFile(ledger));
    referee.downAt = undefined;
    stack.written();
    return true;
  };
  let isGone: boolean | undefined;
  clock.launch(async () => {
    isGone = await down().catch((error) => (error instanceof UserError ? false : Promise.reject(error)));
  }, life);
  while (isGone === undefined) await clock.advance(minute / 6);
  return isGone;
}

/** As `launch`, `stop` and `restart` change the plan. Resolves to the plan, or else to the refusal. */
export async function amend(world: World, change: Amendment["change"], asks: string[] = []): Promise<Ledger | string> {
  let outcome: Ledger | string | undefined = world.stack.ledger ? undefined : "there is no fleet";
  asPerson(world, async (ports, state, ledger) => {
    const session = { ...ports, state, ledger, journal: new Journal(ports.store, ports.clock) };
    outcome = await amendPlan(session, { change, asks }).then(
      (plan) => plan.ledger,
      (error) => (error instanceof UserError ? error.message : Promise.reject(error)),
    );
  });
  for (let waited = 0; outcome === undefined && waited < 600; waited++) await world.clock.advance(second);
  return outcome ?? "the fleet could not be read";
}

/** Resolves to its name, or else to the refusal. */
export async function launch(world: World, { name: by, files }: Copy, command: string, like?: string): Promise<string> {
  let name = "";
  const outcome = await amend(world, (plan) => {
    const role = launchRole(command, like ? roleLike(like, plan.desired) : undefined, undefined, plan.desired);
    const code = { snapshot: { bucket: "code", object: files } };
    name = nameLaunch(undefined, command, by, plan);
    return addLaunch(name, { role, code, by, at: world.clock.now }, plan);
  });
  return typeof outcome === "string" ? outcome : name;
}

export async function stop(world: World, replicas: string[]): Promise<Ledger | string> {
  const asks = replicas.flatMap((replica) => world.stack.ledger?.placements[replica]?.hosts ?? []);
  const outcome = await amend(world, (plan) => withStopped(plan, replicas), asks);
  // One that has finished by then is not stopped.
  for (const replica of typeof outcome === "string" ? [] : replicas)
    if (outcome.stopped.includes(replica) && !world.referee.stoppedAt.has(replica))
      world.referee.stoppedAt.set(replica, world.clock.now);
  return outcome;
}

export function resume(world: World, replicas: string[]): Promise<Ledger | string> {
  return amend(world, (plan) => {
    for (const replica of replicas) world.referee.stoppedAt.delete(replica);
    return withResumed(plan, replicas);
  });
}
