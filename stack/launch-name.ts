// A fleet's label, Store and run ids are made from the name that its stack had at its launch. That is in the state,
// so they follow a `pulumi stack rename`. A stack that takes the old name then launches under another: `NAME-2`.
import { basename } from "node:path";
import pLimit from "p-limit";
import { z } from "zod";
import { Google } from "../cloud/google.ts";
import type { Store } from "../control/ports.ts";
import { sortBy } from "../fleet/collections.ts";
import { homeOf } from "./project.ts";
import { askPulumi, undefinedIfNoStack } from "./pulumi.ts";
import { type Sweep, sweepIn } from "./state.ts";
import { backendFolder } from "./store.ts";

const stacksSchema = z.array(z.object({ name: z.string(), resourceCount: z.number().optional() }));

/** It needs no passphrase, since the stack may be someone else's. */
const sweepOf = async (stack: string): Promise<Sweep | undefined> =>
  sweepIn(await askPulumi(["stack", "export", "--stack", stack]));

/** Of the project's stacks that have a fleet. */
async function listFleets(): Promise<(Sweep & { readonly nameNow: string })[]> {
  const stacks = stacksSchema.parse(JSON.parse(await askPulumi(["stack", "ls", "--json"])));
  const fleets = await pLimit(8).map(stacks, async ({ name, resourceCount }) => {
    const sweep = resourceCount ? await sweepOf(name) : undefined;
    return sweep ? { ...sweep, nameNow: name } : [];
  });
  return fleets.flat();
}

/** The name that a fleet's stack has now. Pulumi does not tell a Command. */
export async function stackOf({ stack, owner }: Sweep): Promise<string> {
  if ((await sweepOf(stack).catch(() => {}))?.owner === owner) return stack;
  return (await listFleets()).find((fleet) => fleet.owner === owner)?.nameNow ?? stack;
}

/** A file for each launch name whose stack has been renamed, with the new name. It outlasts the fleet, as results do. */
const renamesOf = async (project: string): Promise<Store> =>
  (await backendFolder(new Google(project), "tpu-fleet", project, "@renames")) ?? homeOf(project, "@renames");

export async function noteName(project: string, launchName: string, stack: string): Promise<void> {
  const [renames, was, is] = [await renamesOf(project), basename(launchName), basename(stack)];
  if (((await renames.get(was))?.text ?? was) !== is) await renames.put(was, is);
}

/** For a stack whose state has no fleet: that of its last fleet, or else the first that is no other stack's. */
export async function nextLaunchName(project: string, stack: string): Promise<string> {
  const [renames, fleets, name] = [await renamesOf(project), await listFleets(), basename(stack)];
  const namesNow = new Map<string, string | undefined>();
  for (const file of sortBy(await renames.list(""), ({ writtenAt }) => [writtenAt]))
    namesNow.set(file.name, (await renames.get(file.name))?.text);
  for (const fleet of fleets) namesNow.set(basename(fleet.stack), basename(fleet.nameNow));
  let free = name;
  for (let number = 2; namesNow.has(free); number++) free = `${name}-${number}`;
  return [...namesNow].findLast(([, now]) => now === name)?.[0] ?? free;
}

export const launchNameOf = async (project: string, stack: string): Promise<string> =>
  basename((await sweepOf(stack).catch(undefinedIfNoStack))?.stack ?? (await nextLaunchName(project, stack)));
