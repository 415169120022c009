// Restarts gangs as the watchdog does: stopped on every host, and only then started on any.
import pLimit from "p-limit";
import { messageOf } from "../fleet/errors.ts";
import { once } from "../fleet/memo.ts";
import { isOwnHead } from "../fleet/roles.ts";
import { withoutSecrets } from "../fleet/secrets.ts";
import { foldNames } from "../fleet/text.ts";
import * as protocol from "../host/protocol.ts";
import { harmless } from "../host/terminal-text.ts";
import { onEveryHost } from "../watchdog/act.ts";
import type { GangView } from "../watchdog/assess.ts";
import type { Session } from "../watchdog/session.ts";
import type { GangAction } from "../watchdog/types.ts";
import type { Look } from "./look.ts";
import type { Reach } from "./reach.ts";
import { replicaStates } from "./replicas.ts";

type Verdict = { readonly replica: string } & (
  | ({ readonly outcome: "restarted" } & GangAction)
  | { readonly outcome: "finished" }
  | { readonly outcome: "failed"; readonly why: string }
);

const gangsAtOnce = 32;

/**
 * Only a gang that was seen to have been started on all its hosts is restarted. One that is merely staged may be
 * waiting for its old hosts to confirm a stop, and starting it would run it twice.
 */
export function restartable(view: GangView | undefined): GangAction | string {
  if (!view?.node || view.state === "waiting") return "it is waiting for a slice, or for a role that it needs";
  if (view.state === "unknown")
    return `not all of its hosts answer (${foldNames(view.gang.hosts)}), so it was left as it is`;
  if (view.state === "pending" || view.state === "unset" || !view.hash)
    return "its hosts have yet to be set up for it, which tpu-fleet watch sees to";
  const { gang, node, hash, attempt } = view;
  return { replica: gang.replica, hosts: gang.hosts, node, hash, attempt };
}

/**
 * The runner stops and starts by attempt number, under a lock, so a watchdog that does the same meanwhile starts
 * nothing twice. After `signal`, gangs that were stopped are still started, and no more are stopped.
 */
export function restartGangs(
  session: Session,
  reach: Reach,
  look: Look,
  replicas: readonly string[],
  signal: AbortSignal,
): Map<string, Promise<Verdict>> {
  const states = replicaStates(look);
  const hands = { session, onHost: reach.visit.bind(reach) };
  const [limit, waiting] = [pLimit(gangsAtOnce), pLimit(gangsAtOnce)];
  const chosen = new Set(replicas.filter((replica) => states.has(replica)));
  const needsOf = (replica: string): string[] =>
    look.decision.gangs.get(replica)?.gang.needs.filter((other) => chosen.has(other)) ?? [];
  const awaited = new Set([...chosen].flatMap((replica) => needsOf(replica).filter((o) => !isOwnHead(replica, o))));
  const failure = (replica: string, error: unknown): Verdict => {
    const why = withoutSecrets(harmless(messageOf(error)), session.ledger.order);
    return { replica, outcome: "failed", why };
  };

  const started = once(async (replica: string): Promise<Verdict> => {
    if (states.get(replica) === "finished") return { replica, outcome: "finished" };
    const view = look.decision.gangs.get(replica);
    const home = look.decision.plan?.slices.find(({ name }) => name === view?.gang.slice.name);
    if (home?.hiddenIn) return failure(replica, `${home.reason}, so it was left as it is`);
    const action = restartable(view);
    if (typeof action === "string") return failure(replica, action);
    const before = await Promise.all(needsOf(replica).map((o) => (isOwnHead(replica, o) ? started(o) : ready(o))));
    const lacking = before.find(({ outcome }) => outcome === "failed");
    if (lacking) return failure(replica, `it needs ${lacking.replica}, so it was left as it is`);

    return limit(async (): Promise<Verdict> => {
      if (signal.aborted) return failure(replica, "interrupted, so it was left as it is");
      const next = { ...action, attempt: action.attempt + 1 };
      await onEveryHost(action, protocol.stop(action, action.attempt), hands);
      await onEveryHost(next, protocol.start(next, next.attempt), hands);
      return { ...next, outcome: "restarted" };
    }).catch((error: unknown) => failure(replica, error));
  });

  const ready = once(async (replica: string): Promise<Verdict> => {
    const verdict = await started(replica);
    if (verdict.outcome !== "restarted" || !awaited.has(replica)) return verdict;
    // With a receipt, the same start again only waits for the role's `ready` command.
    const call = protocol.start(verdict, verdict.attempt, { receipt: "ready" });
    return waiting(() => onEveryHost(verdict, call, hands)).then(
      () => verdict,
      (error: unknown) => failure(replica, error),
    );
  });
  return new Map([...chosen].map((replica) => [replica, ready(replica)]));
}
