// Carries out what `decide` has chosen.

import pLimit from "p-limit";
import { pinBuild } from "../control/builds.ts";
import { drain, howToLetGo } from "../control/drain.ts";
import { saveEvidence } from "../control/evidence.ts";
import { onEveryHost } from "../control/gang-calls.ts";
import { beginRemoval } from "../control/removal.ts";
import { within } from "../control/retry.ts";
import { errorOf, maskedResult, type RunResult } from "../control/run.ts";
import type { Session } from "../control/session.ts";
import { writePlan } from "../control/stored-plan.ts";
import { messageOf } from "../fleet/errors.ts";
import { targetsOn } from "../fleet/host-status.ts";
import { locate } from "../fleet/layout.ts";
import type { Desired } from "../fleet/ledger.ts";
import { memo } from "../fleet/memo.ts";
import { withoutSecrets } from "../fleet/secrets.ts";
import type { Action, DeleteAction, Outcome } from "./types.ts";
import { postToWebhook } from "./webhook.ts";

type Result = Omit<Outcome, "action">;

const deletesAtOnce = 16;
const lastSaveMs = 2 * 60_000;
/** The last dial before a delete is a patient one. */
const redialMarginMs = 10_000;

/** Never rejects: a failure is an outcome like any other. `signal` ends a repair. */
export async function act(
  action: Exclude<Action, { kind: "abort" }>,
  session: Session,
  signal: AbortSignal,
): Promise<Outcome> {
  try {
    return { action, ...(await perform(action, session, signal)) };
  } catch (error) {
    return { action, error: withoutSecrets(messageOf(error), session.ledger.desired) };
  }
}

async function perform(
  action: Exclude<Action, { kind: "abort" }>,
  session: Session,
  signal: AbortSignal,
): Promise<Result> {
  const { hosts, engine, ledger } = session;
  switch (action.kind) {
    case "stop": {
      const { replica, targets, culprit, why } = action;
      const found = await Promise.all((culprit ? targets : []).map((at) => saveEvidence(session, at, replica, why)));
      await onEveryHost(targets, (target) => hosts.stop(target, action));
      return found[targets.findIndex(({ host }) => host === culprit)] ?? {};
    }
    case "start":
    case "retire": {
      const { targets, generations, replica } = action;
      await onEveryHost(targets, (target) => {
        const generation = generations[targets.indexOf(target)] ?? 0;
        return action.kind === "start"
          ? hosts.start(target, action, generation)
          : hosts.retire(target, replica, generation);
      });
      return {};
    }
    case "prepare":
      // The host's reports say how it goes.
      await hosts.init(action.target, action.setup, 0);
      return {};
    case "pin":
      await pinBuild(session, ledger, action.target, action);
      return {};
    case "write-plan": {
      const written = await writePlan(session.store, action.ledger);
      return { ledger: written, calledOff: !written };
    }
    case "save": {
      const saves = action.jobs.map(({ target, replica, withOutputs }) => hosts.save(target, replica, withOutputs));
      const failed = (await Promise.allSettled(saves)).find((save) => save.status === "rejected");
      if (failed) throw failed.reason;
      return {};
    }
    case "alert":
      await postToWebhook(ledger.desired.config.watchdog.webhook ?? "", action.text, session.clock, signal);
      return {};
    case "delete":
      // What it was decided on must not be lost with this watchdog.
      await session.journal.flushed();
      return remove(action, session);
    case "repair": {
      const result = await engine.repair(action, signal);
      return signal.aborted ? { calledOff: true } : outcomeOfRun(result, ledger.desired);
    }
  }
}

export function outcomeOfRun(ran: RunResult, desired: Desired): Result {
  const result = maskedResult(ran, desired);
  return { calledOff: result.outcome === "busy", failures: result.failures, error: errorOf(result) };
}

export function saveBeforeDelete(session: Session, jobs: DeleteAction["evidenceFrom"], why: string): Promise<void> {
  const saving = (jobs ?? []).flatMap(({ replica, target }) => [
    saveEvidence(session, target, replica, why),
    session.hosts.save(target, replica, true),
  ]);
  return within(session.clock, lastSaveMs, Promise.allSettled(saving));
}

async function remove(action: DeleteAction, session: Session): Promise<Result> {
  const { slices } = session;
  const { why, evidenceFrom, drains, node, slice } = action;
  await saveBeforeDelete(session, evidenceFrom, why);
  const drained =
    drains && node?.phase === "up" ? await drain(session, session.ledger, targetsOn(node, slice)) : undefined;
  const unsafe = drained?.unsafe.get(slice);
  if (unsafe?.keeps)
    return { error: `it is kept, and bills, since its outputs are not saved (${unsafe.why}); ${howToLetGo}` };
  // After the evidence, which can take a minute in which a host may come back.
  if (await hasComeBack(action, session)) return { calledOff: true };
  const inTurn = memo(slices, "deletes", () => pLimit(deletesAtOnce));
  const operation = await inTurn(beginRemoval, slices, action);
  // The list shows when a slow delete is over, and nothing waits on it here.
  await operation?.end(1000);
  return {};
}

async function hasComeBack({ node, silent, pulses }: DeleteAction, { hosts, slices }: Session): Promise<boolean> {
  if (!node || !silent) return false;
  const targets = silent.map((host) => ({ host, node }));
  const statuses = await hosts.ask(targets, redialMarginMs);
  const still = silent.filter((host) => statuses.get(host)?.kind === "silent");
  const now = pulses && still.length > 0 ? await slices.pulses(node) : [];
  return !still.some((host) => now[locate(host).worker] === pulses?.[host]);
}
