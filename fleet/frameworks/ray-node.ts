// What each host of a Ray role runs in place of the role's command.
//
// To Ray's other nodes, a head that has finished looks like one that has crashed. So each holds a connection to the
// head's beacon, which sends a byte if the driver succeeds. A connection that ends without it means "join again".

import { strictEnv } from "../strict-script.ts";

type Address = readonly [host: string, port: number];

interface RayNode {
  /** For `ray start`. */
  readonly options: readonly string[];
  readonly beacon: Address;
  /** On the head only: the role's command, and the raylets of its own slice, which the command waits for. */
  readonly driver?: string;
  readonly raylets?: readonly Address[];
}

// Python, because it is the one thing that every host or image with Ray has.
const program = `
import contextlib, ctypes, json, os, resource, select, shutil, signal, socket, subprocess, sys, threading, time

PATIENCE_S = 600
RESTART_FREE_OF_CHARGE = 42
PR_SET_CHILD_SUBREAPER = 36


def say(text):
    print("tpu-fleet:", text, file=sys.stderr, flush=True)


def end(code, reason):
    say(reason)
    sys.exit(code)


def dial(address):
    with contextlib.suppress(OSError):
        return socket.create_connection(address, 5)


def start_ray(options):
    places = [".venv/bin", os.environ["PATH"], os.path.expanduser("~/.local/bin")]
    ray = shutil.which("ray", path=os.pathsep.join(places))
    if not ray:
        end(127, "there is no ray in .venv/bin, on the PATH or in ~/.local/bin; install it in the role's setup or image")
    if folder := os.environ.get("RAY_TMPDIR"):
        # A node takes the head's folder unless told, and nodes that share one race for the names of their sockets.
        options = [*options, f"--temp-dir={folder}/ray"]
    return subprocess.Popen([ray, "start", "--block", *options], preexec_fn=to_background)


def to_background():
    # As a shell would. On a notice, the runner then lets Ray live until the driver has saved.
    os.setpgrp()
    signal.signal(signal.SIGQUIT, signal.SIG_IGN)


def start_driver(driver, strict_env):
    shell = shutil.which("bash") or "sh"
    if not (strict := os.environ.get("TPU_FLEET_SHELL")):
        return subprocess.Popen([shell, "-c", driver])
    adopt_orphans = lambda: ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    env = {**os.environ, **strict_env, "TPU_FLEET_COMMAND": driver}
    return subprocess.Popen([shell, strict], env=env, preexec_fn=adopt_orphans)


def lead(options, beacon, driver, raylets, strict_env):
    ray = start_ray(options)

    def pause():
        if ray.poll() is not None:
            end(1, "Ray's head has stopped")
        time.sleep(0.5)

    def await_raylet(address):
        give_up = time.monotonic() + PATIENCE_S
        while not dial(address):
            if time.monotonic() > give_up:
                end(1, f"Ray has not started on {address[0]} after {PATIENCE_S} s")
            pause()

    def admit():
        while True:
            followers.append(server.accept()[0])

    await_raylet(raylets[0])
    server, followers = socket.create_server(tuple(beacon), backlog=socket.SOMAXCONN), []
    threading.Thread(target=admit, daemon=True).start()
    for address in raylets[1:]:
        await_raylet(address)

    command = start_driver(driver, strict_env)
    while command.poll() is None:
        pause()
    if command.returncode != 0:
        sys.exit(command.returncode if command.returncode > 0 else 128 - command.returncode)
    for follower in followers:
        with contextlib.suppress(OSError):
            follower.send(b"0")


def find_head(beacon):
    give_up = time.monotonic() + PATIENCE_S
    while not (head := dial(beacon)):
        if time.monotonic() > give_up:
            end(RESTART_FREE_OF_CHARGE, f"Ray's head at {beacon[0]} has not answered for {PATIENCE_S} s")
        time.sleep(1)
    # A preempted head closes nothing. This notices in 30 s, before the raylet gives up on it at 60.
    head.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for option in socket.TCP_KEEPIDLE, socket.TCP_KEEPINTVL, socket.TCP_KEEPCNT:
        head.setsockopt(socket.IPPROTO_TCP, option, 5)
    return head


def follow(options, beacon):
    while True:
        with find_head(beacon) as head:
            ray = start_ray(options)
            while not select.select([head], [], [], 1)[0]:
                if ray.poll() is not None and not select.select([head], [], [], 5)[0]:
                    end(1, "Ray has stopped on this host")
            with contextlib.suppress(OSError):
                if head.recv(1):
                    end(0, "the driver has succeeded")
        say("Ray's head has gone; waiting to join it again")
        with contextlib.suppress(ProcessLookupError):
            os.killpg(ray.pid, signal.SIGKILL)
        ray.wait()


def main(settings):
    # The usual 1,024 open files are too few for a head with hundreds of hosts.
    files, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(files, min(most, 65536)), most))
    node = json.loads(settings)
    (lead if "driver" in node else follow)(**node)
`;

export function rayNodeCommand(node: RayNode): string {
  const forDriver = node.driver === undefined ? {} : { strict_env: strictEnv(node.driver) };
  // Encoded twice, it is a Python string on one line, so no text of the user's can end the here-document.
  const settings = JSON.stringify(JSON.stringify({ ...node, ...forDriver }));
  // -I keeps a resource.py in the job's folder from standing in for Python's own.
  return `exec python3 -I - <<'RAY_NODE'${program}\n\nmain(${settings})\nRAY_NODE`;
}
