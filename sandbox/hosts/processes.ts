// Finds and ends what a sandbox started. A job may leave its parent and its session, but it inherits a marker.
import { execFile } from "node:child_process";
import { closeSync, openSync, readdirSync, readSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { promisify } from "node:util";

export const MARKER = "TPU_FLEET_SANDBOX_OWNER";
const HOME_LABEL = "tpu-fleet.home";
const MOST_PASSES = 500;

interface Process {
  pid: number;
  parent: number;
  session: number;
  /** In clock ticks since the boot. */
  startedAt: number;
  /** With the pid, tells it from a later process that has the same one. */
  identity: string;
  marker?: string;
}

/** Larger than Linux lets an environment be. Shared, because a scan reads thousands of files. */
const buffer = Buffer.allocUnsafeSlow(8 * 1024 * 1024);

function read(pid: string, file: string): string {
  let fd: number | undefined;
  try {
    fd = openSync(`/proc/${pid}/${file}`, "r");
    return buffer.toString("latin1", 0, readSync(fd, buffer));
  } catch (error) {
    // To be out of file descriptors says nothing of the process. Otherwise it has ended, or is another user's.
    if (/^E[MN]FILE$/.test((error as NodeJS.ErrnoException).code ?? "")) throw error;
    return "";
  } finally {
    if (fd !== undefined) closeSync(fd);
  }
}

function livingProcesses(except: Set<number>): Process[] {
  const marker = new RegExp(`(?:^|\0)${MARKER}=([^\0]*)`);
  return readdirSync("/proc").flatMap((pid) => {
    const stat = /^\d+$/.test(pid) && !except.has(Number(pid)) ? read(pid, "stat") : "";
    const fields = stat.slice(stat.lastIndexOf(")") + 2).split(" ");
    if (!stat || fields[0] === "Z") return [];
    return {
      pid: Number(pid),
      parent: Number(fields[1]),
      session: Number(fields[3]),
      startedAt: Number(fields[19]),
      identity: `${pid}@${fields[19]}`,
      marker: marker.exec(read(pid, "environ"))?.[1],
    };
  });
}

/** Children and session mates count too: `env -i` drops the marker, and so does a process that renames itself. */
function withKin(found: Process[], all: Process[]): Process[] {
  const pids = new Set(found.map(({ pid }) => pid));
  const sessions = new Set(found.map(({ session }) => session));
  // Session 0 is shared by everything whose leader is outside this pid namespace.
  sessions.delete(0);
  const grown = all.filter(
    ({ pid, parent, session, marker }) => pids.has(pid) || pids.has(parent) || (!marker && sessions.has(session)),
  );
  return grown.length === found.length ? found : withKin(grown, all);
}

function signal(pid: number, name: NodeJS.Signals): boolean {
  try {
    return process.kill(pid, name);
  } catch {
    return false;
  }
}

/** Resolves once every process whose marker is `doomed` has ended. */
export async function killProcesses(doomed: (marker: string) => boolean): Promise<void> {
  const killed = new Set<string>();
  const spared = new Set([process.pid]);
  for (let pass = 0; pass < MOST_PASSES; pass++) {
    const all = livingProcesses(spared);
    // A dying process loses its environment before it lets go of its ports and locks.
    const marked = all.filter(({ identity, marker }) => killed.has(identity) || (marker && doomed(marker)));
    // All are frozen first, as by a power cut, so that none lives to record another's death.
    const victims = withKin(marked, all).filter(({ pid }) => signal(pid, "SIGSTOP"));
    // A process in the middle of an exec shows no environment, so one empty pass proves nothing.
    if (victims.length === 0 && pass > 0) return;
    for (const { pid, identity } of victims) if (signal(pid, "SIGKILL")) killed.add(identity);
    for (const { pid, identity, marker } of all) if (marker && !killed.has(identity)) spared.add(pid);
    await sleep(Math.min(5 * (pass + 1), 50));
  }
  throw new Error("some of the sandbox's processes would not end");
}

/** What systemd sends to each process of a login when a machine shuts down, the oldest process first. */
export function stopLogins(markers: ReadonlySet<string>): void {
  const all = livingProcesses(new Set([process.pid]));
  const marked = all.filter(({ marker }) => marker && markers.has(marker));
  const oldestFirst = withKin(marked, all).sort((a, b) => a.startedAt - b.startedAt);
  for (const name of ["SIGTERM", "SIGCONT", "SIGHUP"] as const) for (const { pid } of oldestFirst) signal(pid, name);
}

/** Containers are the Docker daemon's children, so they are known by the label that names their host's home. */
export async function endContainers(
  dockerHost: string | undefined,
  verb: "kill" | "rm" | "pause" | "unpause",
  doomed: (home: string) => boolean,
): Promise<void> {
  if (!dockerHost) return;
  // The daemon may be gone, and a container may end by itself meanwhile: either way there is nothing to end.
  const docker = (...args: string[]): Promise<string> =>
    promisify(execFile)("docker", args, { env: { ...process.env, DOCKER_HOST: dockerHost }, timeout: 60_000 }).then(
      ({ stdout }) => stdout,
      () => "",
    );
  const listed = await docker(
    "ps",
    "--all",
    `--filter=label=${HOME_LABEL}`,
    `--format={{.ID}} {{.Label "${HOME_LABEL}"}}`,
  );
  const ids = [...listed.matchAll(/^(\w+) (.+)$/gm)].flatMap(([, id = "", home = ""]) => (doomed(home) ? [id] : []));
  if (ids.length > 0) await docker(...(verb === "rm" ? ["rm", "--force"] : [verb]), ...ids);
}

interface Victim {
  marker: string;
  home: string;
  wipe: boolean;
}

/** Ends hosts' processes in batches, so that deleting a thousand hosts takes a few scans of /proc and not a thousand. */
export class Reaper {
  private waiting: Victim[] = [];
  private batch: Promise<void> = Promise.resolve();

  constructor(private readonly dockerHost: string | undefined) {}

  reap(victim: Victim): Promise<void> {
    if (this.waiting.push(victim) === 1) this.batch = this.batch.catch(() => {}).then(() => this.reapWaiting());
    return this.batch;
  }

  /** Stops a host's processes where they are, or lets them go on. */
  async suspend({ marker, home }: Omit<Victim, "wipe">, stopped: boolean): Promise<void> {
    const signalled = new Set<string>();
    // One may fork, or be in the middle of an exec, as the others are signalled.
    for (let pass = 0, quiet = 0; quiet < 2 && pass < MOST_PASSES; pass++) {
      const all = livingProcesses(new Set([process.pid]));
      const marked = all.filter((each) => each.marker === marker);
      const fresh = withKin(marked, all).filter(({ identity }) => !signalled.has(identity));
      for (const { pid, identity } of fresh) {
        signal(pid, stopped ? "SIGSTOP" : "SIGCONT");
        signalled.add(identity);
      }
      quiet = stopped && fresh.length > 0 ? 0 : quiet + 1;
      await sleep(5);
    }
    await endContainers(this.dockerHost, stopped ? "pause" : "unpause", (other) => other === home);
  }

  private async reapWaiting(): Promise<void> {
    await sleep(1);
    const victims = this.waiting.splice(0);
    const markers = new Set(victims.map(({ marker }) => marker));
    await killProcesses((marker) => markers.has(marker));
    for (const verb of ["kill", "rm"] as const) {
      const homes = new Set(victims.filter(({ wipe }) => wipe === (verb === "rm")).map(({ home }) => home));
      if (homes.size > 0) await endContainers(this.dockerHost, verb, (home) => homes.has(home));
    }
  }
}
