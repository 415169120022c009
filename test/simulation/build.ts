// The simulation as one bundle, which runs several times faster than its modules do under vitest.
import { mkdtempSync, readFileSync, rmSync } from "node:fs";
import { createRequire } from "node:module";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { build } from "esbuild";
import { packageRoot } from "../../host/package-root.ts";

/** Replaces a piece of the shipped source, which must be there. */
export type Mutation = [file: string, from: string, to: string];

export async function buildSimulation(...mutations: Mutation[]): Promise<typeof import("./week.ts")> {
  const sources = new Map<string, string>();
  for (const [file, from, to] of mutations) {
    const path = join(packageRoot, file);
    const source = sources.get(path) ?? readFileSync(path, "utf8");
    if (!source.includes(from)) throw new Error(`${file} no longer has: ${from}`);
    sources.set(path, source.replace(from, to));
  }
  const folder = mkdtempSync(join(tmpdir(), "simulation-"));
  const outfile = join(folder, "week.cjs");
  await build({
    entryPoints: [join(packageRoot, "test/simulation/week.ts")],
    outfile,
    bundle: true,
    platform: "node",
    plugins: [
      {
        name: "mutations",
        setup: ({ onLoad }) =>
          onLoad({ filter: /\.ts$/ }, ({ path }) =>
            sources.has(path) ? { contents: sources.get(path), loader: "ts" } : undefined,
          ),
      },
    ],
  });
  try {
    return createRequire(import.meta.url)(outfile);
  } finally {
    rmSync(folder, { recursive: true });
  }
}
