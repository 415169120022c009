// What `jobs` prints.
import { runTimeOf } from "../../fleet/history.ts";
import { roleIdOf, rolesOf } from "../../fleet/roles.ts";
import { withoutSecrets } from "../../fleet/secrets.ts";
import { span } from "../../fleet/text.ts";
import { harmless } from "../../host/terminal-text.ts";
import type { Round } from "../../watchdog/types.ts";

export type Values = Readonly<Record<string, string | number | boolean | null>>;

export interface JobRow {
  readonly replica: string;
  readonly point: Values;
  readonly state: string;
  readonly attempts: number;
  /** Over all its attempts, as far as anyone saw them. */
  readonly seconds: number | null;
  readonly lastError: string | null;
  readonly values: Values;
}

export function rowsOf(round: Round, replicas: readonly string[], results: ReadonlyMap<string, Values>): JobRow[] {
  const { ledger } = round.seen;
  const points = new Map(rolesOf(ledger.desired.config).map(({ id, points }) => [id, points]));
  const clean = (text: string): string => withoutSecrets(harmless(text), ledger.desired);
  // A number is masked only if it is a secret as a whole: a loss may have a PIN's digits in it by chance.
  const cleanValue = (value: Values[string]): Values[string] =>
    typeof value === "string" ? clean(value) : clean(String(value)) === "[secret]" ? "[secret]" : value;
  const cleaned = (values: Values = {}): Values =>
    Object.fromEntries(Object.entries(values).map(([key, value]) => [clean(key), cleanValue(value)]));
  return replicas.flatMap((replica) => {
    const state = round.decision.replicas.get(replica)?.state;
    if (!state) return [];
    const past = round.decision.history.jobs[replica];
    const error = past?.outage?.kind === "timed-out" ? past.outage.why : (past?.lastError ?? past?.outage?.why);
    return {
      replica,
      point: cleaned(points.get(roleIdOf(replica))?.get(replica)),
      state,
      attempts: Math.max(past?.attempt ?? 0, ledger.past[replica]?.attempt ?? 0),
      seconds: past?.run ? Math.round(runTimeOf(past, round.at) / 1000) : null,
      lastError: error ? clean(error) : null,
      // Those of any other are from before an edit.
      values: cleaned(state === "finished" || state === "gave-up" ? results.get(replica) : undefined),
    };
  });
}

const keysOf = (rows: readonly JobRow[], part: "point" | "values"): string[] => [
  ...new Set(rows.flatMap((row) => Object.keys(row[part]))),
];

function gridOf(rows: readonly JobRow[], timeOf: (seconds: number) => string, timeHeading: string): string[][] {
  const [variables, results] = [keysOf(rows, "point"), keysOf(rows, "values")];
  const cells = (values: Values, keys: string[]): string[] =>
    keys.map((key) => (Object.hasOwn(values, key) ? String(values[key] ?? "") : ""));
  return [
    ["replica", ...variables, "state", "attempts", timeHeading, ...results, "last error"],
    ...rows.map(({ replica, point, state, attempts, seconds, values, lastError }) => [
      replica,
      ...cells(point, variables),
      state,
      String(attempts),
      seconds === null ? "" : timeOf(seconds),
      ...cells(values, results),
      lastError ?? "",
    ]),
  ];
}

const widestCell = 80;

export function tableOf(rows: readonly JobRow[]): string {
  const grid = gridOf(rows, (seconds) => span(seconds * 1000), "time").map((cells) =>
    cells.map((cell) => cell.replace(/\s+/g, " ").slice(0, widestCell)),
  );
  const widths = (grid[0] ?? []).map((_, column) => Math.max(...grid.map((cells) => cells[column]?.length ?? 0)));
  return grid
    .map((cells) =>
      cells
        .map((cell, column) => cell.padEnd(widths[column] ?? 0))
        .join("  ")
        .trimEnd(),
    )
    .join("\n");
}

/** A spreadsheet would run a cell that begins like a formula, so one that is not a number gets a quote in front. */
export function csvOf(rows: readonly JobRow[]): string {
  const field = (cell: string): string => {
    const text = /^\s*[=+\-@]/.test(cell) && !Number.isFinite(Number(cell)) ? `'${cell}` : cell;
    return /[",;\s]/.test(text) ? `"${text.replaceAll('"', '""')}"` : text;
  };
  return gridOf(rows, String, "seconds")
    .map((cells) => cells.map(field).join(","))
    .join("\n");
}
