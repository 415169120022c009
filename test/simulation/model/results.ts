// What hosts have saved, under the names that host/results.sh gives, and what truly made each part.
import { hasFinished } from "../../../fleet/job.ts";
import { folderName } from "../../../fleet/results.ts";
import type { Job, Spec } from "./machine.ts";

export interface Output {
  readonly spec: Spec;
  readonly attempt: number;
  readonly host: string;
  /** The job had run to its end. */
  readonly isFinal: boolean;
}

export class Results {
  readonly records = new Set<string>();
  readonly outputs = new Map<string, Output>();

  save({ spec, record, machine }: Job, isWhole: boolean): void {
    const [folder, begun] = [folderName(spec.replica), `${Math.round(record.startedAt ?? 0)}_${record.attempt}`];
    const hasOutputs = Boolean(spec.outputs?.length);
    const isDone = hasFinished(record) && (isWhole || !hasOutputs);
    this.records.add(`runs/${folder}/${begun}_${spec.share}_${isDone ? "done" : "open"}_${spec.work}.json`);
    if (!isWhole || !hasOutputs) return;
    const output = { spec, attempt: record.attempt, host: machine.host, isFinal: hasFinished(record) };
    this.outputs.set(`outputs/${folder}/${spec.run}/${begun}_${spec.hosts.indexOf(machine.host)}.tar.gz`, output);
  }

  /** Whether every rank's outputs of that attempt are stored. */
  has({ run, hosts }: Spec, attempt: number): boolean {
    const own = [...this.outputs.values()].filter((each) => each.spec.run === run && each.attempt === attempt);
    return own.filter(({ isFinal }) => isFinal).length >= hosts.length;
  }
}
