// The report's figures. Time is cut into a bounded number of columns, so a longer log makes no larger page.
import { groupBy, range, sum } from "../../fleet/collections.ts";
import type { FleetEvent } from "../../fleet/events.ts";
import { naturalOrder } from "../../fleet/text.ts";
import { type History, type Interval, replay, type Spell, spread } from "./history.ts";

const shownPhases = ["working", "repairing", "waiting", "idle"] as const;
export type Shade = (typeof shownPhases)[number] | "unknown";

export interface ChipHours {
  readonly held: number;
  readonly useful: number;
}

export interface Row extends ChipHours {
  readonly slice: string;
  /** What filled most of each column; undefined where there was no such slice. */
  readonly cells: readonly (Shade | undefined)[];
  /** Trouble that was too brief to fill its column. */
  readonly marks: readonly (Shade | undefined)[];
}

interface ZoneFigures extends ChipHours {
  readonly zone: string;
  readonly preempted: number;
  readonly vanished: number;
  /** How long slices were held there, added up. */
  readonly heldMs: number;
}

interface Recovery {
  readonly cause: string;
  readonly count: number;
  readonly medianMs: number;
  readonly p90Ms: number;
  readonly longestMs: number;
}

export interface Report extends Interval, ChipHours {
  readonly hosts: number;
  readonly unwatchedMs: number;
  /** The log's older files have been dropped, so slices that have not changed since are missing. */
  readonly beginsMidWatch: boolean;
  /** The mean number of chips in each column; undefined where mostly nobody was watching. */
  readonly chips: readonly ({ readonly held: number; readonly useful: number } | undefined)[];
  readonly rows: readonly Row[];
  readonly zones: readonly ZoneFigures[];
  readonly recoveries: readonly Recovery[];
  readonly overall?: Recovery;
  /** The latest, newest first. */
  readonly incidents: readonly FleetEvent[];
  readonly incidentCount: number;
}

const mostColumns = 900;
const mostCells = 240_000;
const mostIncidents = 50;
const hourMs = 3_600_000;

const lengthOf = ({ from, to }: Interval): number => to - from;
const byName = naturalOrder();

export function buildReport(events: readonly FleetEvent[]): Report {
  const history = replay(events);
  const spells = [...history.spells.values()].flat();
  const columns = Math.min(mostColumns, Math.ceil(mostCells / history.spells.size));
  const watched = spread(history.watched, history, columns);
  const recovered = events.filter(({ kind, downMs }) => kind === "recovered" && downMs !== undefined);
  const incidents = events.filter(({ incident, log }) => incident || log);
  const hostsBySlice = new Map(events.flatMap(({ slice, hosts }) => (hosts ? [[slice, hosts] as const] : [])));
  return {
    from: history.from,
    to: history.to,
    ...chipHoursOf(spells),
    hosts: sum([...hostsBySlice.values()]),
    unwatchedMs: lengthOf(history) - sum(history.watched.map(lengthOf)),
    beginsMidWatch: events.find(({ kind }) => kind === "started" || kind === "phase")?.kind === "phase",
    chips: chipsOverTime(history, spells),
    rows: [...history.spells]
      .sort(([a], [b]) => byName(a, b))
      .map(([slice, own]) => rowOf(slice, own, history, watched)),
    zones: zoneFigures(spells, events),
    recoveries: [...groupBy(recovered, ({ cause }) => cause ?? "unknown")]
      .map(([cause, group]) => recoveryOf(cause, group))
      .sort((a, b) => b.count - a.count),
    overall: recovered.length > 0 ? recoveryOf("all", recovered) : undefined,
    incidents: incidents.slice(-mostIncidents).reverse(),
    incidentCount: incidents.length,
  };
}

function chipHoursOf(spells: readonly Spell[]): ChipHours {
  return {
    held: sum(spells.map((spell) => spell.chips * lengthOf(spell))) / hourMs,
    useful: sum(spells.map((spell) => spell.usefulChips * lengthOf(spell))) / hourMs,
  };
}

function chipsOverTime(history: History, spells: readonly Spell[]): Report["chips"] {
  const held = spread(spells, history, mostColumns, ({ chips }) => chips);
  const useful = spread(spells, history, mostColumns, ({ usefulChips }) => usefulChips);
  return spread(history.watched, history, mostColumns).map((share, i) =>
    share < 0.5 ? undefined : { held: (held[i] ?? 0) / share, useful: (useful[i] ?? 0) / share },
  );
}

function rowOf(slice: string, spells: readonly Spell[], whole: Interval, watched: readonly number[]): Row {
  const inPhase = groupBy(spells, ({ phase }) => phase);
  const shares = shownPhases.map((phase) => spread(inPhase.get(phase) ?? [], whole, watched.length));
  const columns = range(watched.length).map((i) => {
    const own = shares.map((share) => share[i] ?? 0);
    const most = Math.max(...own);
    const longest = most > 0 ? shownPhases[own.indexOf(most)] : undefined;
    const cell: Shade | undefined = (watched[i] ?? 0) < 0.5 ? "unknown" : longest;
    // Waiting comes first: each try for capacity is a brief repair, and is part of the wait.
    const mark = (["waiting", "repairing"] as const).find((phase) => own[shownPhases.indexOf(phase)]);
    return { cell, mark: mark === cell ? undefined : mark };
  });
  return {
    slice,
    ...chipHoursOf(spells),
    cells: columns.map(({ cell }) => cell),
    marks: columns.map(({ mark }) => mark),
  };
}

function zoneFigures(spells: readonly Spell[], events: readonly FleetEvent[]): ZoneFigures[] {
  const holding = groupBy(spells, ({ zone }) => zone);
  const losses = groupBy(
    events.filter(({ kind }) => kind === "preempted" || kind === "vanished"),
    ({ zone }) => zone ?? "unknown",
  );
  return [...new Set([...holding.keys(), ...losses.keys()])].sort(byName).map((zone) => {
    const held = (holding.get(zone) ?? []).filter(({ chips }) => chips > 0);
    const count = (wanted: string): number => (losses.get(zone) ?? []).filter(({ kind }) => kind === wanted).length;
    const heldMs = sum(held.map(lengthOf));
    return { zone, ...chipHoursOf(held), heldMs, preempted: count("preempted"), vanished: count("vanished") };
  });
}

function recoveryOf(cause: string, events: readonly FleetEvent[]): Recovery {
  const times = events.map(({ downMs = 0 }) => downMs).sort((a, b) => a - b);
  const quantile = (share: number): number => times[Math.ceil(share * times.length) - 1] ?? 0;
  return { cause, count: times.length, medianMs: quantile(0.5), p90Ms: quantile(0.9), longestMs: quantile(1) };
}
