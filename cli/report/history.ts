// What each slice was doing when, as far as anyone was watching.
import type { FleetEvent, Phase } from "../../fleet/events.ts";

export interface Interval {
  readonly from: number;
  readonly to: number;
}

export interface Spell extends Interval {
  readonly phase: Exclude<Phase, "released">;
  readonly zone: string;
  readonly chips: number;
  readonly usefulChips: number;
}

export interface History extends Interval {
  readonly watched: readonly Interval[];
  /** By slice, in order of time. No spell covers a moment that was not watched. */
  readonly spells: ReadonlyMap<string, readonly Spell[]>;
}

/** A running watchdog logs something every ten minutes, so a longer silence means that it was killed or asleep. */
const longestSilenceMs = 12 * 60_000;

export function replay(events: readonly FleetEvent[]): History {
  const watched: Interval[] = [];
  const spells = new Map<string, Spell[]>();
  const current = new Map<string, Omit<Spell, "to">>();
  const from = events[0]?.at ?? 0;
  let now = from;
  let watchedSince: number | undefined;

  const endSpell = (slice: string): void => {
    const spell = current.get(slice);
    if (spell && watchedSince !== undefined)
      spells.get(slice)?.push({ ...spell, from: Math.max(spell.from, watchedSince), to: now });
  };
  const endWatch = (): void => {
    for (const slice of current.keys()) endSpell(slice);
    if (watchedSince !== undefined) watched.push({ from: watchedSince, to: now });
    watchedSince = undefined;
  };

  for (const { at, kind, slice, phase, zone = "unknown", chips = 0, usefulChips = 0 } of events) {
    if (kind === "started" || at - now > longestSilenceMs) endWatch();
    // A clock that was set back must not count any time twice.
    now = Math.max(now, at);
    watchedSince ??= now;
    if (kind === "stopped") endWatch();
    // Each start logs every phase anew. One that merely slept logs only what has changed.
    if (kind === "started" || kind === "stopped") current.clear();
    if (kind !== "phase" || !slice || !phase) continue;
    endSpell(slice);
    if (!spells.has(slice)) spells.set(slice, []);
    if (phase === "released") current.delete(slice);
    else current.set(slice, { from: now, phase, zone, chips, usefulChips });
  }
  endWatch();
  return { from, to: now, watched, spells };
}

/** Cuts `whole` into equal columns, and gives each one's mean of `weight` over time: 0 where no part covers it. */
export function spread<T extends Interval>(
  parts: readonly T[],
  whole: Interval,
  columns: number,
  weight: (part: T) => number = () => 1,
): number[] {
  const means = new Array<number>(columns).fill(0);
  const columnAt = (at: number): number => ((at - whole.from) / (whole.to - whole.from || 1)) * columns;
  for (const part of parts) {
    const [left, right] = [columnAt(part.from), columnAt(part.to)];
    for (let i = Math.floor(left); i < Math.min(right, columns); i++)
      means[i] = (means[i] ?? 0) + weight(part) * (Math.min(right, i + 1) - Math.max(left, i));
  }
  return means;
}
