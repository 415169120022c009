import { rmSync } from "node:fs";
import { join } from "node:path";
import { packageRoot } from "../../host/package-root.ts";
import type { Project } from "./project.ts";

/** The packages that a deployed watchdog needs: as `init` leaves them, but with links, which npm installs at once. */
export async function installLinks(project: Project) {
  const linked = ["@pulumi/pulumi", "tsx"].map((name) => [name, `file:${join(packageRoot, "node_modules", name)}`]);
  const dependencies = { ...Object.fromEntries(linked), "tpu-fleet": `file:${packageRoot}` };
  project.write("package.json", JSON.stringify({ type: "module", dependencies }));
  rmSync(join(project.dir, "node_modules"));
  const flags = ["--offline", "--ignore-scripts", "--no-package-lock", "--no-audit", "--no-update-notifier"];
  await project.must("npm", "install", ...flags);
}
