// The `setup` that a Python repository's own files call for.
import { readFileSync } from "node:fs";
import { dirname, join } from "node:path";

export interface PythonSetup {
  readonly setup: string;
  readonly setupInputs?: readonly string[];
}

// Each job's folder gets a .venv of its own, which uv fills with hard links to one cache on the host.
const uv = "~/.uv/bin/uv";
const getUv = `[ -x ${uv} ] || python3 -m pip install --quiet --upgrade --target ~/.uv uv`;
const addOwnModules = `printf '%s\\n' "$PWD" "$PWD/src" >"$(echo .venv/lib/*/site-packages)/workdir.pth"`;
/** The version would come from .git, which is not shipped. */
const pretendVersion = "export SETUPTOOLS_SCM_PRETEND_VERSION=0";

const settings = ["pyproject.toml", "setup.py", "setup.cfg", "uv.toml", ".python-version"];
/** A package of the repository that is installed as a copy: in a requirements file, uv.lock or pyproject.toml. */
const copiedPackage = /^\.|^[^-#\n].*\bfile:|^source = \{ directory =|\{ *path *=(?!.*(editable|develop) *= *true)/m;

/** `shipped` has the paths that a job would get. Undefined if none of them lists packages. */
export function pythonSetup(dir: string, shipped: ReadonlySet<string>): PythonSetup | undefined {
  const read = (path: string): string => (shipped.has(path) ? readFileSync(join(dir, path), "utf8") : "");
  const project = read("pyproject.toml");
  const isLocked = shipped.has("uv.lock") && shipped.has("pyproject.toml");
  const lists = isLocked ? ["uv.lock"] : requirementFiles(read).filter((path) => shipped.has(path));
  const install = isLocked ? [`${uv} sync --frozen`] : installUnlocked(project, lists.length > 0);
  if (install.length === 0) return undefined;

  // A copy would go stale, so it is built again after any edit.
  const hasCopy = [project, ...lists.map(read)].some((text) => copiedPackage.test(text));
  const lines = [
    getUv,
    ...(/setuptools[-_]scm|hatch-vcs/.test(project) ? [pretendVersion] : []),
    install.join("\n") + (hasCopy ? " --reinstall" : ""),
    addOwnModules,
  ];
  const inputs = [...lists, ...settings.filter((path) => shipped.has(path))];
  return { setup: `${lines.join("\n")}\n`, setupInputs: hasCopy ? undefined : inputs };
}

function installUnlocked(project: string, hasRequirements: boolean): string[] {
  const sources = hasRequirements ? ["-r requirements.txt"] : [];
  // A pyproject.toml may only set up a linter. As with uv sync, the project is built only if it says how.
  if (/^\[(project|tool\.poetry)\]/m.test(project))
    sources.push(/^\[build-system\]/m.test(project) ? "-e ." : "-r pyproject.toml");
  return sources.length > 0 ? [`${uv} venv --quiet --clear`, `${uv} pip install ${sources.join(" ")}`] : [];
}

/** requirements.txt, and the files that it includes. */
function requirementFiles(read: (path: string) => string): string[] {
  const found = new Set(["requirements.txt"]);
  for (const path of found)
    for (const [, name = ""] of read(path).matchAll(/^(?:--requirement|--constraint|-r|-c)[ =]*(\S+)/gm))
      found.add(join(dirname(path), name));
  return [...found];
}
