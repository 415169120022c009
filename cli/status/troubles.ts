// The watchdog's troubles, and those that it is still being patient about but a person wants to see at once.
import { groupBy } from "../../fleet/collections.ts";
import { slicesOf } from "../../fleet/gangs.ts";
import { iapFirewallRule, reportOf } from "../../fleet/host-status.ts";
import { locate } from "../../fleet/layout.ts";
import type { SlicePlan } from "../../fleet/plan/types.ts";
import { explain, shortageKey } from "../../fleet/shortage.ts";
import { foldNames, span } from "../../fleet/text.ts";
import type { Round, Trouble } from "../../watchdog/types.ts";
import { replicaStates, timesOf } from "../shared/replicas.ts";

/** `since` is absent if nothing recorded when it began. */
type Told = Omit<Trouble, "key" | "since" | "provisional"> & { readonly since?: number };

/** A failure that is younger than this was found by our own dialling, and may be much older. */
const justFoundMs = 15_000;
/** Creates that are this close together were asked for in one go. */
const waveMs = 30_000;

export function troublesOf(round: Round): Told[] {
  const flagged = round.decision.troubles.map((trouble) => retold(round, trouble));
  const slices = new Set(flagged.flatMap(({ slice, replica, kind }) => (replica || kind === "disk" ? [] : slice)));
  const warnings = (round.decision.plan?.warnings ?? []).filter((text) => !flagged.some((t) => t.reason === text));
  return [
    ...flagged,
    ...incompleteGangs(round),
    ...[...unheard(round), ...downGangs(round)].filter(({ slice }) => !slices.has(slice)),
    ...warnings.map((reason) => ({ kind: "warning" as const, reason, next: "it is left alone" })),
  ];
}

function retold(round: Round, { key: _, provisional, ...trouble }: Trouble): Told {
  const { plan, history, gangs } = round.decision;
  const found = plan?.slices.find(({ name }) => name === trouble.slice);
  const shortage = found?.slice && history.repairs.shortages[shortageKey(found.slice.poolName, found.zone)];
  const since = trouble.since < round.at ? trouble.since : undefined;
  // Once its back-off has run out, the watchdog speaks only of creating it. The reason stands until a create succeeds.
  const gotSince = ({ slice, node }: SlicePlan): boolean =>
    slice?.pool === found?.slice?.pool &&
    node?.zone === found?.zone &&
    (node?.createdAt ?? 0) > (shortage?.at ?? 0) + waveMs;
  if (
    shortage &&
    found.condition === "missing" &&
    found.action !== "wait" &&
    !trouble.replica &&
    !plan?.slices.some(gotSince)
  ) {
    const reason = `${found.name}: ${explain(shortage, found.zone)}`;
    return { ...trouble, kind: "shortage", reason, next: "it is tried again", since: since ?? shortage.at };
  }
  if (trouble.kind === "shortage") return { ...trouble, since: since ?? shortage?.at };
  if (!trouble.replica) return { ...trouble, since };
  const next = provisional && trouble.kind === "failing" ? "its evidence is saved, and it is restarted" : trouble.next;
  return { ...trouble, next, since: since ?? timesOf(round, gangs.get(trouble.replica)).endedAt };
}

function* unheard({ at, seen, decision }: Round): Generator<Told> {
  const failed = [...seen.statuses].flatMap(([host, status]) => ("since" in status ? { host, ...status } : []));
  for (const [slice, statuses] of groupBy(failed, ({ host }) => locate(host).slice)) {
    const [first] = statuses;
    if (!first) continue;
    const { kind, message } = first;
    const hosts = foldNames(statuses.map(({ host }) => host));
    const since = at - first.since > justFoundMs ? first.since : undefined;
    const { watchdog, ssh } = seen.ledger.desired.config;
    const silence = `no answer ${ssh.iap ? `through IAP, for which ${iapFirewallRule}` : "over SSH"}`;
    const next =
      kind !== "silent"
        ? "nothing is deleted; it is dialled again"
        : decision.history.slices.byName[slice]?.booting
          ? "it may still be booting, and is dialled again"
          : `the watchdog replaces it after ${span(watchdog.silence)} of silence, ${ssh.iap ? "if its pulse has stopped" : "unless its pulse shows that it is alive"}`;
    yield { kind, slice, reason: `${hosts}: ${kind === "silent" ? silence : message}`, next, since };
  }
  for (const { name, slice, node, condition } of decision.plan?.slices ?? []) {
    if (!node || condition !== "ready" || seen.lockHolder) continue;
    const bare = slice?.hosts.filter((host) => reportOf({ host, node }, seen.statuses) === "bare") ?? [];
    if (bare.length > 0)
      yield { kind: "not-set-up", slice: name, reason: `${foldNames(bare)}: not set up`, next: "it is set up" };
  }
}

function* incompleteGangs({ decision: { gangs, plan } }: Round): Generator<Told> {
  for (const [replica, { gang, targets }] of gangs) {
    const slices = targets || gang.role.slices === 1 ? [] : slicesOf(gang);
    const lacking = slices.filter((name) => plan?.slices.find((each) => each.name === name)?.node?.phase !== "up");
    const reason = `${replica} has ${slices.length - lacking.length} of its ${slices.length} slices, and waits for ${foldNames(lacking)}`;
    if (lacking.length > 0) yield { kind: "incomplete", replica, reason, next: "no rank starts until it has them all" };
  }
}

function* downGangs(round: Round): Generator<Told> {
  const { gangs, history, troubles } = round.decision;
  const told = new Set(troubles.map(({ replica }) => replica));
  for (const [replica, state] of replicaStates(round)) {
    const view = gangs.get(replica);
    if (!view || told.has(replica)) continue;
    const subject = { replica, slice: view.gang.slice.name };
    if (state === "draining")
      yield {
        ...subject,
        kind: "notice",
        reason: `${replica} has had a notice`,
        next: "it restarts once it has ended",
      };
    if (state === "starting" && !round.seen.lockHolder)
      yield {
        ...subject,
        kind: "not-set-up",
        reason: `${replica} has not started with its current settings`,
        next: "it is set up and started; if that fails, tpu-fleet up --confirm says why",
      };
    if (state !== "interrupted" && state !== "crashed" && state !== "hung") continue;
    const { at = round.at, why = view.why, dueAt = 0 } = history.jobs[replica]?.outage ?? {};
    const wait = dueAt > round.at ? ` in ${span(dueAt - round.at)}` : "";
    yield {
      ...subject,
      kind: "interrupted",
      reason: `${replica} is down: ${why}`,
      next: `${view.state === "unset" ? "its hosts are set up again" : "it is restarted"}${wait}`,
      since: at < round.at ? at : timesOf(round, view).endedAt,
    };
  }
}
