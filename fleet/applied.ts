import type { Guards } from "./guards.ts";

/** What Pulumi's state holds. */
export interface Applied {
  /** The paths of its nodes. */
  readonly nodes: ReadonlySet<string>;
  /** Those of them that Pulumi would not delete. */
  readonly guards?: Guards;
  /** The slices that have a component. */
  readonly slices: ReadonlySet<string>;
  /** By name, the id of the node that each Command was last run on. */
  readonly commands: ReadonlyMap<string, string>;
}

/** No host's name has a dot, so `host.*` matches one host's Commands and no other's. */
export const commandName = (host: string, step: string): string => `${host}.${step}`;

/** The id of the node that a Pulumi run last reached as this host. */
export const lastReached = ({ commands }: Applied, host = ""): string | undefined =>
  commands.get(commandName(host, "init"));
