// The one gate before a live slice is deleted, whoever asks: its jobs are stopped, and their results are saved.

import { groupBy } from "../fleet/collections.ts";
import { messageOf, SshError } from "../fleet/errors.ts";
import { generationOf, type HostStatus, jobsOn, reportOf, type Statuses, type Target } from "../fleet/host-status.ts";
import { locate } from "../fleet/layout.ts";
import type { Ledger } from "../fleet/ledger.ts";
import { describeUnmatched, unmatchedIn, unsavedOn } from "../fleet/results.ts";
import { withoutSecrets } from "../fleet/secrets.ts";
import { span } from "../fleet/text.ts";
import type { Ports } from "./ports.ts";
import { tries, within } from "./retry.ts";

/** Why a slice's results are not all saved. */
export interface Unsafe {
  readonly why: string;
  /** Outputs are among them, and no one has let those go. Logs alone keep no slice. */
  readonly keeps: boolean;
}

export interface Drained {
  /** By slice. */
  readonly unsafe: ReadonlyMap<string, Unsafe>;
  /** What the hosts said last. */
  readonly statuses: Statuses;
}

type Means = Pick<Ports, "hosts" | "clock" | "slices">;

/** How long a host that is out of reach is tried again, and how long a save may take, with outputs and without. */
const patience = {
  outputs: { outageMs: 60_000, saveMs: 40 * 60_000 },
  logs: { outageMs: 5000, saveMs: 5 * 60_000 },
};
const marginMs = 3000;

export const howToLetGo = "copy them with tpu-fleet cp and remove them there, or add --discard-results";

export async function drain(
  ports: Means,
  ledger: Ledger,
  targets: readonly Target[],
  signal?: AbortSignal,
): Promise<Drained> {
  const statuses = new Map<string, HostStatus>();
  const unsafe = new Map<string, Unsafe>();
  const bySlice = groupBy(targets, ({ host }) => locate(host).slice);
  const isLetGo = (slice: string): boolean => ledger.slices[slice]?.discards === bySlice.get(slice)?.[0]?.node.id;
  const drainSlice = async ([slice, own]: [string, Target[]]): Promise<void> => {
    const hasOutputs = (target: Target): boolean =>
      reportOf(target, statuses)
        ? unsavedOn([target], statuses).some(({ outputs }) => outputs !== "none")
        : ledger.slices[slice]?.mayHoldOutputs === target.node.id;
    const keeps = (): boolean => !isLetGo(slice) && own.some(hasOutputs);
    const why = await saveWithin(ports, ledger, own, statuses, () => patience[keeps() ? "outputs" : "logs"]);
    if (why) unsafe.set(slice, { why: withoutSecrets(why.replace(/\p{Cc}/gu, " "), ledger.desired), keeps: keeps() });
  };
  const interrupted = new Promise((resolve) => signal?.addEventListener("abort", resolve, { once: true }));
  await Promise.race([Promise.all([...bySlice].map(drainSlice)), interrupted]);
  for (const each of unmatchedIn(statuses))
    for (const slice of each.slices.filter((name) => !unsafe.get(name)?.keeps))
      unsafe.set(slice, {
        why: `${describeUnmatched(each)}, which keeps it for ${span(each.leftMs)} more`,
        keeps: !isLetGo(slice),
      });
  return { unsafe, statuses };
}

/** Resolves to why it failed. `statuses` gets each answer. */
async function saveWithin(
  { hosts, clock, slices }: Means,
  { generations }: Ledger,
  targets: readonly Target[],
  statuses: Map<string, HostStatus>,
  patienceNow: () => (typeof patience)["logs"],
): Promise<string | undefined> {
  const ask = async (): Promise<void> => {
    for (const [host, status] of await hosts.ask(targets, marginMs)) statuses.set(host, status);
  };
  const isBehind = ({ host }: Target): boolean =>
    (generationOf(statuses.get(host)) ?? Number.POSITIVE_INFINITY) < (generations[host] ?? 0);
  const clear = async (target: Target): Promise<void> => {
    if (!reportOf(target, statuses)) throw new SshError("silent", "it does not answer");
    // Someone with an older plan could start a job again, or a new one. Retiring any name fences the host against that.
    const generation = generations[target.host] ?? 0;
    const names = jobsOn(target, statuses).map(({ replica }) => replica);
    if (names.length === 0 && isBehind(target)) names.push("none");
    await Promise.allSettled(names.map((name) => hosts.retire(target, name, generation)));
    const replicas = new Set([...unsavedOn([target], statuses), ...jobsOn(target, statuses)].map((job) => job.replica));
    const saves = await Promise.allSettled([...replicas].map((replica) => hosts.save(target, replica, true)));
    for (const save of saves) if (save.status === "rejected") throw save.reason;
  };
  const clearAll = async (): Promise<Map<Target, unknown>> => {
    const { saveMs } = patienceNow();
    const errors = new Map<Target, unknown>(targets.map((target) => [target, `it took more than ${span(saveMs)}`]));
    const clearing = targets.map((target) =>
      clear(target).then(
        () => errors.delete(target),
        (error: unknown) => errors.set(target, error),
      ),
    );
    await within(clock, saveMs, Promise.all(clearing));
    if (targets.some((target) => reportOf(target, statuses))) await ask();
    return errors;
  };
  const began = clock.now();
  let why: string | undefined;
  for await (const _ of tries(clock, { firstMs: 500, mostMs: 5000, withinMs: patience.outputs.outageMs })) {
    await ask();
    const wasOpen = targets.some(isBehind);
    let errors = await clearAll();
    // A job may have started between the question and the fence.
    if (wasOpen && errors.size === 0 && targets.some((each) => jobsOn(each, statuses).length > 0))
      errors = await clearAll();
    const [[target, error] = []] = errors;
    // A stop that has failed leaves a job to write more.
    const [left] = unsavedOn(targets, statuses);
    why = target
      ? `${target.host}: ${messageOf(error)}`
      : left && `${left.target.host}: ${left.replica} has not stopped`;
    const mayPass = [...errors.values()].every((each) => each instanceof SshError);
    if (!why || !mayPass || clock.now() - began >= patienceNow().outageMs) break;
    // Its hosts may be silent because it has just been lost, or released by someone else.
    const now = target && (await slices.getNode(target.node).catch(() => target.node));
    if (now?.id !== target?.node.id || now?.phase !== "up") break;
  }
  return why;
}
