// Whose `up` or `launch` this is.
import { spawnSync } from "node:child_process";
import { userInfo } from "node:os";
import type { Author } from "../fleet/authors.ts";
import { projectRoot } from "./project.ts";

/** A container's user may have no name. */
function localUser(): string | undefined {
  try {
    return userInfo().username;
  } catch {
    return process.env.USER;
  }
}

export function localAuthor(): Author {
  const folder = projectRoot();
  const git = spawnSync("git", ["config", "user.name"], { cwd: folder, encoding: "utf8", timeout: 10_000 });
  const name = (git.status === 0 && git.stdout.trim()) || process.env.USER || localUser() || "someone";
  return { name: name.replace(/\p{Cc}/gu, "").slice(0, 60), folder };
}
