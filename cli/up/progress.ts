// A line every few seconds while things move, which reads the same in a terminal and in a log.
import { plural } from "../../fleet/text.ts";
import { nodeTypes, types } from "../../stack/resources.ts";
import type { UpOptions } from "../../stack/run-program.ts";
import type { Round } from "../../watchdog/types.ts";
import { progressLines, progressOf } from "../shared/progress.ts";

const everyMs = 3000;
/** When nothing has moved. */
const reminderMs = 30_000;

export function showRunProgress(): { onStep: NonNullable<UpOptions["onStep"]>; end: () => void } {
  const counts = { created: 0, released: 0, commands: 0 };
  const began = Date.now();
  let shown = "";
  let ticks = 0;
  const show = (): void => {
    const line = `${plural(counts.created, "slice")} created, ${counts.released} released, ${plural(counts.commands, "command")} run on hosts`;
    if (line !== shown || ++ticks % (reminderMs / everyMs) === 0)
      console.error(`[${Math.round((Date.now() - began) / 1000)}s] ${line}`);
    shown = line;
  };
  const timer = setInterval(show, everyMs);
  return {
    onStep({ type, op }) {
      const made = op === "create" || op === "create-replacement";
      if (nodeTypes.includes(type) && made) counts.created++;
      if (nodeTypes.includes(type) && op === "delete") counts.released++;
      if (type === types.remote && (made || op === "update")) counts.commands++;
    },
    end() {
      clearInterval(timer);
      if (counts.created + counts.released + counts.commands > 0) show();
    },
  };
}

/** Returns what takes each look at the hosts. */
export function showHostProgress(): (round: Round) => void {
  let shown = { at: 0, essence: "" };
  return (round) => {
    if (round.at < shown.at + everyMs) return;
    const progress = progressOf(round);
    const essence = JSON.stringify([...progress].map(([host, { step, lastLine }]) => [host, step, lastLine]));
    if (progress.size === 0 || (essence === shown.essence && round.at < shown.at + reminderMs)) return;
    for (const line of progressLines(progress, round.at)) console.error(line);
    shown = { at: round.at, essence };
  };
}
