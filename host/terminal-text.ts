// What jobs print is meant for a terminal, and must not command the one that shows it.
import { stripVTControlCharacters } from "node:util";

/** Text from a host, without anything that a terminal would obey. */
export function harmless(text: string): string {
  return stripVTControlCharacters(text).replace(/(?![\n\t])\p{Cc}/gu, "");
}

/** Harmless, and of a progress bar only the frame that a terminal would be left showing. */
export function asDrawn(text: string): string {
  const lastFrame = (line: string): string => line.split("\r").map(harmless).findLast(Boolean) ?? "";
  return text.split("\n").map(lastFrame).join("\n");
}
