// Hosts that the watchdog is still being patient about, and that a person wants to see at once.

import { groupBy } from "../../fleet/collections.ts";
import { iapFirewallRule, reportOf } from "../../fleet/host-status.ts";
import { locate } from "../../fleet/layout.ts";
import { foldNames, span } from "../../fleet/text.ts";
import type { Draft } from "./draft.ts";

/** A failure that is younger than this may only just have been found by our own dialling, and be much older. */
const justFoundMs = 15_000;

/** `draft` has the other rules' troubles, which come first. */
export function flagUnheardHosts({ seen, troubles }: Draft<unknown>): void {
  const { statuses, findings, settings, ledger, before, lockHolder, now } = seen;
  const { iap } = ledger.desired.config.ssh;
  const flagged = new Set(troubles.flatMap(({ slice, replica, kind }) => (replica || kind === "disk" ? [] : slice)));
  const failed = [...statuses].flatMap(([host, status]) => ("since" in status ? { host, ...status } : []));
  for (const [slice, alike] of groupBy(failed, ({ host }) => locate(host).slice)) {
    if (!alike[0] || flagged.has(slice)) continue;
    const { kind, message } = alike[0];
    const since = now - alike[0].since > justFoundMs ? alike[0].since : undefined;
    const silence = `no answer ${iap ? `through IAP, for which ${iapFirewallRule}` : "over SSH"}`;
    const reason = `${foldNames(alike.map(({ host }) => host))}: ${kind === "silent" ? silence : message}`;
    const proviso = iap ? "if its pulse has stopped" : "unless its pulse shows that it is alive";
    const fate = before.slices.byName[slice]?.booting
      ? "it may still be booting, and is dialled again"
      : `the watchdog replaces it after ${span(settings.silence)} of silence, ${proviso}`;
    const next = kind === "silent" ? fate : "nothing is deleted; it is dialled again";
    troubles.push({ key: `unheard/${slice}`, kind, slice, reason, next, since, provisional: true });
  }
  for (const { name, slice, node, condition } of lockHolder ? [] : findings) {
    if (!node || condition !== "ready" || flagged.has(name)) continue;
    const bare = slice?.hosts.filter((host) => reportOf({ host, node }, statuses) === "bare") ?? [];
    if (bare.length === 0) continue;
    const [reason, next] = [`${foldNames(bare)}: not set up`, "the watchdog sets it up over SSH"];
    troubles.push({ key: `bare/${name}`, kind: "not-set-up", slice: name, reason, next, provisional: true });
  }
}
