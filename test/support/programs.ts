// The programs that only some tests need. A user may lack one or have an old one, and CI must have them all.
import { spawnSync } from "node:child_process";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { once } from "../../fleet/memo.ts";
import { endpoints } from "../../sandbox/environment.ts";

/** How each says its version, and the oldest that will do for a test that names none. Any version of the rest will. */
const versioned: Record<string, { flag: string; says: RegExp; oldest: string }> = {
  chromium: { flag: "--version", says: /Chromium ([\d.]+)/, oldest: "140" },
  dockerd: { flag: "--version", says: /Docker version ([\d.]+)/, oldest: "20.10" },
  gcloud: { flag: "--version", says: /Google Cloud SDK ([\d.]+)/, oldest: "528" },
  gcsfuse: { flag: "--version", says: /gcsfuse version ([\d.]+)/, oldest: "3" },
  rsync: { flag: "--version", says: /^rsync +version v?([\d.]+)/, oldest: "3.2" },
  shellcheck: { flag: "--version", says: /version: ([\d.]+)/, oldest: "0.9" },
  ssh: { flag: "-V", says: /OpenSSH_([\d.]+)/, oldest: "9.2" },
  sshd: { flag: "-V", says: /OpenSSH_([\d.]+)/, oldest: "9.2" },
};

export function which(program: string): string | undefined {
  const env = { ...process.env, PATH: `${process.env.PATH}:/usr/sbin:/sbin` };
  return (
    spawnSync("sh", ["-c", 'command -v "$1"', "sh", program], { encoding: "utf8", env }).stdout.trim() || undefined
  );
}

const versionAt = once((path: string) => {
  const { flag, says } = versioned[path.replace(/.*\//, "")] ?? {};
  if (!flag || !says) throw new Error(`Say in test/support/programs.ts how ${path} tells its version.`);
  // Even for this, gcloud would read the user's settings and look for a metadata server.
  const settings = mkdtempSync(join(tmpdir(), "version-"));
  const env = { ...process.env, ...endpoints({ api: 9, ssh: 9 }, "127.0.0.1:9", "none"), CLOUDSDK_CONFIG: settings };
  const { stdout, stderr } = spawnSync(path, [flag], { encoding: "utf8", env, timeout: 120_000 });
  rmSync(settings, { recursive: true });
  return says.exec(`${stdout}${stderr}`)?.[1];
});

function lackOf(need: string): string[] {
  const [program = "", oldest = versioned[program]?.oldest] = need.split(">=");
  const path = which(program);
  if (!path) return [program];
  if (!oldest) return [];
  const version = versionAt(path);
  if (version && version.localeCompare(oldest, "en", { numeric: true }) >= 0) return [];
  return [`${program} ${oldest} or later (${path} ${version ? `is ${version}` : "does not say its version"})`];
}

/** Says why tests are skipped and returns false. CI skips nothing, so there it throws. */
export function unavailable(what: string): false {
  if (process.env.CI) throw new Error(`CI needs ${what}`);
  console.warn(`Skipping the tests that need ${what}.`);
  return false;
}

/** For `describe.runIf(needs("gcloud>=562", "ssh"))`. */
export function needs(...programs: string[]): boolean {
  const lacks = programs.flatMap(lackOf);
  return lacks.length === 0 || unavailable(lacks.join(", "));
}
