import { spawn } from "node:child_process";
import { existsSync, readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import type { Environment } from "../environment.ts";

/** As systemd does at boot for a user who lingers. Of each enabled unit, only a plain ExecStart is understood. */
export function startUserServices(home: string, login: () => Environment): void {
  const folder = join(home, ".config/systemd/user/default.target.wants");
  const units = existsSync(folder) ? readdirSync(folder).map((name) => join(folder, name)) : [];
  for (const unit of units.filter((file) => existsSync(file))) {
    const words = /^ExecStart=(.+)$/m.exec(readFileSync(unit, "utf8"))?.[1]?.split(" ") ?? [];
    const [program, ...args] = words.map((word) => word.replaceAll("%h", home));
    if (program)
      spawn(program, args, { cwd: home, env: login(), detached: true, stdio: "ignore" }).on("error", console.error);
  }
}
