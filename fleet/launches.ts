// A launch is one run that is in no config. The plan has it as a deployment of its own, which no `up` adds or takes away.
import { z } from "zod";
import { digest, isSameJson } from "./collections.ts";
import { type Config, configSchema } from "./config/schema.ts";
import { valueAt, withValueAt } from "./config/tree.ts";
import type { Code, Desired, Ledger } from "./ledger.ts";
import { memo } from "./memo.ts";

/** A `workdir` as it was shipped. */
export const codeSchema = z.object({
  snapshot: z.object({ bucket: z.string(), object: z.string() }),
  commit: z.string().optional(),
  setupKey: z.string().optional(),
});

const launchSchema = z.object({
  /** Its one role, as that would be written in a config. */
  role: z.unknown(),
  code: codeSchema,
  by: z.string(),
  at: z.number(),
  /** Its owner has watched it end, or someone has stopped it. */
  isSeen: z.boolean().optional(),
});
export type Launch = z.infer<typeof launchSchema>;

/** By name. */
export const launchesSchema = z.record(z.string(), launchSchema);
export type Launches = z.infer<typeof launchesSchema>;

export const launchRoleId = (name: string): string => `${name}/launch`;
export const launchReplica = (name: string): string => `${launchRoleId(name)}/0`;

export function configWith(written: unknown, launches: Launches = {}): Config {
  const whole = Object.entries(launches).reduce(
    (tree, [name, { role }]) => withValueAt(tree, ["deployments", name, "roles", "launch"], role),
    written,
  );
  return { ...configSchema.parse(whole), ...(whole !== written && { launches }) };
}

/** Of a record by role id, what is the config's own. */
export function withoutLaunches<T>(byRole: Readonly<Record<string, T>>, launches: Launches = {}): Record<string, T> {
  const launched = new Set(Object.keys(launches).map(launchRoleId));
  return Object.fromEntries(Object.entries(byRole).filter(([id]) => !launched.has(id)));
}

/** The desired state with those launches in place of its own, but for any whose name the config has taken. */
export function withLaunches(desired: Desired, given: Launches | undefined): Desired {
  if (isSameJson(desired.launches, given)) return desired;
  const kept = Object.entries(given ?? {}).filter(([name]) => !valueAt(desired.written, ["deployments", name]));
  const launches = kept.length > 0 ? Object.fromEntries(kept) : undefined;
  const merged = <Key extends keyof Code>(own: Record<string, NonNullable<Code[Key]>> = {}, key: Key): typeof own => ({
    ...withoutLaunches(own, desired.launches),
    ...Object.fromEntries(kept.flatMap(([name, { code }]) => (code[key] ? [[launchRoleId(name), code[key]]] : []))),
  });
  const make = (): Desired => {
    const setupKeys = merged(desired.setupKeys, "setupKey");
    return {
      ...desired,
      launches,
      config: configWith(desired.written, launches),
      snapshots: merged(desired.snapshots, "snapshot"),
      commits: merged(desired.commits, "commit"),
      setupKeys: Object.keys(setupKeys).length > 0 ? setupKeys : undefined,
    };
  };
  return memo(desired, "with launches", make, digest(kept));
}

/** It has finished and its results are safe, or it has failed for good, or it has been stopped. */
export function hasEnded(name: string, { finished, failed, stopped, runs }: Ledger): boolean {
  const replica = launchReplica(name);
  return (replica in finished && !runs[replica]?.at(-1)?.savingOn) || replica in failed || stopped.includes(replica);
}

/** A command with no selector leaves such a launch out, so that an old typo fails no later `wait`. */
export function isPast(deployment: string, ledger: Ledger): boolean {
  const launch = ledger.desired.config.launches?.[deployment];
  return launch?.isSeen === true && hasEnded(deployment, ledger);
}

/** Undefined if the deployment is as it was before authors were recorded. */
export function ownerOfDeployment(deployment: string, { launches, authors }: Desired): string | undefined {
  return launches?.[deployment]?.by ?? authors?.[`deployments.${deployment}`]?.name;
}
