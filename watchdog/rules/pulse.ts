// What a host's pulse says of it while SSH says nothing. Only a change counts, so the host's clock does not matter.
import type { Finding } from "../../fleet/plan/types.ts";
import type { Pass } from "./pass.ts";

/** Two beats. */
const leastStillMs = 40_000;

export type Pulse =
  /** It has changed since the host went silent. */
  | "beating"
  | "stopped"
  /** The host has never published one, which proves nothing. */
  | "absent"
  /** The latest read failed. */
  | "unread"
  /** It is too early to say. */
  | "unknown";

/** Call after `noteNodes`, which forgets the pulses of a node that has gone. */
export function notePulses(pass: Pass, findings: readonly Finding[]): void {
  const { sights, pulses } = pass.seen;
  for (const { name, slice, node } of findings) {
    const past = pass.slice(name);
    for (const host of slice?.hosts ?? []) {
      const sight = sights.get(host);
      if (!node || sight?.node !== node.id) continue;
      if (sight.kind !== "silent") {
        if (sight.kind === "report" || sight.kind === "bare") delete past.pulses?.[host];
        continue;
      }
      const reading = pulses?.get(host);
      const last = past.pulses?.[host];
      if (reading?.node !== node.id || reading.at < sight.since || reading.at === last?.readAt) continue;
      const { at, error, value = last?.value } = reading;
      // A value that goes missing has not been seen to stand still.
      const failure = error ?? (value === reading.value ? undefined : "Google no longer gives it");
      const isSame = last !== undefined && last.value === value && (!last.error || value !== undefined);
      const beat = isSame ? last.beat : last?.value !== undefined && last.readAt >= sight.since;
      past.pulses ??= {};
      past.pulses[host] = { value, since: isSame ? last.since : at, readAt: at, beat, error: failure };
    }
  }
}

export function pulseOf(pass: Pass, slice: string, host: string): Pulse {
  const { pulses, booting } = pass.slice(slice);
  const pulse = pulses?.[host];
  if (!pulse) return "unknown";
  if (pulse.error) return "unread";
  if (pulse.value === undefined) return "absent";
  if (pulse.readAt - pulse.since < Math.max(leastStillMs, pass.settings.silence))
    return pulse.beat ? "beating" : "unknown";
  // After maintenance the value is the old machine's, and the new one has no writer until it is set up.
  return booting ? "absent" : "stopped";
}
