import { html } from "./html.ts";

/** The shades differ in lightness as well as hue, so that they can be told apart without colour. */
export const style = html`<style>
:root { color-scheme: light dark; --page: #fafaf8; --card: #fff; --text: #23282d; --faint: #687078; --line: #e4e5e2;
  --working: #6db8a0; --repairing: #cf5239; --waiting: #f2c661; --idle: #c3d7ec; --unknown: #b4b4b4; --held: #d5e6e0 }
@media (prefers-color-scheme: dark) {
  :root { --page: #17191c; --card: #1f2226; --text: #dfe2e5; --faint: #99a1a9; --line: #33373c;
    --working: #3f8c74; --repairing: #f07b62; --waiting: #e8c46b; --idle: #38506b; --unknown: #62666b; --held: #2b423b }
}
* { box-sizing: border-box }
body { max-width: 1160px; margin: 0 auto; padding: 24px 20px; background: var(--page); color: var(--text);
  font: 14px/1.45 system-ui, sans-serif; font-variant-numeric: tabular-nums; overflow-wrap: anywhere }
h1 { margin: 0; font-size: 22px }
h2 { margin: 0 0 8px; font-size: 15px }
p { margin: 4px 0; color: var(--faint) }
section, .figure { min-width: 0; margin-top: 14px; padding: 14px 16px; background: var(--card);
  border: 1px solid var(--line); border-radius: 8px }
.figures, .pair { display: grid; column-gap: 14px; grid-template-columns: repeat(auto-fit, minmax(min(100%, 160px), 1fr)) }
.pair { grid-template-columns: repeat(auto-fit, minmax(min(100%, 440px), 1fr)) }
section { overflow-x: auto }
.figure b { display: block; font-size: 26px; font-weight: 600 }

.lanes { max-height: 660px; overflow-y: auto }
.lanes, .ruler { scrollbar-gutter: stable }
.ruler { overflow: hidden }
.lane { display: grid; grid-template-columns: min(130px, 22%) 1fr 48px; column-gap: 10px; align-items: center;
  font-size: 12px; line-height: 22px }
.lane > span { overflow: hidden; white-space: nowrap; text-overflow: ellipsis; text-align: right }
.lane svg { width: 100%; height: 16px; shape-rendering: crispEdges }
.dense .lane { font-size: 10px; line-height: 11px }
.dense .lane svg { height: 9px }
.chart { align-items: start; line-height: 1 }
.chart svg { height: 110px }
.axis { position: relative; height: 22px; color: var(--faint) }
.axis span { position: absolute; white-space: nowrap; transform: translateX(-50%) }
@media (max-width: 700px) { .axis span:not(:nth-child(3n + 1)) { display: none } }

.working, .useful { --shade: var(--working) }
.repairing { --shade: var(--repairing) }
.waiting { --shade: var(--waiting) }
.idle { --shade: var(--idle) }
.unknown { --shade: var(--unknown) }
.held { --shade: var(--held) }
path { stroke: var(--shade) }
path.held, path.useful { stroke: none; fill: var(--shade) }
header { display: flex; flex-wrap: wrap; align-items: baseline; column-gap: 14px; margin-bottom: 8px }
header h2 { margin: 0 auto 0 0 }
header span { font-size: 12px; color: var(--faint) }
header i { display: inline-block; width: 10px; height: 10px; margin-right: 5px; background: var(--shade); border-radius: 2px }

table { width: 100%; border-collapse: collapse }
th, td { padding: 4px 0 4px 10px; text-align: right; border-bottom: 1px solid var(--line); overflow-wrap: normal }
th { font-size: 12px; font-weight: 500; color: var(--faint) }
tr > :first-child { padding-left: 0; white-space: nowrap; text-align: left }
.incident { padding: 4px 0; border-bottom: 1px solid var(--line) }
time { margin-right: 10px; color: var(--faint) }
summary { font-size: 12px; color: var(--faint); cursor: pointer }
pre { margin: 4px 0; padding: 8px; background: var(--page); font-size: 12px; white-space: pre-wrap }
</style>`;
