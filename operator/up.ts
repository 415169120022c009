// `tpu-fleet up --confirm`: the Pulumi runs, and then whatever they left for later.
import { basename } from "node:path";
import { type Cloud, ownerLabel } from "../fleet/cloud.ts";
import { UserError } from "../fleet/errors.ts";
import type { FleetEvent } from "../fleet/events.ts";
import { layoutOf, nodePrefix } from "../fleet/layout.ts";
import { noFacts } from "../fleet/repair.ts";
import { withoutSecrets } from "../fleet/secrets.ts";
import { plural } from "../fleet/text.ts";
import { harmless } from "../host/terminal-text.ts";
import { type ApplyOptions, applyConfig } from "../stack/apply.ts";
import { Backend } from "../stack/backend.ts";
import { projectName } from "../stack/project.ts";
import type { UpResult } from "../stack/up.ts";
import { resultOf } from "../watchdog/act.ts";
import { claimWatch, watcherOf } from "../watchdog/claim.ts";
import { Journal } from "../watchdog/journal.ts";
import { watchFleet } from "../watchdog/loop.ts";
import type { Session } from "../watchdog/session.ts";
import { surveyOf } from "./look.ts";

type Options = Omit<ApplyOptions, "backend" | "home" | "shortages">;

/** Throws if the run failed as a whole. The result has what failed on single slices. */
export async function applyStack(options: Options): Promise<UpResult> {
  const { stack, signal } = options;
  const project = await projectName();
  const journal = new Journal(project, basename(stack));
  const backend = await Backend.open(project, stack);
  const result = await applyConfig({
    ...options,
    backend,
    home: journal.home,
    shortages: journal.loadHistory().shortages,
  });

  if (signal.aborted) throw new UserError("Interrupted. Run up again, or watch, to finish what was begun.");
  if (result.outcome !== "done" && result.failures.every(({ subject }) => !subject))
    throw new UserError(harmless(result.failures.map(({ message }) => message).join("\n")));
  return result;
}

/**
 * Pulumi is not kept waiting for slow creates, nor does it try other zones. The watchdog's rules see to both.
 * Returns the problems that remain.
 */
export async function followUp(
  session: Session,
  result: UpResult,
  { stack, signal, say, onEvent }: Pick<Options, "stack" | "signal" | "say"> & { onEvent: (event: FleetEvent) => void },
): Promise<string[]> {
  // The runs have succeeded, so a cloud that cannot be read just now is left to the watchdog's rules.
  const cloud = await surveyOf(session).catch(() => undefined);
  if (result.failures.length === 0 && cloud && isSettled(session, cloud)) return [];
  const outcome = resultOf(result, session);
  const beside = result.failures.flatMap(({ isBeside, message }) =>
    isBeside ? withoutSecrets(message, session.ledger.order) : [],
  );
  const release = claimWatch(session.journal);
  if (!release) {
    say(`The watchdog (pid ${watcherOf(session.journal)}) will see to the rest. Follow it with tpu-fleet status.`);
    // The node of either is there or on its way, and a later run takes it on.
    const isMerelySlow = /timeout while waiting for state to become 'done|deadline exceeded|reading or editing TpuV2Vm/;
    const failures = outcome.failures?.filter(({ message }) => !isMerelySlow.test(message)) ?? [];
    const unread = cloud?.unread?.map(({ zone }) => `${zone} cannot be read, so this is incomplete`) ?? [];
    return [...beside, ...unread, ...failures.map(({ slice, message }) => `${slice}: ${message}`)];
  }

  say("Waiting for the slices that are not working, or not gone, yet.");
  const repair = { ...noFacts, revision: "", scope: [], dead: [], unfit: [] };
  const action = { kind: "repair", repair, shortages: {}, nodes: [], at: Date.now() } as const;
  const options = { stack, once: true, passing: true, signal, onEvent, outcomes: [{ ...outcome, action }] };
  const last = await watchFleet(session, options).finally(release);

  const queued = last?.plan?.slices.filter(({ condition }) => condition === "queued").length;
  if (queued) say(`${plural(queued, "slice")} in Google's queue. The watchdog starts their work when they arrive.`);
  const troubles =
    last?.troubles.filter(
      ({ kind }) => !["grant", "disk", "failing", "stalled", "no-heartbeat", "looping", "protected"].includes(kind),
    ) ?? [];
  return [...beside, ...troubles.map(({ reason, next }) => `${reason}; ${next}`)];
}

/** Every slice in the config is set up, and every other is gone: one that was still being created could not be released. */
function isSettled({ ledger, state }: Session, { nodes, requests, unread = [] }: Cloud): boolean {
  const layout = layoutOf(ledger.order.config);
  const entries = Object.entries(ledger.slices);
  const isSetUp = entries.every(
    ([name, { epoch }]) => layout.get(name)?.hosts.every((host) => state.inits.get(host)?.epoch === epoch) ?? true,
  );
  const dropped = entries.flatMap(([name]) => (layout.has(name) ? [] : nodePrefix(ledger.order.config) + name));
  if (!isSetUp || unread.length > 0) return false;
  return !dropped.some((name) => {
    const build = [...nodes, ...requests].find((each) => each.name === name);
    return build?.labels[ownerLabel] === ledger.owner;
  });
}
