// The Engine port, on the pulumi command.

import type { Google } from "../cloud/google.ts";
import type { Engine } from "../control/ports.ts";
import type { RepairRun, RunResult } from "../control/run.ts";
import { digest } from "../fleet/collections.ts";
import { layoutOf } from "../fleet/layout.ts";
import { Backend } from "./backend.ts";
import { mendState } from "./mend.ts";
import { repairConfig } from "./repair-config.ts";
import { targetPatterns } from "./resources.ts";
import { runUp } from "./run-program.ts";
import { readState, removeVoidPlan, type StackState } from "./state.ts";

export class PulumiEngine implements Engine {
  private opened?: Backend;
  private lastStamp?: string;

  constructor(
    private readonly stack: string,
    private state: StackState,
    private readonly home: string,
    private readonly google: Google,
  ) {}

  async stamp(): Promise<string> {
    const backend = await this.backend();
    const [before, stamp] = [this.lastStamp, await backend.stamp()];
    this.lastStamp = stamp;
    // A repair that was killed has left the state as it was, and its plan beside it.
    const plan = stamp === before && (await backend.readPlan(this.state.revision ?? ""));
    return plan ? `${stamp} ${digest(plan)}` : stamp;
  }

  async readState(): Promise<StackState> {
    const before = this.state;
    this.state = await readState(this.stack);
    await removeVoidPlan(await this.backend(), before, this.state);
    return this.state;
  }

  async lockHolder(): Promise<string | undefined> {
    return (await this.backend()).lockHolder();
  }

  async repair(run: RepairRun, signal: AbortSignal): Promise<RunResult> {
    const { stack, home } = this;
    const { ledger, needsMending, providerSettings } = this.state;
    if (!ledger || (needsMending && !(await mendState(stack, this)))) return { outcome: "busy", failures: [] };
    const layout = layoutOf(ledger.desired.config);
    const targets = run.repair.scope.flatMap((slice) =>
      targetPatterns({ slice, pod: layout.get(slice)?.hosts.length !== 1, node: run.repair.nodes.includes(slice) }),
    );
    const config = providerSettings && repairConfig(stack, providerSettings);
    const checkpoints = !(await this.backend()).keepsPlans;
    return runUp({ stack, home, run, checkpoints, targets, config, signal });
  }

  async pruneHistory(): Promise<void> {
    await (await this.backend()).pruneHistory();
  }

  /** Finding it can take a run of pulumi, which many commands can do without. */
  private async backend(): Promise<Backend> {
    this.opened ??= await Backend.open(this.state.pulumiProject ?? "", this.stack, this.google);
    return this.opened;
  }
}
