// People with a copy of the project each. What they type goes through the shipped rules, as far as the files and Pulumi.

import { saveAll } from "../../control/last-save.ts";
import { readLastFleet } from "../../control/records.ts";
import { markGoing, planFile } from "../../control/stored-plan.ts";
import { parseConfig } from "../../fleet/config/parse.ts";
import type { ConfigInput } from "../../fleet/config/schema.ts";
import { UserError } from "../../fleet/errors.ts";
import type { Desired } from "../../fleet/ledger.ts";
import { onlySelected } from "../../fleet/partial.ts";
import { roleIdOf, rolesOf } from "../../fleet/roles.ts";
import { checkIntent, type Intent, needsFolder, refuseUnknown, withCode } from "../../fleet/shipping.ts";
import { signed } from "../../fleet/wishes.ts";
import { minute, second } from "./model/clock.ts";
import { ModelHosts } from "./model/hosts.ts";
import { ModelSlices, ModelStore } from "./model/ports.ts";
import type { Editor } from "./model/stack.ts";
import { desiredOf, type World } from "./model/world.ts";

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
