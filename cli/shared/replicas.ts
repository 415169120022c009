import type { GangView } from "../../fleet/gang-state.ts";
import type { ReplicaState } from "../../watchdog/replicas.ts";
import type { Round } from "../../watchdog/types.ts";

export const replicaStates = ({ decision }: Round): Map<string, ReplicaState> =>
  new Map([...decision.replicas].map(([replica, { state }]) => [replica, state]));

export const timesOf = ({ decision }: Round, view: GangView | undefined): { endedAt?: number } =>
  decision.replicas.get(view?.gang.replica ?? "") ?? {};
