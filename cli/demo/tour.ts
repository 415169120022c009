// The demo's story. No stage is taken on a command's word: each is checked against the nodes and the jobs' processes.
import { isDeepStrictEqual as same } from "node:util";
import { span } from "../../fleet/text.ts";
import { isCheckout } from "../../host/package-root.ts";
import type { DemoProject, Job } from "./project.ts";
import type { Terminal } from "./terminal.ts";

type ListNodes = () => Promise<readonly { name: string; id: string; state: string }[]>;

const slices = ["pod-1", "vm-1", "vm-2"];
const hosts = ["pod-1-w0", "pod-1-w1", "pod-1-w2", "pod-1-w3", "vm-1", "vm-2"];

const onPod = ({ host }: Job): boolean => host.startsWith("pod-");
const hostsOf = (jobs: readonly Job[]): string[] => jobs.map(({ host }) => host);

/** Pulumi's output is long. These keep the fleet's plan, the lines about TPUs, and the totals. */
const plan = (output: string): string => /^ +\d+ slices.*(\n {6}.*)*/m.exec(output)?.[0].replace(/^ {4}/gm, "") ?? "";
const totals = (output: string): string => /^Resources:\n.*/m.exec(output)?.[0].replace(/\s+/g, " ") ?? "";
const tpus = (output: string): string =>
  [...output.matchAll(/^ *([+-] +gcp:tpu:V2Vm \S+ (?:created|deleted))/gm)].map(([, line]) => line).join("\n");

export async function tour(terminal: Terminal, project: DemoProject, listNodes: ListNodes): Promise<void> {
  const began = Date.now();
  const ready = async (): Promise<Record<string, string>> =>
    Object.fromEntries((await listNodes()).filter(({ state }) => state === "READY").map(({ name, id }) => [name, id]));
  const nothingExists = async (): Promise<boolean> => (await listNodes()).length + project.jobs().length === 0;
  console.log("Pulumi, SSH and the jobs in this demo are real. Google Cloud is emulated on this machine.");

  terminal.stage("Describe a fleet", "One pod of four hosts trains, and two single VMs play. Each job counts steps.");
  terminal.show("cat Pulumi.demo.yaml", project.config);
  await terminal.run("pulumi stack init demo");

  terminal.stage("Preview it", "The plan says what it costs, and which role goes where.");
  await terminal.run("pulumi preview", (output) => `${plan(output)}\n${totals(output)}`);
  await terminal.check("no TPU exists yet", nothingExists);

  terminal.stage("Launch it", "Pulumi creates the TPUs, sets up each host over SSH and starts the jobs.");
  await terminal.run("pulumi up --yes --skip-preview", (output) => `${tpus(output)}\n${totals(output)}`);
  await terminal.run("tpu-fleet status");
  await terminal.check("3 TPUs are READY", async () => same(Object.keys(await ready()).sort(), slices));
  await terminal.check("each of the 6 hosts runs one job", () => same(hostsOf(project.jobs()), hosts));
  const nodesBefore = await ready();
  const players = project.jobs().filter((job) => !onPod(job));
  const runId = project.jobs().find(onPod)?.runId ?? "";
  await terminal.check(`the pod saves checkpoints as ${runId}`, () => project.savedStep(runId) > 0);

  terminal.stage("Lose the pod", "Google can take a spot TPU back at any time.");
  await terminal.run("tpu-fleet sandbox fault preempt pod-1");
  await terminal.check("the pod's 4 jobs are dead", () => same(project.jobs(), players));
  const step = project.savedStep(runId);

  terminal.stage(
    "Heal it",
    "The watchdog deletes what is dead and has Pulumi make it again. Normally it is left running.",
  );
  await terminal.run("tpu-fleet watch --once", (output) => output.replace(/^\d{4}-\S+T(\S+)Z/gm, "$1"));
  await terminal.run("tpu-fleet status");
  const { "pod-1": oldPod, ...oldVms } = nodesBefore;
  const { "pod-1": newPod, ...vms } = await ready();
  await terminal.check("pod-1 is a new node, and READY", () => newPod !== undefined && newPod !== oldPod);
  await terminal.check(`its 4 jobs resumed ${runId} from step ${step}, and have gone further`, () => {
    const jobs = project.jobs();
    const trainers = jobs.filter(onPod);
    const resumed = trainers.every((job) => job.runId === runId && job.from >= step) && trainers[0]?.from === step;
    return same(hostsOf(jobs), hosts) && resumed && project.savedStep(runId) > step;
  });
  await terminal.check(
    "vm-1 and vm-2 are the same nodes, running the same processes",
    () => same(vms, oldVms) && same(project.jobs().slice(-players.length), players),
  );

  terminal.stage("Release it", "Nothing is left to bill.");
  await terminal.run("pulumi destroy --yes --skip-preview", (output) => `${tpus(output)}\n${totals(output)}`);
  await terminal.check("no TPU and no job is left", nothingExists);

  const init = isCheckout() ? "npm run -s fleet -- init ../my-fleet" : "npx tpu-fleet init my-fleet";
  console.log(`\nThat took ${span(Date.now() - began)}. To start a project of your own: ${init}`);
}
