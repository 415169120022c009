// Runs a module from one bundle that V8 has already compiled, in a fraction of the time that its hundreds of files take.
// The bundle is kept on disk, and made again when any file that went into it has changed.
import { createHash } from "node:crypto";
import { existsSync, mkdirSync, readFileSync, renameSync, statSync, writeFileSync } from "node:fs";
import { builtinModules, createRequire } from "node:module";
import { homedir } from "node:os";
import { basename, dirname, join } from "node:path";
import { fileURLToPath, pathToFileURL } from "node:url";
import { deserialize, serialize, setFlagsFromString } from "node:v8";
import { Script } from "node:vm";

const self = fileURLToPath(import.meta.url);
const root = dirname(dirname(self));
const folder = existsSync(join(root, "cli"))
  ? join(root, ".tools", "bundles")
  : join(process.env.XDG_CACHE_HOME || join(homedir(), ".cache"), "tpu-fleet", "bundles");

/** `entry` is an absolute path. Imports that match `without` are left empty. */
export async function runBundled(entry, without) {
  const id = createHash("sha256").update(`${process.version} ${entry} ${without}`).digest("hex").slice(0, 12);
  const filename = join(folder, `${basename(dirname(entry))}-${id}.js`);
  const { code, cachedData } = readIfCurrent(filename) ?? (await make(entry, without, filename));
  await new Script(code, { filename, cachedData }).runInThisContext()(createRequire(self));
}

function stampOf(file) {
  const stats = statSync(file, { throwIfNoEntry: false });
  return `${stats?.ino} ${stats?.size} ${stats?.mtimeMs} ${stats?.ctimeMs}`;
}

function readIfCurrent(filename) {
  try {
    const bundle = deserialize(readFileSync(`${filename}.v8`));
    return [...bundle.stamps].every(([file, stamp]) => stampOf(file) === stamp) ? bundle : undefined;
  } catch {
    return undefined;
  }
}

async function make(entry, without, filename) {
  const settings = [self, ...["package.json", "package-lock.json", "tsconfig.json"].map((name) => join(root, name))];
  const stamps = new Map(settings.map((file) => [file, stampOf(file)]));
  const esbuild = await import("esbuild");
  const { outputFiles } = await esbuild.build({
    entryPoints: [entry],
    absWorkingDir: root,
    bundle: true,
    write: false,
    platform: "node",
    // The only format that allows a top-level await.
    format: "esm",
    target: `node${process.versions.node}`,
    // ssh2 does without its native add-ons, and a compiler is too large to carry unasked.
    external: ["*.node", "cpu-features", "typescript"],
    plugins: [asOneFunction, keepingPlaces(stamps), ...(without ? [leavingEmpty(without)] : [])],
    logLevel: "silent",
  });
  await esbuild.stop();
  const code = `(async (require) => { "use strict"; ${outputFiles[0].text}\n})`;

  // V8 would otherwise compile each function only when it is first called, which is after the cache is made.
  setFlagsFromString("--no-lazy");
  const script = new Script(code, { filename });
  setFlagsFromString("--lazy");
  const bundle = { stamps, code, cachedData: script.createCachedData() };
  save(`${filename}.v8`, serialize(bundle));
  // For whoever follows a stack trace.
  save(filename, code);
  return bundle;
}

/** A function's body can hold no `import`, so what stays outside is required. esbuild has to find its own program. */
const asOneFunction = {
  name: "as-one-function",
  setup(build) {
    const filter = new RegExp(`^(node:.*|esbuild|${builtinModules.join("|")})$`);
    build.onResolve({ filter }, ({ path, kind }) =>
      kind === "require-call" ? { path, external: true } : { path, namespace: "required" },
    );
    build.onLoad({ filter: /./, namespace: "required" }, ({ path }) => ({
      contents: `module.exports = require(${JSON.stringify(path)});`,
    }));
  },
};

/** Each module still knows where its own file is. Its stamp is taken before it is read, so that no edit is missed. */
const keepingPlaces = (stamps) => ({
  name: "keeping-places",
  setup(build) {
    build.onLoad({ filter: /./, namespace: "file" }, async ({ path }) => {
      stamps.set(path, stampOf(path));
      const contents = readFileSync(path, "utf8");
      if (path.endsWith(".json") || !/import\.meta|__dirname|__filename/.test(contents)) return undefined;
      const meta = { url: pathToFileURL(path).href, filename: path, dirname: dirname(path) };
      const places = { "import.meta": meta, __filename: meta.filename, __dirname: meta.dirname };
      const { code } = await build.esbuild.transform(contents, {
        sourcefile: path,
        loader: path.endsWith(".ts") ? "ts" : "js",
        define: Object.fromEntries(Object.entries(places).map(([name, value]) => [name, JSON.stringify(value)])),
      });
      return { contents: code };
    });
  },
});

const leavingEmpty = (filter) => ({
  name: "leaving-empty",
  setup(build) {
    build.onResolve({ filter }, ({ path }) => ({ path, namespace: "empty" }));
    build.onLoad({ filter: /./, namespace: "empty" }, () => ({ contents: "" }));
  },
});

/** In one step, since other processes read it meanwhile. A folder that cannot be written costs only time. */
function save(file, data) {
  try {
    mkdirSync(folder, { recursive: true });
    writeFileSync(`${file}.${process.pid}`, data);
    renameSync(`${file}.${process.pid}`, file);
  } catch {}
}
