import type { FleetEvent } from "../../fleet/events.ts";
import { harmless } from "../../host/terminal-text.ts";

/** One line for a decision, and under a failure, the end of the job's log. Bookkeeping for the report has none. */
export function eventLine({ at, kind, message, log }: FleetEvent): string | undefined {
  if (kind === "phase" || kind === "alive") return undefined;
  const tail = log ? harmless(log).split("\n").slice(-8) : [];
  const line = `${new Date(at).toISOString().slice(0, 19)}Z ${harmless(message).replace(/\s*\n\s*/g, " ")}`;
  return [line, ...tail.map((each) => `    | ${each.slice(0, 300)}`)].join("\n");
}
