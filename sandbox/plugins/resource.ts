import type { Change, Properties } from "./properties.ts";

export interface Failure {
  readonly property: string;
  readonly reason: string;
}

export interface Checked {
  readonly inputs: Properties;
  readonly failures: readonly Failure[];
}

export interface Diff {
  readonly changes: readonly (Change & { readonly replaces: boolean })[];
  readonly deleteBeforeReplace: boolean;
}

export interface Stored {
  readonly id: string;
  readonly outputs: Properties;
}

export interface Found extends Stored {
  readonly inputs: Properties;
}

/** A stored resource, and what the program now wants of it. */
export interface Revision extends Stored {
  readonly oldInputs?: Properties;
  readonly news: Properties;
  readonly ignoreChanges: readonly string[];
}

/** A create that failed after it had made something. The engine stores that, with `initErrors`. */
export class HalfMade extends Error {
  constructor(
    message: string,
    readonly stored: Stored,
  ) {
    super(message);
  }
}

export interface Step {
  readonly name: string;
  /** From `customTimeouts`. */
  readonly timeoutMs: number | undefined;
  /** Fires when the whole run is cancelled. */
  readonly cancelled: AbortSignal;
  /** Shows a line beside the resource. */
  log(severity: "status" | "warning" | "error", line: string): void;
}

/** One type of resource, in plain values. */
export interface Resource {
  check(name: string, oldInputs: Properties, news: Properties): Checked;
  diff(revision: Revision): Diff;
  previewCreate(inputs: Properties): Properties;
  previewUpdate(revision: Revision): Properties;
  create(inputs: Properties, step: Step): Promise<Stored>;
  /** Undefined when it is gone. An import passes nothing but the id. */
  read(known: Found, step?: Step): Promise<Found | undefined>;
  update(revision: Revision, step: Step): Promise<Properties>;
  delete(stored: Stored, step: Step): Promise<void>;
}
