import { realpathSync } from "node:fs";
import type { Filter } from "../cloud/workdir/contents.ts";
import { passphrasesIn } from "../cloud/workdir/credentials.ts";
import { projectRoot } from "./project.ts";

/** What this project knows that keeps a file on this machine, for a `workdir` and for the program alike. */
export function filterOf(secrets: readonly string[]): Filter {
  const project = realpathSync(projectRoot());
  return { project, passphrases: passphrasesIn(project), secrets };
}
