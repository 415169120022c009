import { readdirSync, readFileSync } from "node:fs";

const read = (file: string) => {
  try {
    return readFileSync(file, "utf8");
  } catch {
    return "";
  }
};

export const median = (values: number[]) => values.toSorted((a, b) => a - b)[Math.floor(values.length / 2)];

export async function medianOf(trials: number, trial: (index: number) => Promise<number>) {
  const results: number[] = [];
  while (results.length < trials) results.push(await trial(results.length));
  return median(results);
}

export async function seconds(work: () => Promise<unknown>) {
  const began = performance.now();
  await work();
  return (performance.now() - began) / 1000;
}

/** With those of its children that have ended. */
export function cpuSeconds(pid: number) {
  const stat = read(`/proc/${pid}/stat`);
  const ticks = stat
    .slice(stat.lastIndexOf(")") + 2)
    .split(" ")
    .slice(11, 15);
  return ticks.reduce((sum, each) => sum + Number(each), 0) / 100;
}

function machineSeconds() {
  const [user, nice, system, , , irq, softIrq] = (read("/proc/stat").match(/\d+/g) ?? []).map(Number);
  return (user + nice + system + irq + softIrq) / 100;
}

/** Returns what reads the CPU seconds since now. On an idle machine, all that is not `ours` is the sandbox's. */
export function cpuMeter(pid = process.pid) {
  const [oursBefore, allBefore] = [cpuSeconds(pid), machineSeconds()];
  return () => {
    const ours = cpuSeconds(pid) - oursBefore;
    return { ours, sandbox: machineSeconds() - allBefore - ours };
  };
}
export type Cpu = ReturnType<ReturnType<typeof cpuMeter>>;

/** Resident, with all its descendants. */
export function megabytes(pid: number): number {
  const own = Number(/VmRSS:\s+(\d+)/.exec(read(`/proc/${pid}/status`))?.[1] ?? 0) / 1024;
  try {
    const threads = readdirSync(`/proc/${pid}/task`);
    const children = threads.flatMap((thread) => read(`/proc/${pid}/task/${thread}/children`).match(/\d+/g) ?? []);
    return children.reduce((sum, child) => sum + megabytes(Number(child)), own);
  } catch {
    return own;
  }
}
