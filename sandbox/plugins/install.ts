import { existsSync, mkdirSync, rmSync, symlinkSync, writeFileSync } from "node:fs";
import { createRequire } from "node:module";
import { extname, join, resolve } from "node:path";
import { fileURLToPath } from "node:url";
import { quote } from "../../fleet/text.ts";
import { packageRoot } from "../../host/package-root.ts";

interface Plugin {
  readonly kind: "language" | "resource";
  readonly name: string;
  /** The package whose version the engine asks for. */
  readonly sdk: string;
}

const PLUGINS: readonly Plugin[] = [
  { kind: "language", name: "nodejs", sdk: "@pulumi/pulumi" },
  { kind: "resource", name: "gcp", sdk: "@pulumi/gcp" },
  { kind: "resource", name: "command", sdk: "@pulumi/command" },
];

const require = createRequire(import.meta.url);

/**
 * Installs the three plugins into `binDir`, which must then be on PATH. The engine warns on every run about a plugin
 * that it finds there, so given a `pulumiHome` they go into its plugin cache instead.
 */
export function installPlugins(binDir: string, pulumiHome?: string): void {
  for (const plugin of PLUGINS) {
    const { kind, name, sdk } = plugin;
    const { version } = require(`${sdk}/package.json`) as { version: string };
    const folder = pulumiHome ? resolve(pulumiHome, "plugins", `${kind}-${name}-v${version}`) : resolve(binDir);
    const program = `pulumi-${kind}-${name}`;
    const launcher = join(folder, program);
    mkdirSync(folder, { recursive: true });
    // Writing through a link left by an earlier install would overwrite the real plugin.
    rmSync(launcher, { force: true });

    const real = process.env.TPU_FLEET_PLUGINS && resolve(process.env.TPU_FLEET_PLUGINS, program);
    if (real && existsSync(real)) symlinkSync(real, launcher);
    else writeStandIn(plugin, version, launcher);
  }
}

/** Every Pulumi run starts each plugin, one after another, and one file loads far faster than hundreds. */
function writeStandIn({ name }: Plugin, version: string, launcher: string): void {
  const entry = fileURLToPath(new URL(`${name}/main${extname(import.meta.url)}`, import.meta.url));
  const command = [process.execPath, join(packageRoot, "bin", "run.js"), entry, version].map(quote).join(" ");
  writeFileSync(launcher, `#!/bin/sh\nexec ${command} "$@"\n`, { mode: 0o755 });
}
