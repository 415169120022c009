// One HTML page that needs no script and no other file.
import { sortBy, sum } from "../../fleet/collections.ts";
import type { FleetEvent } from "../../fleet/events.ts";
import { plural, span } from "../../fleet/text.ts";
import { chipChart, sliceBar, timeAxis } from "./charts.ts";
import { type Html, html } from "./html.ts";
import type { ChipHours, Report } from "./model.ts";
import { style } from "./style.ts";

/** Beyond this many slices, rows are drawn thin, and the worst slices get a table of their own. */
const mostRoomyRows = 30;
const mostVisibleRows = 60;
const mostJobs = 500;

const moment = (at: number): string => new Date(at).toISOString().slice(0, 19).replace("T", " ");
const amount = (value: number): string =>
  value.toLocaleString("en-US", { maximumFractionDigits: value < 10 ? 2 : value < 100 ? 1 : 0 });
/** Rounded down, so that 100% means that nothing was lost. */
const share = ({ held, useful }: ChipHours): string =>
  held > 0 ? `${(Math.floor((1000 * useful) / held + 1e-9) / 10).toFixed(1)}%` : "–";

export interface JobRow extends Readonly<Record<"runId" | "lastError" | "by" | "acceleratorType", string | null>> {
  readonly replica: string;
  readonly state: string;
  readonly attempts: number;
  readonly seconds: number | null;
  readonly code: string;
}

export function renderPage(title: string, report: Report, jobs: readonly JobRow[] = []): string {
  return html`<!doctype html>
<html lang="en" data-by="tpu-fleet">
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>${title}: tpu-fleet report</title>
${style}
<h1>${title}</h1>
<p>${plural(report.rows.length, "slice")}, ${plural(report.hosts, "host")}, from ${moment(report.from)} to ${moment(report.to)} UTC</p>
${report.beginsMidWatch && html`<p>Older events have been dropped. A slice is counted from the first that names it.</p>`}
${figures(report)}
${chips(report)}
${timeline(report)}
<div class="pair">${zones(report)}${recoveries(report)}</div>
${report.rows.length > mostRoomyRows && leastUsed(report)}
${jobTable(jobs)}
${incidents(report)}
</html>
`.source;
}

function figures(report: Report): Html {
  const { held, useful, overall, unwatchedMs } = report;
  const preempted = sum(report.zones.map((zone) => zone.preempted));
  const vanished = sum(report.zones.map((zone) => zone.vanished));
  const all = [
    [share(report), `useful: ${amount(useful)} of ${amount(held)} chip-hours held`],
    [amount(preempted), `preempted${vanished > 0 ? `, and ${amount(vanished)} vanished` : ""}`],
    [overall ? span(overall.medianMs) : "–", "median time to recover"],
    [span(unwatchedMs), "unwatched, and left out of the totals"],
  ];
  return html`<div class="figures">${all.map(([value, label]) => html`<div class="figure"><b>${value}</b><p>${label}</p></div>`)}</div>`;
}

function heading(title: string, legend: Readonly<Record<string, string>>): Html {
  const keys = Object.entries(legend).map(([shade, label]) => html`<span><i class="${shade}"></i>${label}</span>`);
  return html`<header><h2>${title}</h2>${keys}</header>`;
}

function ruler(report: Report, lastHeading = ""): Html {
  return html`<div class="ruler"><div class="lane"><span></span>${timeAxis(report)}<span>${lastHeading}</span></div></div>`;
}

function chips(report: Report): Html {
  const peak = Math.max(...report.chips.map((column) => column?.held ?? 0));
  return html`<section id="chips">
${heading("Chips", { useful: "useful", held: "held, but not at work", unknown: "unknown" })}
<div class="ruler"><div class="lane chart"><span>${amount(Math.round(peak))}</span>${chipChart(report, peak)}</div></div>
${ruler(report)}</section>`;
}

function timeline(report: Report): Html {
  const { rows, from, to } = report;
  const columnMs = (to - from) / (rows[0]?.cells.length ?? 1);
  const lanes = rows.map(
    (row) =>
      html`<div class="lane"><span title="${row.slice}">${row.slice}</span>${sliceBar(row)}<span>${share(row)}</span></div>\n`,
  );
  return html`<section id="timeline">
${heading("Slices", { working: "working", repairing: "repairing", waiting: "waiting for capacity", idle: "idle", unknown: "unknown" })}
${ruler(report, "useful")}
<div class="lanes ${rows.length > mostRoomyRows && "dense"}" tabindex="0">${lanes}</div>
${rows.length > mostVisibleRows && html`<p>Scroll the list for all ${plural(rows.length, "slice")}.</p>`}
${columnMs >= 5000 && html`<p>Each step of ${span(columnMs)} shows what filled most of it. A low mark is a shorter repair or wait.</p>`}
</section>`;
}

function table(id: string, title: string, headings: readonly string[], rows: readonly (readonly string[])[]): Html {
  const body = rows.map((cells) => html`<tr>${cells.map((cell) => html`<td>${cell}</td>`)}</tr>`);
  const content = html`<table><tr>${headings.map((name) => html`<th>${name}</th>`)}</tr>${body}</table>`;
  return html`<section id="${id}"><h2>${title}</h2>${rows.length > 0 ? content : html`<p>None.</p>`}</section>`;
}

function zones(report: Report): Html {
  const rows = report.zones.map((zone) => {
    const losses = zone.preempted + zone.vanished;
    const life = losses > 0 ? span(zone.heldMs / losses) : "–";
    return [zone.zone, amount(zone.preempted), amount(zone.vanished), life, amount(zone.held), share(zone)];
  });
  const headings = ["Zone", "Preempted", "Vanished", "Held per loss", "Chip-hours", "Useful"];
  return table("zones", "Preemptions by zone", headings, rows);
}

function recoveries(report: Report): Html {
  const rows = report.recoveries.map(({ cause, count, medianMs, p90Ms, longestMs }) => [
    cause,
    amount(count),
    ...[medianMs, p90Ms, longestMs].map(span),
  ]);
  return table("recoveries", "Time to recover", ["Cause", "Times", "Median", "9 in 10 within", "Longest"], rows);
}

function leastUsed(report: Report): Html {
  const unused = ({ held, useful }: ChipHours): number => held - useful;
  const worst = report.rows.filter((row) => unused(row) > 0).sort((a, b) => unused(b) - unused(a));
  const rows = worst.slice(0, 10).map((row) => [row.slice, amount(unused(row)), share(row)]);
  return table("unused", "Slices with the most unused time", ["Slice", "Chip-hours unused", "Useful"], rows);
}

function jobTable(jobs: readonly JobRow[]): Html | false {
  const begun = jobs.filter(({ runId, attempts, state }) => runId && (attempts > 0 || state !== "unfinished"));
  const rows = sortBy(begun, ({ state }) => [Number(state !== "gave-up")])
    .slice(0, mostJobs)
    .map((job) => [
      job.replica,
      job.state.replace("-", " "),
      amount(job.attempts),
      job.seconds === null ? "–" : span(job.seconds * 1000),
      job.lastError ?? "",
      ...[job.runId, job.code, job.by, job.acceleratorType].map((cell) => cell ?? ""),
    ]);
  const title =
    begun.length > mostJobs
      ? `Jobs: ${mostJobs} of ${amount(begun.length)}; tpu-fleet jobs --all has them all`
      : "Jobs";
  const headings = ["Replica", "State", "Attempts", "Time", "Last error", "Run", "Code", "By", "On"];
  return rows.length > 0 && table("jobs", title, headings, rows);
}

function incidents({ incidents: latest, incidentCount }: Report): Html {
  const entry = ({ at, message, log }: FleetEvent): Html =>
    html`<div class="incident"><time>${moment(at)}</time>${message.slice(0, 500)}${
      log && html`<details><summary>The end of its log</summary><pre>${log.slice(-3000)}</pre></details>`
    }</div>\n`;
  const cut = incidentCount > latest.length && `: the latest ${latest.length} of ${amount(incidentCount)}`;
  return html`<section id="incidents"><h2>Incidents${cut}</h2>${latest.length > 0 ? latest.map(entry) : html`<p>None.</p>`}</section>`;
}
