// What a host's pulse says of it while SSH says nothing. Only a change counts, so the host's clock does not matter.

import { hostStatus } from "../../../fleet/host-status.ts";
import type { Finding } from "../../../fleet/plan/types.ts";
import type { SlicesDraft } from "./reducer.ts";

/** Two beats. */
const leastStillMs = 40_000;

export type Pulse =
  /** It has changed since the host went silent, and lately. */
  | "beating"
  | "stopped"
  /** The host has never published one, which proves nothing. */
  | "absent"
  /** The latest read failed. */
  | "unread"
  /** It is too early to say. */
  | "unknown";

export function notePulses(draft: SlicesDraft, { name, slice, node }: Finding): void {
  const past = draft.of(name);
  for (const host of slice?.hosts ?? []) {
    const status = node && hostStatus({ host, node }, draft.seen.statuses);
    if (status?.kind === "report" || status?.kind === "bare") delete past.pulses?.[host];
    const [reading, last] = [draft.seen.pulses?.get(host), past.pulses?.[host]];
    if (status?.kind !== "silent" || reading?.node !== status.node) continue;
    if (reading.at < status.since || reading.at === last?.readAt) continue;
    const { at, error, value = last?.value } = reading;
    // A value that goes missing has not been seen to stand still.
    const failure = error ?? (value === reading.value ? undefined : "Google no longer gives it");
    const isSame = last !== undefined && last.value === value && (!last.error || value !== undefined);
    const beat = isSame ? last.beat : last?.value !== undefined && last.readAt >= status.since;
    past.pulses ??= {};
    past.pulses[host] = { value, since: isSame ? last.since : at, readAt: at, beat, error: failure };
  }
}

export function pulseOf(draft: SlicesDraft, slice: string, host: string): Pulse {
  const { pulses, booting } = draft.of(slice);
  const pulse = pulses?.[host];
  if (!pulse) return "unknown";
  if (pulse.error) return "unread";
  if (pulse.value === undefined) return "absent";
  const stillMs = pulse.readAt - pulse.since;
  if (stillMs < leastStillMs && pulse.beat) return "beating";
  if (stillMs < Math.max(leastStillMs, draft.seen.settings.silence)) return "unknown";
  // After maintenance the value is the old machine's, and the new one has no writer until it is set up.
  return booting ? "absent" : "stopped";
}
