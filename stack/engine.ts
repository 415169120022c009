// The Engine port, on the pulumi command.

import type { Google } from "../cloud/google.ts";
import type { Files } from "../cloud/storage/files.ts";
import type { FolderStore } from "../cloud/storage/folder.ts";
import type { Engine } from "../control/ports.ts";
import type { RepairRun, RunResult } from "../control/run.ts";
import { errorOf } from "../control/run.ts";
import { readPlan } from "../control/stored-plan.ts";
import { messageOf } from "../fleet/errors.ts";
import { layoutOf } from "../fleet/layout.ts";
import { withoutSecrets } from "../fleet/secrets.ts";
import { Backend } from "./backend.ts";
import { mendState } from "./mend.ts";
import { projectRoot } from "./project.ts";
import { readStackFile, repairConfig } from "./repair-config.ts";
import { targetPatterns } from "./resources.ts";
import { runUp } from "./run-program.ts";
import { readState, type StackState } from "./state.ts";

export class PulumiEngine implements Engine {
  private opened?: Backend;
  /** That of the state itself, when it was last asked for. */
  lastStamp?: string;

  constructor(
    private readonly stack: string,
    private state: StackState,
    private readonly home: FolderStore,
    private readonly store: Files,
    private readonly google: Google,
  ) {}

  async stamp(): Promise<string> {
    this.lastStamp = await (await this.backend()).stamp();
    return this.lastStamp;
  }

  async readState(): Promise<StackState> {
    this.state = await readState(this.stack);
    return this.state;
  }

  async lockHolder(): Promise<string | undefined> {
    return (await this.backend()).lockHolder();
  }

  /** A preview of a repair of nothing. It needs all that a real one does, and changes nothing. */
  rehearse(signal: AbortSignal): Promise<RunResult> {
    return this.runLastProgram({ kind: "repair", scope: [], nodes: [] }, signal, true);
  }

  /** A lock that cannot be seen cannot be waited for, so meeting one is a failure, which is told and backed off from. */
  async repair(run: RepairRun, signal: AbortSignal): Promise<RunResult> {
    const result = await this.runLastProgram(run, signal, false);
    if (result.outcome !== "busy" || (await this.backend()).showsLock) return result;
    const message = "another run holds the stack's lock. If that run is dead, run pulumi cancel";
    return { outcome: "failed", failures: [{ kind: "run", message }] };
  }

  private async runLastProgram(run: RepairRun, signal: AbortSignal, isPreview: boolean): Promise<RunResult> {
    const { stack } = this;
    const { needsMending, providerSettings, ledger: known } = this.state;
    const ledger = known && (await readPlan(this.store, known));
    if (!ledger || (needsMending && !isPreview && !(await mendState(stack, this))))
      return { outcome: "busy", failures: [] };
    const layout = layoutOf(ledger.desired.config);
    const targets = run.scope.flatMap((slice) =>
      targetPatterns({ slice, pod: layout.get(slice)?.hosts.length !== 1, node: run.nodes.includes(slice) }),
    );
    const config = repairConfig(readStackFile(stack), ledger.desired.program?.stackFile, providerSettings ?? {});
    const backend = await this.backend();
    const options = { stack, home: this.home.location, run, targets, config, signal, isPreview };
    const runIn = (cwd: string): Promise<RunResult> => runUp({ ...options, cwd, checkpoints: !backend.showsFiles });

    // A program may need files from outside its folder, which its copy lacks. The one here is better than no repair.
    const root = projectRoot();
    let why: string | undefined;
    try {
      const folder = await (await import("./program-copy.ts")).programFolder(this.store, this.home, ledger.desired);
      const result = await runIn(folder);
      why = folder !== root && !signal.aborted ? errorOf(result) : undefined;
      if (!why) return result;
    } catch (error) {
      why = messageOf(error);
    }
    console.error(
      `warning: the last up's program did not run, so ${root} is tried: ${withoutSecrets(why, ledger.desired)}`,
    );
    return runIn(root);
  }

  async pruneHistory(): Promise<void> {
    await (await this.backend()).pruneHistory();
  }

  /** Finding it can take a run of pulumi, which many commands can do without. */
  async backend(): Promise<Backend> {
    this.opened ??= await Backend.open(this.state.pulumiProject ?? "", this.stack, this.google);
    return this.opened;
  }
}
