// Code, values and secrets on their way to hosts that only a bastion can reach. Each test goes on from the last.
import { appendFileSync, existsSync, mkdirSync, readdirSync, readFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { afterAll, beforeAll, expect, test } from "vitest";
import { commandLines, AWKWARD as withHome } from "../host/local-host.ts";
import { type Bastion, startBastion } from "../support/bastion.ts";
import { needs } from "../support/programs.ts";
import { idleJob, Project, until, zone } from "../support/project.ts";
import { useSandbox } from "../support/sandbox.ts";

// Every secret has this in it, on each of its lines.
const mark = `s3cr3t${process.pid}`;
const secrets = { TOKEN: `${mark}-token`, PEM: `${mark} "é" $(id)\n${mark}'s second line`, LEAF: `${mark}-leaf` };
// `HOME` is among the few variables that are expanded in a value.
const AWKWARD = withHome.replace("{HOME}", "{SHELL}");
const tell = 'echo "told $TOKEN $PEM $LEAF"';

const world = useSandbox();
let project: Project;
let bastion: Bastion;
let sampler: NodeJS.Timeout;
const printed: string[] = [];
const processesSeen = new Set<string>();

function write(files: Record<string, string>) {
  for (const [file, text] of Object.entries(files)) {
    mkdirSync(dirname(join(project.dir, file)), { recursive: true });
    project.write(file, text);
  }
}

const filesIn = (folder: string) =>
  readdirSync(folder, { recursive: true, withFileTypes: true })
    .filter((entry) => entry.isFile())
    .map((entry) => join(entry.parentPath, entry.name));
const jobOf = (role: string) => project.jobs().find(({ env }) => env.FLEET_ROLE === role);
const folderOf = (role: string) => join(jobOf(role).env.HOME, `.tpu-fleet/work/lab.${role}.0`);
const read = (role: string, file: string) => readFileSync(join(folderOf(role), file), "utf8");

async function setSecret(path: string, value: string) {
  project.write("value", value);
  await project.must("sh", "-c", 'pulumi config set --secret --path "$0" <value && rm value', `tpu-fleet:${path}`);
}

beforeAll(async () => {
  bastion = await startBastion(world.sandbox.daemon.sshPort);
  // Nothing listens there on a host's address, so the bastion is the only way in.
  world.env.TPU_FLEET_SSH_PORT = String(bastion.config.port);
  const { privateKey, ...jumpHost } = bastion.config;
  const common = { setup: "bash setup.sh", command: "bash run.sh", secrets: ["TOKEN", "PEM"] };
  project = await Project.create(world, {
    quota: { vm: { count: 2, acceleratorType: "v3-8", zone, capacity: "spot", externalIps: false } },
    bucket: "gs://code/lab",
    ssh: { bastion: jumpHost },
    watchdog: { backoff: "0s", notify: "cat >>notified" },
    deployments: {
      lab: {
        roles: {
          train: { ...common, workdir: "my train", env: { AWKWARD } },
          play: { ...common, workdir: "play", onError: tell },
        },
      },
    },
  });
  await setSecret("ssh.bastion.privateKey", privateKey);
  await setSecret("secrets.TOKEN", secrets.TOKEN);
  await setSecret("secrets.PEM", secrets.PEM);
  await setSecret("deployments.lab.roles.play.env.LEAF", secrets.LEAF);
  const setup = "echo ran >>setups";
  write({
    "my train/.gitignore": "data/\n",
    "my train/data/big": "ignored",
    "my train/it's $(é).txt": "first",
    "my train/setup.sh": setup,
    "my train/run.sh": `trap 'echo saved >~/checkpoint; exit' TERM; (${idleJob}) & wait; sleep 5`,
    "play/.gitignore": "*.log\n",
    "play/setup.sh": setup,
    "play/run.sh": `${tell}; ${idleJob}`,
  });
  sampler = setInterval(() => {
    for (const line of commandLines()) processesSeen.add(line);
  }, 150);
});
afterAll(() => {
  clearInterval(sampler);
  bastion?.stop();
});

test("up waits out a late key, and ships each folder, value and secret unchanged", async () => {
  await world.sandbox.fault("refuse-keys", "vm-1");
  const admitLate = until(async () => {
    const { internalIp } = (await world.sandbox.nodes()).find(({ name }) => name === "vm-1").hosts[0];
    expect(bastion.seen.dialled.filter((address) => address === internalIp).length).toBeGreaterThan(2);
    await world.sandbox.fault("clear");
  });
  const [{ output }] = await Promise.all([project.up("--diff"), admitLate]);
  printed.push(output);
  await project.awaitJobs(2);

  expect(readdirSync(folderOf("train")).sort()).toEqual([
    ".gitignore",
    "it's $(é).txt",
    "run.sh",
    "setup.sh",
    "setups",
  ]);
  expect(jobOf("train").env).toMatchObject({ AWKWARD, TOKEN: secrets.TOKEN, PEM: secrets.PEM });
  expect(jobOf("train").env.LEAF).toBeUndefined();
  expect(jobOf("play").env).toMatchObject(secrets);
});

test.runIf(needs("ssh", "ssh-agent", "rsync"))("cp goes through the bastion", async () => {
  await project.must("tpu-fleet", "cp", "play/setup.sh", "lab/train:~/copied");
  expect(readFileSync(join(jobOf("train").env.HOME, "copied"), "utf8")).toBe("echo ran >>setups");
});

test("an edit runs setup again and relaunches that role alone", async () => {
  const [train, play] = [jobOf("train"), jobOf("play")];
  write({ "my train/it's $(é).txt": "second", "play/debug.log": "ignored" });
  printed.push((await project.up("--diff")).output);
  await project.awaitJobs(2);

  expect(jobOf("train").pid).not.toBe(train.pid);
  expect([read("train", "it's $(é).txt"), read("train", "setups")]).toEqual(["second", "ran\nran\n"]);
  expect([jobOf("play").pid, read("play", "setups")]).toEqual([play.pid, "ran\n"]);
});

test("a notice lets the job save with no watchdog, and the repair ships the stored snapshot", async () => {
  const [{ host, env }, play] = [jobOf("train"), jobOf("play")];
  const checkpoint = join(env.HOME, "checkpoint");
  // The relaunch has left one.
  await project.must("rm", checkpoint);
  await world.sandbox.fault("notice", host);
  await until(() => expect(existsSync(checkpoint)).toBe(true));
  expect(jobOf("play").pid).toBe(play.pid);

  await world.sandbox.fault("preempt", host);
  write({ "my train/it's $(é).txt": "half-edited", "my train/new.py": "" });
  // Its log and its onError both print the secrets, for the last test to look for.
  process.kill(play.pid, "SIGKILL");
  printed.push((await project.must("tpu-fleet", "watch", "--once")).output);
  await project.awaitJobs(2);

  expect(jobOf("train").env.HOME).not.toBe(env.HOME);
  expect(jobOf("train").env).toMatchObject({ AWKWARD, PEM: secrets.PEM, FLEET_RUN_ID: env.FLEET_RUN_ID });
  expect([read("train", "it's $(é).txt"), read("train", "setups")]).toEqual(["second", "ran\n"]);
  expect(readdirSync(folderOf("train"))).not.toContain("new.py");
});

test("no secret is in any state, history, log, error or process list", async () => {
  appendFileSync(join(project.dir, "play/setup.sh"), `\n${tell}; exit 9`);
  const failed = await project.tryUp("--diff");
  expect(failed.output).toMatch(/told \[secret].*exit code 9/s);
  await project.must("tpu-fleet", "report");

  const { dir, env } = world.sandbox;
  const ownFiles = ["Pulumi.test.yaml", "notified", "report.html"].map((file) => join(project.dir, file));
  const files = [...[join(dir, "state"), env.PULUMI_HOME, env.TPU_FLEET_HOME].flatMap(filesIn), ...ownFiles];
  const texts = {
    ...Object.fromEntries(files.map((file) => [file, readFileSync(file, "utf8")])),
    output: [...printed, failed.output].join("\n"),
    processes: [...processesSeen].join("\n"),
    nodes: JSON.stringify((await world.sandbox.nodes()).map(({ metadata, labels }) => [metadata, labels])),
  };
  const holding = (text: string) => Object.keys(texts).filter((name) => texts[name].includes(text));

  // The search does cover the places where a secret would be.
  expect(holding("told [secret]").join()).toMatch(/\/events\/.*\/evidence\/|\/evidence\/.*\/events\//);
  expect(holding("ciphertext").join()).toMatch(/history.*stacks|stacks.*history/);
  expect(texts.processes).toContain("runner\0supervise");
  expect(holding(mark)).toEqual([]);
  expect(holding(bastion.config.privateKey.split("\n")[3])).toEqual([]);
});
