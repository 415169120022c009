// What `jobs` prints.
import { type History, runTimeOf } from "../../fleet/history.ts";
import { isPoint } from "../../fleet/matrix.ts";
import { roleIdOf } from "../../fleet/roles.ts";
import { aboutOf } from "../../fleet/run-records.ts";
import { mask } from "../../fleet/secrets.ts";
import { span } from "../../fleet/text.ts";
import { harmless } from "../../host/terminal-text.ts";
import type { Round } from "../../watchdog/types.ts";
import { type Attempt, attemptsOf, isStoppedIn, type Provenance, provenanceOf, verdictOf } from "../runs/attempts.ts";
import type { Contents, RunSource } from "../runs/read.ts";
import type { SavedRun } from "../runs/saved-runs.ts";
import { safeValues, type Values } from "../runs/values.ts";

export interface JobRow extends Provenance {
  readonly replica: string;
  /** Null while it waits for a run. */
  readonly runId: string | null;
  readonly point: Values;
  readonly state: string;
  readonly attempts: number;
  /** Only in a row for one attempt: its number, as in `FLEET_ATTEMPT`. */
  readonly attempt?: number;
  readonly startedAt: string | null;
  readonly lastError: string | null;
  /** Of its last attempt. */
  readonly exitCode: number | null;
  readonly values: Values;
}

/** A run, or a replica that waits for one. */
export interface Subject {
  readonly replica: string;
  readonly run?: SavedRun;
  readonly isCurrent: boolean;
}

export interface Evidence extends Contents, Pick<RunSource, "fleet" | "secrets"> {
  /** Absent if there is no fleet. */
  readonly round?: Round;
  readonly history?: History;
}

/** The attempt that its hosts have now, which they may not have saved. */
function liveAttempt({ seen, decision, at }: Round, replica: string): Attempt | undefined {
  const { gang, targets, ageMs, attempt = 0, state, exitCode = null } = decision.gangs.get(replica) ?? {};
  if (!gang || ageMs === undefined) return undefined;
  const about = aboutOf(gang, targets?.[0]?.node.zone ?? "", seen.ledger);
  const ending = state === "running" || state === "finished" ? state : state === "crashed" ? "failed" : "unknown";
  const startedAt = decision.replicas.get(replica)?.startedAt ?? at - ageMs;
  return { attempt, about, startedAt, seconds: ageMs / 1000, ending, exitCode };
}

export function rowsOf(subjects: readonly Subject[], evidence: Evidence, byAttempt = false): JobRow[] {
  const { round, fleet, secrets } = evidence;
  const clean = (text: string | null | undefined): string | null => (text ? mask(harmless(text), secrets) : null);
  return subjects.flatMap(({ replica, run, isCurrent }) => {
    const live = isCurrent ? round?.decision.replicas.get(replica) : undefined;
    const saved = run ? attemptsOf(run, evidence.records) : [];
    const latest = round && live && run && liveAttempt(round, replica);
    const known = saved.find(({ attempt }) => attempt === latest?.attempt);
    const isNews = latest && (!known || known.ending === "unknown");
    const attempts = isNews
      ? [...saved.filter((each) => each !== known), { ...latest, about: known?.about ?? latest.about }]
      : saved;
    const past = isCurrent && run ? evidence.history?.jobs[replica] : undefined;
    const hasFailed =
      isCurrent && !run?.isFinished && (fleet?.failed.includes(replica) || past?.outage?.step === "give-up");
    const unbegun = isStoppedIn(fleet, replica) ? "stopped" : "unfinished";
    const state =
      live?.state ?? (hasFailed && unbegun !== "stopped" ? "gave-up" : run ? verdictOf(run, attempts, fleet) : unbegun);
    const rowOf = (some: readonly Attempt[]): JobRow => {
      const [facts, failure] = [provenanceOf(some), some.findLast(({ ending }) => ending === "failed")];
      return {
        ...{
          replica,
          runId: run?.id ?? null,
          state,
          attempts: (some.at(-1)?.attempt ?? 0) - (some[0]?.attempt ?? 1) + 1,
        },
        point: safeValues(fleet?.points[replica] ?? some[0]?.about.point ?? {}, secrets),
        ...{ ...facts, by: clean(facts.by), commit: clean(facts.commit) },
        startedAt: some[0] ? new Date(some[0].startedAt).toISOString() : null,
        lastError: failure ? `exited ${failure.exitCode}` : null,
        exitCode: some.at(-1)?.exitCode ?? null,
        // What an unfinished run has saved is not its result.
        values: safeValues(
          (run && !["unfinished", "running", "starting"].includes(state) && evidence.values.get(run)) || {},
          secrets,
        ),
      };
    };
    if (byAttempt)
      return attempts.map((each) => {
        const row = { ...rowOf([each]), attempt: each.attempt, state: each.ending };
        return each === attempts.at(-1) ? row : { ...row, values: {} };
      });
    const row = rowOf(attempts);
    // The watchdog has seen attempts whose hosts were lost before they saved anything.
    const isOnly = fleet?.runs[replica]?.length === 1 && isCurrent;
    const last = Math.max(past?.attempt ?? 0, (isOnly && round?.seen.ledger.past[replica]?.attempt) || 0);
    const watched = past?.run && Math.round(runTimeOf(past, round?.at ?? past.run.since ?? 0) / 1000);
    const error = past?.outage?.kind === "timed-out" ? past.outage.why : (past?.lastError ?? past?.outage?.why);
    return {
      ...row,
      attempts: isOnly ? Math.max(last, attempts.at(-1)?.attempt ?? 0) : row.attempts,
      seconds:
        watched === undefined || attempts.length >= last
          ? (row.seconds ?? watched ?? null)
          : Math.max(watched, row.seconds ?? 0),
      lastError: clean(error) ?? row.lastError,
    };
  });
}

const keysOf = (rows: readonly JobRow[], part: "point" | "values"): string[] => [
  ...new Set(rows.flatMap((row) => Object.keys(row[part]))),
];

type Column = readonly [heading: string, cell: (row: JobRow) => unknown];

function gridOf(rows: readonly JobRow[], middle: readonly Column[], end: readonly Column[]): string[][] {
  const taken = new Set([
    "replica",
    "state",
    "attempt",
    "attempts",
    ...[...middle, ...end].map(([heading]) => heading),
  ]);
  const columnsOf = (part: "point" | "values"): Column[] =>
    keysOf(rows, part).map((key) => {
      const heading = taken.has(key) ? `${part}.${key}` : key;
      taken.add(key);
      return [heading, (row) => (Object.hasOwn(row[part], key) ? row[part][key] : "")];
    });
  const isByAttempt = rows.some(({ attempt }) => attempt);
  const columns: Column[] = [
    ["replica", ({ replica }) => replica],
    ...columnsOf("point"),
    ["state", ({ state }) => state],
    isByAttempt ? ["attempt", ({ attempt }) => attempt] : ["attempts", ({ attempts }) => attempts],
    ...middle,
    ...columnsOf("values"),
    ...end,
  ];
  return [
    columns.map(([heading]) => heading),
    ...rows.map((row) => columns.map(([, cell]) => String(cell(row) ?? ""))),
  ];
}

const lastError: Column = ["last error", (row) => row.lastError];

/** A commit that is not clean does not tell two sets of files apart. */
export function codeOf({ commit, snapshot, changedCode }: Provenance): string {
  const [short, files] = [commit?.replace(/^(\w{7})\w*/, "$1"), snapshot && `files ${snapshot.slice(0, 7)}`];
  const parts = [short, (!commit || commit.endsWith("-dirty")) && files, changedCode && "(changed midway)"];
  return parts.filter(Boolean).join(" ");
}

const widestCell = 80;

export function tableOf(rows: readonly JobRow[], showsRuns = false): string {
  const time: Column = ["time", ({ seconds }) => (seconds !== null ? span(seconds * 1000) : "")];
  const origin: Column[] = [
    ["code", codeOf],
    ["by", ({ by }) => by],
    ["on", ({ acceleratorType }) => acceleratorType],
    ...(showsRuns ? [["run", ({ runId }) => runId] satisfies Column] : []),
  ];
  // Its values tell a point from the others, and have columns of their own.
  const named = rows.map((row) => (isPoint(row.replica) ? { ...row, replica: roleIdOf(row.replica) } : row));
  const grid = gridOf(named, [time], [...origin.filter(([, cell]) => rows.some(cell)), lastError]).map((cells) =>
    // A run's id is to be copied.
    cells.map((cell) =>
      cell.replace(/\s+/g, " ").slice(0, showsRuns && /^[\w.-]+$/.test(cell) ? undefined : widestCell),
    ),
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
  const keys = [
    "runId",
    "commit",
    "snapshot",
    "changedCode",
    "by",
    "acceleratorType",
    "zone",
    "startedAt",
    "chipHours",
    "dollars",
  ] as const;
  return gridOf(
    rows,
    [["seconds", ({ seconds }) => seconds]],
    [lastError, ...keys.map((key): Column => [key, (row) => row[key]])],
  )
    .map((cells) => cells.map(field).join(","))
    .join("\n");
}
