// The Commands of one run, in the order of components/launch.ts and host.ts.
import { isDead, type TpuNode } from "../../../fleet/cloud.ts";
import { groupBy } from "../../../fleet/collections.ts";
import { type Gang, gangsOf } from "../../../fleet/gangs.ts";
import { locate } from "../../../fleet/layout.ts";
import type { Departure } from "../../../fleet/ledger.ts";
import type { Plan } from "../../../fleet/plan/types.ts";
import { wiringOf } from "../../../fleet/specs.ts";
import { type Steps, second, type Task, wait, waitAll } from "./clock.ts";
import type { Machine, Problem, Spec } from "./machine.ts";
import type { Run } from "./stack.ts";

const stepOf = ({ role }: Gang): string => (role.serves ? `work.${role.name}` : "work");

function* all(tasks: readonly Task<boolean>[]): Steps<boolean> {
  return (yield* waitAll(tasks)).every(Boolean);
}

export function* launch(run: Run, plan: Plan, nodes: ReadonlyMap<string, Task<TpuNode | undefined>>): Steps {
  const { world } = run;
  const { stack, clock, cloud } = world;
  const { ledger } = plan;
  const gangs = gangsOf(ledger);
  const onSlice = groupBy(gangs.values(), ({ slice }) => slice.name);
  const declared = new Set<string>();
  const nodeOf = (slice: string): TpuNode | undefined => nodes.get(slice)?.value;
  const gangsOn = (host: string): Gang[] =>
    (onSlice.get(locate(host).slice) ?? []).filter(({ hosts }) => hosts.includes(host));

  function once<T>(steps: (key: string) => Steps<T>): (key: string) => Task<T> {
    const tasks = new Map<string, Task<T>>();
    return (key) => tasks.get(key) ?? (tasks.set(key, run.spawn(steps(key))).get(key) as Task<T>);
  }

  function* specOf(gang: Gang): Steps<Spec | undefined> {
    const { replica, role, hosts } = gang;
    const slices = [gang.slice.name, ...gang.needs.flatMap((other) => gangs.get(other)?.slice.name ?? [])];
    yield* waitAll(slices.flatMap((slice) => nodes.get(slice) ?? []));
    const hash = wiringOf(gang, gangs, ledger, nodeOf)?.hash;
    const { command = "", runId, heartbeat: heartbeatMs, onNotice } = role;
    return hash ? { replica, hash, hosts, command, runId, heartbeatMs, onNotice, usesChips: !role.serves } : undefined;
  }

  const reached = once(function* (host): Steps<Machine | undefined> {
    const { slice } = locate(host);
    const node = nodeOf(slice);
    const known = stack.receipts.get(host)?.get("init")?.node === node?.id;
    const deadline = clock.now + (known ? 15 * second : run.patience.bootMs);
    for (; clock.now < deadline; yield 5 * second) {
      const machine = node && world.machineAt(host, node);
      if (!machine?.reachable) continue;
      machine.hasRunner = true;
      return machine;
    }
    run.failures.push({ slice, create: false, message: `${host} was not reached` });
    return undefined;
  });

  /** It runs only if the state has no receipt for the same inputs. One that fails keeps the receipt that it had. */
  function* command(
    host: string,
    step: string,
    sent: string,
    script: (machine: Machine) => Steps<Problem>,
    job?: Gang,
  ): Steps<boolean> {
    const { slice, worker } = locate(host);
    const node = nodeOf(slice);
    if (!node || !run.inScope(slice)) return false;
    const epoch = ledger.slices[slice]?.epoch ?? 0;
    const digest = [node.id, node.workers[worker]?.internal, epoch, sent].join();
    const isDone = stack.receipts.get(host)?.get(step)?.digest === digest;
    const machine = isDone ? undefined : yield* wait(reached(host));
    if (!isDone && !machine) return false;
    declared.add(`${host}.${step}`);
    if (!machine) return true;
    const problem = yield* wait(machine.ssh(script(machine)));
    if (problem) run.failures.push({ slice, create: false, message: problem });
    if (problem) return false;
    const receipt = { node: node.id, epoch, digest, replica: job?.replica, attempt: job?.attempt };
    stack.receipts.set(host, (stack.receipts.get(host) ?? new Map()).set(step, receipt));
    stack.written();
    return true;
  }

  const initialized = once(function* (host): Steps<boolean> {
    yield nodes.get(locate(host).slice) ?? 0;
    const specs: Spec[] = [];
    const keep: string[] = [];
    for (const gang of gangsOn(host)) {
      const spec = yield* specOf(gang);
      if (spec) specs.push(spec);
      else keep.push(gang.replica);
    }
    const sent = [...specs.map(({ hash }) => hash), ...keep].join();
    return yield* command(host, "init", sent, (machine) => machine.init(specs, keep));
  });

  function* vacated({ replica, hosts }: Departure, gang: Gang, hash: string): Steps<boolean> {
    const { node, condition, hiddenIn } = plan.slices.find(({ name }) => name === locate(hosts[0] ?? "").slice) ?? {};
    if (!node) return !hiddenIn;
    if (replica === "*") return yield* all(hosts.map(initialized));
    const isGone = (): boolean => {
      const now = cloud.get(node)?.seen;
      return !cloud.errorIn(node.zone) && (now?.id !== node.id || isDead(now));
    };
    if (condition === "outdated" && isGone()) return true;
    const leave = function* (host: string): Steps<boolean> {
      const machine = world.machineAt(host, node);
      const call = gang.hosts.includes(host)
        ? machine?.stop(replica, hash, gang.attempt - 1)
        : machine?.retire(replica);
      if (machine && call) return !(yield* wait(clock.within(150 * second, machine.ssh(call), "timed out")));
      yield 10 * second;
      return false;
    };
    return (yield* all(hosts.map((host) => run.spawn(leave(host))))) || isGone();
  }

  const started = once(function* (replica): Steps<boolean> {
    const gang = gangs.get(replica);
    const spec = gang && (yield* specOf(gang));
    if (!gang || !spec) return false;
    if (!run.inScope(gang.slice.name))
      return gang.hosts
        .map((host) => stack.receipts.get(host)?.get(stepOf(gang)))
        .every((receipt) => receipt?.replica === replica && receipt.node === nodeOf(gang.slice.name)?.id);
    if (!(yield* all([...gang.hosts.map(initialized), ...gang.needs.map(started)]))) return false;
    const left = ledger.departures.filter((departure) => [replica, "*"].includes(departure.replica));
    if (!(yield* all(left.map((departure) => run.spawn(vacated(departure, gang, spec.hash)))))) return false;
    const start = (machine: Machine): Steps<Problem> => machine.start(replica, spec.hash, gang.attempt, run.by);
    const sent = `${spec.hash} ${gang.attempt}`;
    return yield* all(gang.hosts.map((host) => run.spawn(command(host, stepOf(gang), sent, start, gang))));
  });

  const hosts = plan.slices.flatMap(({ name, slice }) =>
    nodes.has(name) && run.inScope(name) ? (slice?.hosts ?? []) : [],
  );
  const work = function* (host: string): Steps {
    yield initialized(host);
    yield* all(gangsOn(host).map(({ replica }) => started(replica)));
  };
  yield* waitAll(hosts.map((host) => run.spawn(work(host))));

  // A Command that was not declared drops out of the state.
  const held = new Set(plan.slices.flatMap(({ slice, hiddenIn }) => (hiddenIn && slice?.hosts) || []));
  for (const host of hosts.filter((each) => !held.has(each))) {
    const steps = stack.receipts.get(host);
    for (const step of steps?.keys() ?? []) if (!declared.has(`${host}.${step}`)) steps?.delete(step);
  }
}
