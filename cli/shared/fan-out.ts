// Does one thing on many hosts, and loses no host's failure.
import pLimit from "p-limit";
import { type Session, targetsOf } from "../../control/session.ts";
import { surveyOf } from "../../control/survey.ts";
import { type Cloud, ownerLabel, unreadZone } from "../../fleet/cloud.ts";
import { groupBy } from "../../fleet/collections.ts";
import { messageOf, UserError } from "../../fleet/errors.ts";
import type { Target } from "../../fleet/host-status.ts";
import { locate, nodePrefix } from "../../fleet/layout.ts";
import type { Ledger } from "../../fleet/ledger.ts";
import { withoutSecrets } from "../../fleet/secrets.ts";
import { plural } from "../../fleet/text.ts";
import { harmless } from "../../host/terminal-text.ts";
import { foldHosts, type Selection } from "./selection.ts";

export interface Failure {
  readonly host: string;
  readonly why: string;
}

export interface LocatedHosts {
  /** All of them, in fleet order. */
  readonly hosts: readonly string[];
  readonly targets: readonly Target[];
  readonly down: readonly Failure[];
}

/** Hosts of released slices are left out: the config allows them, and nothing is wrong with them. */
export function locateHosts(ledger: Ledger, cloud: Cloud, selected: readonly string[]): LocatedHosts {
  const { slices, owner, desired } = ledger;
  const up = new Map(targetsOf(ledger, cloud).map((target) => [target.host, target]));
  const ours = new Map(cloud.nodes.filter(({ labels }) => labels[ownerLabel] === owner).map((n) => [n.name, n]));
  const hosts = selected.filter((host) => locate(host).slice in slices);
  const whyDown = (host: string): string => {
    const { slice } = locate(host);
    const name = nodePrefix(desired.config) + slice;
    const [node, unread] = [ours.get(name), unreadZone(cloud, slices[slice]?.zone, name)];
    if (unread) return `${unread.zone} cannot be read, so this is incomplete: ${unread.message}`;
    return node ? `the slice is ${node.state}` : "the slice does not exist just now";
  };
  return {
    hosts,
    targets: hosts.flatMap((host) => up.get(host) ?? []),
    down: hosts.filter((host) => !up.has(host)).map((host) => ({ host, why: whyDown(host) })),
  };
}

/** For a command that can do nothing without a host. */
export async function findHosts(session: Session, { hosts }: Pick<Selection, "hosts">): Promise<LocatedHosts> {
  const located = locateHosts(session.ledger, await surveyOf(session), hosts);
  if (located.hosts.length > 0) return located;
  throw new UserError(
    "What you selected has no host now: it has finished, is waiting or was released. See tpu-fleet status.",
  );
}

export class FanOut {
  private readonly unfinished: Set<string>;

  constructor(
    private readonly ledger: Ledger,
    private readonly located: LocatedHosts,
  ) {
    this.unfinished = new Set(located.targets.map(({ host }) => host));
  }

  /** A host has failed if `work` throws, or if it is down. Returns the failures, in fleet order. */
  async each(parallel: number, work: (target: Target) => Promise<void>): Promise<Failure[]> {
    const { hosts, targets, down } = this.located;
    const failed = new Map(down.map((failure) => [failure.host, failure]));
    await pLimit(parallel).map(targets, async (target) => {
      const { host } = target;
      await work(target).catch((error: unknown) => failed.set(host, { host, why: messageOf(error) }));
      this.unfinished.delete(host);
    });
    return hosts.flatMap((host) => failed.get(host) ?? []);
  }

  progress(): string {
    const left = [...this.unfinished];
    const some = foldHosts(this.ledger, left).split(", ");
    return `waiting for ${left.length} of ${plural(this.located.hosts.length, "host")}: ${some.slice(0, 5).join(", ")}${some.length > 5 ? ", ..." : ""}`;
  }

  /** Throws if there is any failure, naming each host. */
  conclude(what: string, failures: readonly Failure[]): void {
    if (failures.length === 0) return;
    const lines = [...groupBy(failures, ({ why }) => why)].map(([why, alike]) => {
      const names = foldHosts(
        this.ledger,
        alike.map(({ host }) => host),
      );
      return `  ${names}: ${withoutSecrets(harmless(why), this.ledger.desired).replaceAll("\n", "\n    ")}`;
    });
    throw new UserError(
      `${what} on ${failures.length} of ${plural(this.located.hosts.length, "host")}:\n${lines.join("\n")}`,
    );
  }
}
