// A status as one screen: trouble first, then a row for all the hosts that are doing the same.
import { describeAuthors } from "../../fleet/authors.ts";
import { groupBy, sortBy, sum } from "../../fleet/collections.ts";
import { launchRoleId } from "../../fleet/launches.ts";
import { isPoint } from "../../fleet/matrix.ts";
import { roleIdOf } from "../../fleet/roles.ts";
import { foldNames, plural, span } from "../../fleet/text.ts";
import { progressLines } from "../shared/progress.ts";
import type { HostRow, ReplicaRow, SliceRow, Status, TroubleRow } from "./format.ts";
import { lockLines } from "./lock.ts";

export type Tone = "bold" | "dim" | "red" | "green" | "yellow";

interface Screen {
  readonly columns: number;
  readonly paint: (tone: Tone, text: string) => string;
  /** Adds a map with one mark for each host. */
  readonly map?: boolean;
}

/** One host, and one thing on it. A replica that has no host has a seat too. */
interface Seat {
  readonly host?: HostRow;
  readonly replica?: ReplicaRow;
  readonly state: string;
}

/** A job with one of these troubles runs, and is not known to be working. */
const stallKinds = ["stalled", "no-heartbeat"];
const mostTroubles = 8;
const namesWidth = 34;

/** The most pressing first. The states that none lists are trouble. */
const marks: readonly { mark: string; tone: Tone; label: string; states: readonly string[] }[] = [
  { mark: "!", tone: "red", label: "trouble", states: [] },
  {
    mark: "+",
    tone: "yellow",
    label: "on its way",
    states: ["starting", "saving", "waiting", "creating", "queued", "dialling"],
  },
  { mark: "#", tone: "green", label: "working", states: ["working"] },
  { mark: ".", tone: "dim", label: "idle", states: ["spare", "finished", "stopped"] },
  { mark: "_", tone: "dim", label: "released", states: ["released"] },
];
const rankOf = (state: string): number =>
  Math.max(
    0,
    marks.findIndex(({ states }) => states.includes(state)),
  );

export function statusText(status: Status, screen: Screen): string {
  const seats = seatsOf(status);
  const parts = [
    [screen.paint("bold", headline(status, seats))],
    troubleLines(status, screen),
    screen.map ? mapLines(status, seats, screen) : [],
    rowLines(status, seats, screen),
    waitLines(status),
    progressLines(
      status.hosts.flatMap(({ name, progress }) => (progress ? [[name, progress] as const] : [])),
      Date.parse(status.at),
    ),
    [
      ...describeAuthors(status.lastApplied, Date.parse(status.at)).map((line) => screen.paint("dim", line)),
      ...footer(status, screen),
    ],
  ];
  return parts.flatMap((lines) => (lines.length > 0 ? lines.join("\n") : [])).join("\n\n");
}

function seatsOf({ slices, hosts, replicas, troubles }: Status): Seat[] {
  const stalls = new Map(troubles.flatMap(({ kind, replica }) => (stallKinds.includes(kind) ? [[replica, kind]] : [])));
  const byName = <T extends { name: string }>(all: readonly T[]): Map<string, T> =>
    new Map(all.map((e) => [e.name, e]));
  const [slice, replica] = [byName(slices), byName(replicas)];
  const seated = hosts.flatMap((host): Seat[] => {
    const state = absenceOf(host, slice.get(host.slice));
    const jobs = host.replicas.flatMap((name) => replica.get(name) ?? []);
    if (jobs.length === 0) return [{ host, state: state ?? "spare" }];
    const doing = (job: ReplicaRow): string => stalls.get(job.name) ?? job.state.replace("running", "working");
    return jobs.map((job) => ({ host, replica: job, state: state ?? doing(job) }));
  });
  const homeless = replicas.filter((each) => each.hosts.length === 0);
  return [...seated, ...homeless.map((each) => ({ replica: each, state: each.state }))];
}

function absenceOf(host: HostRow, slice: SliceRow | undefined): string | undefined {
  if (host.state === "up") return undefined;
  if (host.state !== "down") return host.state === "unknown" ? "dialling" : host.state;
  if (slice?.node) return slice.node.state === "READY" ? "foreign" : slice.node.state.toLowerCase();
  return slice?.request ? "queued" : slice?.phase === "released" ? "released" : "missing";
}

function headline({ stack, slices, hosts }: Status, seats: readonly Seat[]): string {
  const working = new Set(seats.filter(({ state }) => state === "working").map(({ host }) => host)).size;
  const ready = slices.filter(({ node }) => node?.state === "READY");
  const chips = plural(sum(ready.map((slice) => slice.chips)), "chip");
  return `${stack}: ${working} of ${plural(hosts.length, "host")} working, ${ready.length} of ${plural(slices.length, "slice")} ready, ${chips}`;
}

/** Troubles that differ only in whom they struck, and when, are one entry. */
function troubleLines({ troubles, at }: Status, { paint }: Screen): string[] {
  const likeness = ({ kind, slice, replica, reason, next }: TroubleRow): string =>
    [kind, replica ? reason.replace(replica, roleIdOf(replica)) : reason, next]
      .join("\n")
      .replace(slice ? new RegExp(`${slice}(-w[\\d.]+)?`, "g") : /$/, "")
      .replace(/\b\d+[smhd]\b| \w+=[^\s:]*/g, "");
  const groups = sortBy([...groupBy(troubles, likeness).values()], ([first]) => [Number(first?.kind === "warning")]);
  const lines = groups.slice(0, mostTroubles).flatMap(([first, ...others]) => {
    if (!first) return [];
    const age = first.since ? ` for ${span(Date.parse(at) - Date.parse(first.since))}` : "";
    const reason = first.reason.replace(/\s+/g, " ");
    const alike = foldNames([...new Set(others.flatMap(({ slice }) => slice ?? []))]);
    return [
      `${paint(first.kind === "warning" ? "yellow" : "red", `! ${first.kind}${age}`)}  ${cut(reason, 300)}`,
      ...(others.length > 0 ? [`    and ${others.length} more like it${alike && `: ${shorten(alike, 50)}`}`] : []),
      paint("dim", `    next: ${first.next}`),
    ];
  });
  const rest = groups.slice(mostTroubles).flat().length;
  return rest > 0 ? [...lines, `! and ${rest} more: name some hosts, or use --json`] : lines;
}

const cut = (text: string, width: number): string => (text.length > width ? `${text.slice(0, width - 3)}...` : text);

/** Cuts a list of names between two of them. */
function shorten(list: string, width: number): string {
  const end = list.lastIndexOf(", ", width - 5);
  return list.length > width && end > 0 ? `${list.slice(0, end)}, ...` : list;
}

const sweepStates = ["finished", "saving", "stopped", "gave-up", "working", "starting", "waiting", "paused", "blocked"];
const isInSweepLine = ({ replica, state }: Seat): boolean =>
  isPoint(replica?.name ?? "") && sweepStates.includes(state);

const tally = (seats: readonly Seat[]): string =>
  sweepStates
    .flatMap((state) => {
      const { size } = new Set(seats.flatMap((seat) => (seat.state === state ? seat.replica : [])));
      return size > 0 ? `${size} ${state}` : [];
    })
    .join(", ");

/** A day's launches would fill the screen. */
const roleShown = (replica: ReplicaRow | undefined): string | undefined =>
  replica?.state === "finished" && replica.role.endsWith(launchRoleId("")) ? launchRoleId("*") : replica?.role;

function rowLines({ at, hosts }: Status, seats: readonly Seat[], { paint }: Screen): string[] {
  const sizes = groupBy(hosts, ({ slice }) => slice);
  const groups = [
    ...groupBy(seats, (seat) => `${roleShown(seat.replica)} ${!isInSweepLine(seat) && seat.state}`).values(),
  ];
  const rows = sortBy(groups, ([first]) => [Number(rankOf(first?.state ?? "") > 0)]).map((group) => {
    const here = [...new Set(group.flatMap(({ host }) => host ?? []))];
    const names = [...groupBy(here, ({ slice }) => slice)].flatMap(([slice, some]) =>
      some.length > 1 && some.length === sizes.get(slice)?.length ? slice : some.map(({ name }) => name),
    );
    const replicas = [...new Set(group.flatMap(({ replica }) => replica ?? []))];
    const state = group.every(isInSweepLine) ? tally(group) : (group[0]?.state ?? "");
    const ages = replicas.flatMap(({ startedAt }) => (startedAt ? Date.parse(at) - Date.parse(startedAt) : []));
    const attempts = replicas.flatMap(({ attempt }) => attempt ?? []);
    return [
      shorten(foldNames(names), namesWidth) || "-",
      (replicas.length > 1 ? roleShown(replicas[0]) : replicas[0]?.role) ?? "-",
      state,
      replicas.length > 0 ? String(replicas.length) : "",
      state.includes("working") ? spread(ages, span) : "",
      spread(attempts, String),
    ];
  });
  const table = [["HOSTS", "ROLE", "STATE", "REPLICAS", "UP", "ATTEMPT"], ...rows];
  const widthOf = (column: number): number => Math.max(...table.map((row) => row[column]?.length ?? 0));
  return table.map((row, index) => {
    const padded = row.map((cell, column) => {
      const tone = index === 0 ? "dim" : column === 2 && !/^\d/.test(cell) && marks[rankOf(cell)]?.tone;
      return (tone ? paint(tone, cell) : cell) + " ".repeat(widthOf(column) - cell.length);
    });
    return padded.join("  ").trimEnd();
  });
}

/** A replica that has a seat is in its hosts' row, which says what they lack. */
function waitLines({ replicas }: Status): string[] {
  const waiting = replicas.filter(({ waitsFor, hosts }) => waitsFor && hosts.length === 0);
  return [...groupBy(waiting, ({ role, waitsFor }) => `${role} ${waitsFor}`).values()]
    .slice(0, mostTroubles)
    .map((some) => `${some[0]?.role}: ${some.length} waiting for ${cut(some[0]?.waitsFor ?? "", 300)}`);
}

function spread(values: readonly number[], show: (value: number) => string): string {
  return values.length > 0 ? [...new Set([Math.min(...values), Math.max(...values)].map(show))].join("-") : "";
}

function mapLines({ slices }: Status, seats: readonly Seat[], { columns, paint }: Screen): string[] {
  const poolOf = new Map(slices.map(({ name, pool }) => [name, pool]));
  const byHost = [...groupBy(seats, ({ host }) => host)].flatMap(([host, own]) => {
    const worst = marks[Math.min(...own.map(({ state }) => rankOf(state)))];
    return host && worst ? { pool: poolOf.get(host.slice) ?? "", mark: paint(worst.tone, worst.mark) } : [];
  });
  const indent = Math.max(0, ...slices.map(({ pool }) => pool.length)) + 2;
  // In tens, so that a host's number can be counted off.
  const perLine = 10 * Math.max(1, Math.min(10, Math.floor((columns - indent) / 11)));
  const lines = [...groupBy(byHost, ({ pool }) => pool)].flatMap(([pool, hosts]) =>
    chunks(hosts, perLine).map((line, index) => {
      const tens = chunks(line, 10).map((ten) => ten.map(({ mark }) => mark).join(""));
      return (index === 0 ? pool : "").padEnd(indent) + tens.join(" ");
    }),
  );
  return [...lines, paint("dim", " ".repeat(indent) + marks.map(({ mark, label }) => `${mark} ${label}`).join("  "))];
}

function chunks<T>(items: readonly T[], size: number): T[][] {
  return Array.from({ length: Math.ceil(items.length / size) }, (_, i) => items.slice(i * size, (i + 1) * size));
}

function footer(
  { watchdog, watchdogPid, viewAgeSeconds, lockedBy, lock, troubles }: Status,
  { paint }: Screen,
): string[] {
  const unwatched = "No watchdog runs. To have things put right: tpu-fleet watch";
  const where = watchdogPid ? `(pid ${watchdogPid})` : `on ${watchdog?.hostname}`;
  const age = viewAgeSeconds === null ? "" : ` This is its view from ${viewAgeSeconds}s ago.`;
  return [
    ...lockLines({ lockedBy, lock }),
    watchdog
      ? paint("dim", `The ${watchdog.deployed ? "deployed " : ""}watchdog is running ${where}.${age}`)
      : paint(troubles.length > 0 ? "yellow" : "dim", unwatched),
  ];
}
