// A fleet with no external addresses, reached through IAP alone. Each test goes on from the last.
import { statSync } from "node:fs";
import { join } from "node:path";
import { beforeAll, expect, test } from "vitest";
import { run } from "../sandbox/support.ts";
import { needs } from "../support/programs.ts";
import { idleJob, Project, until, zone } from "../support/project.ts";
import { useSandbox } from "../support/sandbox.ts";

const world = useSandbox({ reuseAddresses: false });
const hasOpenSsh = needs("ssh", "ssh-agent", "rsync");
const host = async () => (await world.sandbox.nodes()).find(({ name }) => name === "a-1").hosts[0];
let project: Project;

/** As an editor would: with nothing of Pulumi's, and no node on its PATH. */
function plainSsh(...args: string[]) {
  const { GOOGLE_OAUTH_ACCESS_TOKEN } = world.env;
  const env = { GOOGLE_OAUTH_ACCESS_TOKEN, PATH: "/usr/bin:/bin" };
  return run("ssh", ["-F", join(project.dir, "entries"), "-oBatchMode=yes", ...args], env);
}

beforeAll(async () => {
  // Nothing listens there on a host's address, so the relay is the only way in.
  world.env.TPU_FLEET_SSH_PORT = String(world.sandbox.daemon.apiPort);
  project = await Project.create(world, {
    ssh: { iap: true },
    quota: { a: { count: 2, acceleratorType: "v3-8", zone, capacity: "spot", externalIps: false } },
    deployments: { d: { roles: { r: { count: 2, command: `echo "hello from $FLEET_HOST"; ${idleJob}` } } } },
    watchdog: { silence: "5s" },
  });
});

test("plain pulumi up starts the jobs, and run and logs reach them", async () => {
  await project.up();
  await project.awaitJobs(2);
  expect((await project.must("tpu-fleet", "logs")).stdout).toContain("hello from a-2");
  expect((await project.must("tpu-fleet", "run", "a-1", "--", "pwd")).stdout).toContain((await host()).home);
});

test.runIf(hasOpenSsh)("cp, ssh and the entries of ssh-config reach a host", async () => {
  project.write("note", "through the tunnel");
  await project.must("tpu-fleet", "cp", "note", ":");
  expect((await project.must("tpu-fleet", "ssh", "a-2", "--", "cat", "note")).stdout).toBe("through the tunnel");

  const { stdout } = await project.must("tpu-fleet", "ssh-config");
  project.write("entries", stdout);
  expect(statSync(/IdentityFile "(.*)"/.exec(stdout)[1]).mode & 0o777).toBe(0o600);
  expect(await plainSsh("a-1", "cat note")).toEqual({ code: 0, stdout: "through the tunnel", stderr: "" });
});

test("a missing role or rule is named and costs no TPU, and a preempted slice is replaced", async () => {
  const [ids, jobs] = [await project.nodeIds(), project.jobs()];
  const watch = project.start("tpu-fleet", "watch");
  const hears = (text: string) => until(() => expect(watch.ran.output).toContain(text));
  await world.sandbox.fault("iap", "role");
  await hears("roles/iap.tunnelResourceAccessor");
  await world.sandbox.fault("iap", "firewall");
  await world.sandbox.fault("clear", "role");
  await hears("TCP 22 from 35.235.240.0/20");
  expect([await project.nodeIds(), project.jobs()]).toEqual([ids, jobs]);

  await world.sandbox.fault("clear");
  await world.sandbox.fault("preempt", "a-1");
  const after = await project.awaitJobs(2);
  expect([after[0].pid === jobs[0].pid, after[1].pid]).toEqual([false, jobs[1].pid]);
  await watch.stop();
});

test.runIf(hasOpenSsh)("the same entry reaches the replacement", async () => {
  expect(await plainSsh("a-1.test", "pwd")).toEqual({ code: 0, stdout: `${(await host()).home}\n`, stderr: "" });
});
