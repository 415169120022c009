// What `stop` and `restart` change in the plan.
import { enabledRoles } from "../gangs.ts";
import type { Ledger } from "../ledger.ts";
import { isPoint } from "../matrix.ts";
import { roleIdOf } from "../roles.ts";
import { withLaunchesSeen } from "./launching.ts";
import { lastSerial } from "./runs.ts";

/** Beyond those of the config. */
const mostRemembered = 20_000;

/** `selected` may have replicas that have finished. To select all of a sweep also keeps its later stages from starting. */
export function withStopped(ledger: Ledger, selected: readonly string[]): Ledger {
  const chosen = new Set(selected);
  const unfinished = selected.filter((replica) => !(replica in ledger.finished));
  const roles = enabledRoles(ledger).filter(({ replicas }) => replicas.every((replica) => chosen.has(replica)));
  const whole = roles.filter(({ replicas }) => replicas.some((replica) => !(replica in ledger.finished)));
  const all = [
    ...new Set([...ledger.stopped, ...unfinished, ...whole.flatMap(({ id, points }) => (points ? id : []))]),
  ];
  const known = new Set(enabledRoles(ledger).flatMap(({ id, replicas }) => [id, ...replicas]));
  const stopped = [
    ...all.filter((each) => !known.has(each)).slice(-mostRemembered),
    ...all.filter((each) => known.has(each)),
  ];
  return withLaunchesSeen(
    { ...ledger, stopped },
    whole.map(({ deployment }) => deployment),
  );
}

/** Those replicas are to go on, whether they were stopped or given up on. */
export function withResumed(ledger: Ledger, replicas: readonly string[]): Ledger {
  const resumed = new Set(replicas.flatMap((replica) => [replica, roleIdOf(replica)]));
  // A later stage may have run without a stopped point. It runs again after a run that is newer than its own.
  const serial = lastSerial(ledger.runs) + 1;
  const renewed = ledger.stopped.flatMap((point) => {
    const all = resumed.has(point) && isPoint(point) ? (ledger.runs[point] ?? []) : [];
    const last = all.at(-1);
    return last?.serial && !last.finished ? [[point, [...all.slice(0, -1), { ...last, serial }]]] : [];
  });
  return {
    ...ledger,
    runs: { ...ledger.runs, ...Object.fromEntries(renewed) },
    stopped: ledger.stopped.filter((each) => !resumed.has(each)),
    failed: Object.fromEntries(Object.entries(ledger.failed).filter(([replica]) => !resumed.has(replica))),
  };
}
