import { basename, join } from "node:path";
import type { Command } from "commander";
import { UserError } from "../../fleet/errors.ts";
import { locate } from "../../fleet/layout.ts";
import type { Ledger } from "../../fleet/ledger.ts";
import { quote } from "../../fleet/text.ts";
import { packageRoot } from "../../host/package-root.ts";
import { openFleet } from "../shared/open-fleet.ts";
import { type HostOptions, hostCommand, selectorHelp, selectorsOf } from "../shared/options.ts";
import { select } from "../shared/selection.ts";
import { checkedStrictly, inConfig, stanza } from "../shared/ssh-settings.ts";
import type { Keyring } from "./keyring.ts";

export function registerSshConfig(program: Command): void {
  hostCommand(
    program,
    "ssh-config",
    "Print entries with which plain ssh, rsync and editors reach the hosts.",
    "tpu-fleet ssh-config > ~/.ssh/tpu-fleet    # and begin ~/.ssh/config with: Include tpu-fleet",
    "tpu-fleet ssh-config dev",
  )
    .argument("[selector...]", selectorHelp)
    .action(printEntries);
}

async function printEntries(words: string[], flags: HostOptions): Promise<void> {
  const { ledger, home } = await openFleet(flags.stack);
  const { hosts } = select(ledger, selectorsOf(words, flags));
  if (hosts.length === 0) throw new UserError("What you selected has no host now. Name a pool or a slice.");
  const keyring = new (await import("./keyring.ts")).Keyring(join(home.location, "ssh"));
  await keyring.issue(ledger);

  console.log(hosts.map((host) => entryFor(host, ledger, keyring)).join("\n"));
  console.error(`The fleet's private key is now in ${keyring.folder}, which only you can read.`);
}

export function entryFor(host: string, { stack, desired }: Ledger, keyring: Keyring): string {
  const { slice, worker } = locate(host);
  const names = new Set([host, worker === 0 ? slice : host, `${host}.${basename(stack)}`]);
  // By full paths, since an editor has neither this working folder nor this PATH.
  const dial = [process.execPath, join(packageRoot, "bin/tpu-fleet.js"), "hook", "dial", keyring.folder, host];
  return stanza([...names].join(" "), [
    `User ${desired.config.ssh.user}`,
    `ProxyCommand ${dial.map(quote).join(" ").replaceAll("%", "%%")}`,
    `IdentityFile ${inConfig(keyring.keyFile)}`,
    "IdentitiesOnly yes",
    `HostKeyAlias ${host}`,
    ...checkedStrictly(keyring.knownHostsFile(host)),
    "ConnectTimeout 60",
  ]);
}
