// Does what a page of the manual tells its reader to.
import { readFileSync } from "node:fs";
import type { Project } from "../support/project.ts";

export const blocksOf = (page: string, language: string) =>
  [...readFileSync(page, "utf8").matchAll(/^```(\w+)\n(.*?)^```/gms)].flatMap(([, kind, text]) =>
    kind === language ? text : [],
  );

/** Runs the block's tpu-fleet commands, and returns all that they printed. */
export async function typeIn(project: Project, block: string) {
  let printed = "";
  for (const [, line] of block.matchAll(/^(?:npx )?tpu-fleet ([^#\n]*)/gm)) {
    const words = line.trim().split(" ");
    // Their checkpoints, at one write a second, would be most of the time.
    const setsUp = words.some((word) => ["bootstrap", "--deploy", "--remove"].includes(word));
    const env = setsUp ? ["PULUMI_SKIP_CHECKPOINTS=true"] : [];
    if (words.at(-1) === "&") project.start("tpu-fleet", ...words.slice(0, -1));
    else printed += (await project.must("env", ...env, "tpu-fleet", ...words)).output;
  }
  return printed;
}
