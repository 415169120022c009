import { lstatSync, readdirSync, readlinkSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { quote } from "../../fleet/text.ts";

/**
 * The real gcp plugin asks Google whose token it holds, and only a proxy can stop it. No other program is given the
 * proxy, which refuses everything, since npm and the like need the network.
 */
export function confineRealGcp(pulumiHome: string, apiPort: number): void {
  const plugins = join(pulumiHome, "plugins");
  for (const folder of readdirSync(plugins).filter((name) => name.startsWith("resource-gcp-"))) {
    const launcher = join(plugins, folder, "pulumi-resource-gcp");
    if (!lstatSync(launcher).isSymbolicLink()) continue;
    const proxy = `http://127.0.0.1:${apiPort}`;
    const settings = `HTTPS_PROXY=${proxy} https_proxy=${proxy} NO_PROXY=127.0.0.1 no_proxy=127.0.0.1`;
    const script = `#!/bin/sh\nexport ${settings}\nexec ${quote(readlinkSync(launcher))} "$@"\n`;
    rmSync(launcher);
    writeFileSync(launcher, script, { mode: 0o755 });
  }
}
