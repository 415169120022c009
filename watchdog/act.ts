// Carries out what `decide` has chosen.
import pLimit from "p-limit";
import type { Target } from "../cloud/dialer.ts";
import { beginRemoval } from "../cloud/removal.ts";
import type { Connection } from "../cloud/ssh.ts";
import { messageOf, UserError } from "../fleet/errors.ts";
import { layoutOf, locate } from "../fleet/layout.ts";
import { roleIdOf, rolesOf } from "../fleet/roles.ts";
import { withoutSecrets } from "../fleet/secrets.ts";
import * as protocol from "../host/protocol.ts";
import { Backend } from "../stack/backend.ts";
import { mendState } from "../stack/mend.ts";
import { repairConfig } from "../stack/repair-config.ts";
import { targetPatterns } from "../stack/resources.ts";
import { runUp, type UpResult } from "../stack/up.ts";
import { glance } from "./monitor.ts";
import type { Session } from "./session.ts";
import type { Action, GangAction, Outcome } from "./types.ts";

type Result = Omit<Outcome, "action">;
type Of<Kind> = Extract<Action, { kind: Kind }>;

export interface Hands {
  readonly session: Session;
  readonly stack: string;
  readonly onHost: <T>(target: Target, work: (connection: Connection) => Promise<T>) => Promise<T>;
  /** Ends a running repair. */
  readonly signal: AbortSignal;
}

const evidenceMs = 80_000;
/** What a stop or a start may take beyond `stopGrace`, waiting for the chips to be let go. */
const releaseMs = 120_000;
const deletes = pLimit(16);

/** Never rejects: a failure is an outcome like any other. */
export async function act(action: Exclude<Action, { kind: "abort" }>, hands: Hands): Promise<Outcome> {
  try {
    return { action, ...(await perform(action, hands)) };
  } catch (error) {
    return { action, error: withoutSecrets(messageOf(error), hands.session.ledger.order) };
  }
}

function perform(action: Exclude<Action, { kind: "abort" }>, hands: Hands): Promise<Result> {
  switch (action.kind) {
    case "stop":
      return stop(action, hands);
    case "start":
      return start(action, hands);
    case "archive":
      return archive(action, hands);
    case "delete":
      return remove(action, hands);
    case "repair":
      return repair(action, hands);
  }
}

/** Waits for all of them even if one fails, so that nothing is still under way when the next step is chosen. */
export async function onEveryHost(
  { replica, hosts, node }: GangAction,
  call: protocol.HostCall,
  { session, onHost }: Pick<Hands, "session" | "onHost">,
): Promise<void> {
  const graceMs = rolesOf(session.ledger.order.config).find(({ id }) => id === roleIdOf(replica))?.stopGrace ?? 0;
  const results = await Promise.allSettled(
    hosts.map((host) => onHost({ host, node }, (ssh) => ssh.check(call, graceMs + releaseMs))),
  );
  const failures = results.flatMap((result, i) =>
    result.status === "rejected" ? `${hosts[i]}: ${messageOf(result.reason)}` : [],
  );
  if (failures.length > 0) throw new UserError(failures.slice(0, 5).join("; "));
}

/** Evidence that cannot be had must not keep a job down, so this never fails. */
async function saveEvidence(target: Target, replica: string, why: string, { session, onHost }: Hands): Promise<Result> {
  try {
    const stdout = await onHost(target, (ssh) => ssh.check(protocol.evidence(replica), evidenceMs));
    const { onError, log } = protocol.parseEvidence(withoutSecrets(stdout, session.ledger.order));
    session.journal.saveEvidence(
      target.host,
      replica,
      [why, ...(onError ? ["--- onError", onError] : []), "--- log", log, ""].join("\n"),
    );
    return { log, diagnosis: onError };
  } catch {
    return {};
  }
}

async function stop(action: Of<"stop">, hands: Hands): Promise<Result> {
  const { replica, hosts, node, culprit, why } = action;
  const found = await Promise.all(
    (culprit ? hosts : []).map((host) => saveEvidence({ host, node }, replica, why, hands)),
  );
  await onEveryHost(action, protocol.stop(action, action.attempt), hands);
  return found[hosts.indexOf(culprit ?? "")] ?? {};
}

async function start(action: Of<"start">, hands: Hands): Promise<Result> {
  await onEveryHost(action, protocol.start(action, action.attempt), hands);
  return {};
}

async function archive({ replica, hosts, node }: Of<"archive">, { session, onHost }: Hands): Promise<Result> {
  const save = async (host: string): Promise<void> => {
    const log = await onHost({ host, node }, (ssh) =>
      ssh.check(protocol.logs({ replica, lines: 200, follow: false }), 20_000),
    );
    session.journal.saveEvidence(
      host,
      replica,
      `it finished\n--- log\n${withoutSecrets(log, session.ledger.order).slice(-64_000)}`,
    );
  };
  await Promise.allSettled(hosts.map(save));
  return {};
}

async function remove(action: Of<"delete">, hands: Hands): Promise<Result> {
  const { node, why, silent, pulses, witnesses = [] } = action;
  const { api, dialer } = hands.session;
  if (node)
    await Promise.all(
      witnesses.flatMap(({ replica, hosts }) => hosts.map((host) => saveEvidence({ host, node }, replica, why, hands))),
    );
  // After the evidence, which can take a minute in which a host may come back.
  if (node && silent) {
    const sights = await Promise.all(silent.map((host) => glance(dialer, { host, node }, 10_000)));
    const still = silent.filter((_, i) => sights[i]?.kind === "silent");
    const now = pulses && still.length > 0 ? await api.pulses(node) : [];
    if (!still.some((host) => now[locate(host).worker] === pulses?.[host])) return { gaveWay: true };
  }
  const operation = await deletes(() => beginRemoval(api, action));
  // The list shows when a slow delete is over, and nothing waits on it here.
  await api.follow(operation, 1000);
  return {};
}

async function repair({ repair, shortages, nodes }: Of<"repair">, { session, stack, signal }: Hands): Promise<Result> {
  const { state, ledger, journal } = session;
  const backend = await Backend.open(state.pulumiProject ?? "", stack, session.api.google);
  if (state.needsMending && !(await mendState(stack, backend))) return { gaveWay: true };
  const layout = layoutOf(ledger.order.config);
  const targets = repair.scope.flatMap((slice) =>
    targetPatterns({ slice, pod: layout.get(slice)?.hosts.length !== 1, node: nodes.includes(slice) }),
  );
  const config = state.providerSettings && repairConfig(stack, state.providerSettings);
  const result = await runUp({ stack, home: journal.home, brief: { repair, shortages }, targets, config, signal });
  return signal.aborted ? { gaveWay: true } : resultOf(result, session);
}

export function resultOf({ outcome, failures }: UpResult, { ledger }: Session): Result {
  const told = failures.map((failure) => ({ ...failure, message: withoutSecrets(failure.message, ledger.order) }));
  const bySlice = told.flatMap(({ subject, create, message }) =>
    subject ? { slice: locate(subject).slice, create, message } : [],
  );
  // When a resource fails, the run says so too, and adds nothing.
  const error = outcome === "failed" && bySlice.length === 0 ? told[0]?.message : undefined;
  return { gaveWay: outcome === "busy", failures: bySlice, error };
}
