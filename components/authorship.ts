// Whose `up` this is.
import { spawnSync } from "node:child_process";
import type { Author } from "../fleet/authors.ts";
import { harmless } from "../host/terminal-text.ts";
import { localUser } from "../stack/backend.ts";
import { projectRoot } from "../stack/project.ts";

export function localAuthor(): Author {
  const folder = projectRoot();
  const git = spawnSync("git", ["config", "user.name"], { cwd: folder, encoding: "utf8", timeout: 10_000 });
  const name = (git.status === 0 && git.stdout.trim()) || process.env.USER || localUser() || "someone";
  return { name: harmless(name).slice(0, 60), folder };
}
