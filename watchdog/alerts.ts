// Which incidents need a person, and when the webhook is told of them. The rest are only logged.

import { groupBy } from "../fleet/collections.ts";
import type { History } from "../fleet/history.ts";
import { roleIdOf } from "../fleet/roles.ts";
import { withoutSecrets } from "../fleet/secrets.ts";
import { foldNames, naturalOrder } from "../fleet/text.ts";
import type { Draft } from "./rules/draft.ts";
import { troubleKinds } from "./trouble-kinds.ts";
import type { Trouble } from "./types.ts";

/** Things that fail together are not found together. A message waits for a lull, but not for ever. */
const lullMs = 10_000;
const longestWaitMs = 60_000;
/** Between two messages about the same kind of thing. */
const quietMs = 10 * 60_000;

const likeness = ({ kind, replica }: Trouble): string => `${kind} ${replica && roleIdOf(replica)}`;

/** `draft.history` has this round's incidents. */
export function alert(draft: Draft<History["announced"]>, troubles: Iterable<Trouble>): void {
  const { now, settings, running, outcomes, ledger, duringUp } = draft.seen;
  const { incidents } = draft.history;
  for (const { action, error } of outcomes) {
    if (action.kind !== "alert") continue;
    // Each message has had its retries by now.
    for (const key of action.keys) if (incidents[key]) incidents[key].toldAt = now;
    if (error) draft.events.push({ kind: "warning", message: `the webhook was not told: ${error}` });
  }
  if (!settings.webhook || duringUp || running.some(({ kind }) => kind === "alert")) return;

  const dueAt = ({ key, kind }: Trouble): number => (incidents[key]?.openedAt ?? 0) + troubleKinds[kind].webhookAfterMs;
  const open = [...troubles].filter(({ key }) => key in incidents);
  const ready = [...groupBy(open, likeness).values()].flatMap((alike) => {
    const due = alike.filter((each) => !incidents[each.key]?.toldAt && draft.isDue(dueAt(each)));
    if (due.length === 0) return [];
    const lullAt = Math.min(Math.max(...due.map(dueAt)) + lullMs, Math.min(...due.map(dueAt)) + longestWaitMs);
    const toldAt = Math.max(...alike.map(({ key }) => incidents[key]?.toldAt ?? 0));
    return draft.isDue(Math.max(lullAt, toldAt + quietMs)) ? [due] : [];
  });
  if (ready.length === 0) return;
  const text = [
    `tpu-fleet, stack ${draft.seen.applied.stack ?? ledger.stack}`,
    ...ready.map((alike) => paragraph(alike, draft)),
  ].join("\n\n");
  draft.actions.push({
    kind: "alert",
    keys: ready.flat().map(({ key }) => key),
    text: withoutSecrets(text, ledger.desired),
  });
}

function paragraph([first, ...others]: readonly Trouble[], { seen }: Draft<unknown>): string {
  const names = foldNames(others.flatMap(({ replica, slice }) => replica ?? slice ?? []).sort(naturalOrder()));
  const lastError = first?.replica && seen.before.jobs[first.replica]?.lastError;
  return [
    `${first?.reason}; ${first?.next}`.slice(0, 500),
    lastError && !first.reason.includes(lastError) && lastError,
    others.length > 0 && `and ${others.length} more like it: ${names.slice(0, 200)}`,
  ]
    .filter(Boolean)
    .join("\n");
}
