// What a plain VM has in place of the programs that would use the network, or change the machine that it is really on.
import { cpSync, mkdirSync, readdirSync, writeFileSync } from "node:fs";
import { homedir } from "node:os";
import { join } from "node:path";
import { quote } from "../../fleet/text.ts";
import { findOnPath } from "../../host/path.ts";
import { pathIn } from "../folder.ts";
import { unitsFolder } from "./services.ts";

/** Into the `bin` of its disk. Of Pulumi's plugins it gets only the language's, which comes with the engine. */
export function installPrograms(sandboxDir: string, disk: string): void {
  const [bin, plugins] = [join(disk, "bin"), join(disk, "home/.pulumi/plugins")];
  const published = join(pathIn(sandboxDir, "pulumi"), "plugins");
  for (const folder of [bin, plugins, unitsFolder(disk)]) mkdirSync(folder, { recursive: true });
  for (const name of readdirSync(published).filter((name) => name.startsWith("language-")))
    cpSync(join(published, name), join(plugins, name), { recursive: true });

  const programs = {
    npm: offlineNpm(),
    pulumi: `[ "$1 $2" = "plugin install" ] || exec ${quote(join(pathIn(sandboxDir, "bin"), "pulumi"))} "$@"
[ -d ${quote(plugins)}/"$3-$4-v$5" ] || cp -R ${quote(published)}/"$3-$4-v$5" ${quote(plugins)}`,
    systemctl: `[ "$1 $2" = "enable --now" ] || { echo "systemctl: the sandbox knows only enable --now FILE" >&2; exit 1; }
ln -sf "$3" ${quote(unitsFolder(disk))}`,
    ...Object.fromEntries(["fallocate", "mkswap", "swapon"].map((name) => [name, `echo "left out: ${name} $*"`])),
  };
  for (const [name, body] of Object.entries(programs))
    writeFileSync(join(bin, name), `#!/bin/sh\n${body}\n`, { mode: 0o755 });
}

/**
 * It installs from what the user's own install left in their cache, and so needs no network. That holds a package's
 * description in a short form or a full one, and only `--before` makes npm look for the full one.
 */
function offlineNpm(): string {
  const cache = process.env.npm_config_cache || join(homedir(), ".npm");
  const npm = [findOnPath("npm") ?? "/usr/bin/npm", "--offline", "--no-update-notifier", `--cache=${cache}`]
    .map(quote)
    .join(" ");
  return `${npm} "$@" --before=2999-01-01 2>/dev/null || exec ${npm} "$@"`;
}
