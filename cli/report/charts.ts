// The drawings: SVG that is one unit wide for each column, and stretched to fit.
import { groupBy, range } from "../../fleet/collections.ts";
import type { Interval } from "./history.ts";
import { type Html, html } from "./html.ts";
import type { Report, Row, Shade } from "./model.ts";

const [second, minute, hour, day] = [1000, 60_000, 3_600_000, 86_400_000];
const tickSteps = [
  ...[1, 5, 15, 30].map((count) => count * second),
  ...[1, 2, 5, 15, 30].map((count) => count * minute),
  ...[1, 3, 6, 12].map((count) => count * hour),
  ...[1, 2, 4, 7, 14, 28].map((count) => count * day),
];
const mostTicks = 9;

/** One path for each shade, with a stroke for each run of columns. */
function strokes(cells: readonly (Shade | undefined)[], y: number, thickness: number): Html[] {
  const starts = range(cells.length).filter((i) => i === 0 || cells[i] !== cells[i - 1]);
  const runs = starts.map((x, i) => ({ shade: cells[x], path: `M${x} ${y}H${starts[i + 1] ?? cells.length}` }));
  return [...groupBy(runs, ({ shade }) => shade)].flatMap(([shade, own]) =>
    shade ? html`<path class="${shade}" stroke-width="${thickness}" d="${own.map(({ path }) => path)}"/>` : [],
  );
}

export function sliceBar({ cells, marks }: Row): Html {
  return html`<svg viewBox="0 0 ${cells.length} 6" preserveAspectRatio="none">${strokes(cells, 3, 6)}${strokes(marks, 5, 2)}</svg>`;
}

export function chipChart({ chips }: Report, peak: number): Html {
  const area = (key: "held" | "useful"): Html => {
    const tops = chips.map((column) => (100 - (100 * (column?.[key] ?? 0)) / (peak || 1)).toFixed(1));
    return html`<path class="${key}" d="M0 100${tops.map((top) => `V${top}h1`)}V100z"/>`;
  };
  const unknown = chips.map((column): Shade | undefined => (column ? undefined : "unknown"));
  return html`<svg viewBox="0 0 ${chips.length} 100" preserveAspectRatio="none" role="img" aria-label="Chips over time">${area("held")}${area("useful")}${strokes(unknown, 50, 100)}</svg>`;
}

export function timeAxis({ from, to }: Interval): Html {
  const length = to - from || 1;
  const step = tickSteps.find((each) => length / each <= mostTicks) ?? Math.ceil(length / mostTicks / day) * day;
  const label = (at: number): string =>
    step >= day || at % day === 0
      ? new Date(at).toUTCString().slice(5, 11)
      : new Date(at).toISOString().slice(11, step < minute ? 19 : 16);
  const ticks = range(mostTicks + 1)
    .map((i) => (Math.ceil(from / step) + i) * step)
    // A label at the very end would run into the last column.
    .filter((at) => at <= to - length / 40);
  return html`<div class="axis">${ticks.map((at) => html`<span style="left:${((100 * (at - from)) / length).toFixed(2)}%">${label(at)}</span>`)}</div>`;
}
