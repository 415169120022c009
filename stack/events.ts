// What the engine says during one `pulumi up --json`: which steps failed and why, and whether it has stalled.
import { z } from "zod";
import { reasonOf } from "../cloud/tpu-api/reasons.ts";
import type { RunFailure } from "../control/run.ts";
import { parseJson } from "../fleet/collections.ts";
import { locate } from "../fleet/layout.ts";
import { types } from "./resources.ts";

export interface Listeners {
  readonly onMessage?: (text: string, isWarning?: boolean) => void;
  /** A step has begun, or in a preview has been planned. */
  readonly onBegin?: (step: Step) => void;
  /** A step has succeeded. */
  readonly onStep?: (step: Step) => void;
}

const diagnosticSchema = z.object({ urn: z.string().default(""), message: z.string(), severity: z.string() });
const stateSchema = z.object({ custom: z.boolean().optional() }).nullish();
const stepSchema = z
  .object({
    metadata: z.object({
      urn: z.string(),
      type: z.string(),
      op: z.string(),
      diffs: z.array(z.string()).nullish(),
      old: stateSchema,
      new: stateSchema,
    }),
  })
  .transform(({ metadata }) => metadata);
export type Step = z.infer<typeof stepSchema>;
const eventSchema = z.object({
  policyEvent: z.object({ policyName: z.string(), message: z.string() }).optional(),
  diagnosticEvent: diagnosticSchema.optional(),
  resourcePreEvent: stepSchema.optional(),
  resOutputsEvent: stepSchema.optional(),
  resOpFailedEvent: stepSchema.optional(),
});

const mostErrors = 20_000;
/** An engine that has more steps to take begins the next well within this time. */
const quietMs = 5000;
/** The engine's last words add nothing to the errors before them. */
const summaryWords = /^(update|preview) (failed|canceled)$/;
/** How the provider says that it has stopped waiting, or could not read back what it made. */
const slowWords = /timeout while waiting for state to become 'done|deadline exceeded|reading or editing TpuV2Vm/i;

export class RunEvents {
  began = false;
  private readonly errors = new Map<string, { urn: string; message: string }>();
  /** By URN. An error with no failed step is one of Check, at which the engine stops. */
  private readonly failedOps = new Map<string, string>();
  private readonly underWay = new Set<string>();
  private readonly stall = new AbortController();
  private mayStall = false;
  private timer?: NodeJS.Timeout;

  constructor(private readonly listeners: Listeners) {}

  /**
   * When the delete that begins a replacement fails under --continue-on-error, the engine drops the create and never
   * answers the program, so each waits for the other. This fires once all other steps have ended.
   */
  get stalled(): AbortSignal {
    return this.stall.signal;
  }

  get failures(): RunFailure[] {
    return [...this.errors.values()].map(({ urn, message }) => failureOf(urn, message, this.failedOps.get(urn)));
  }

  get refreshFailed(): boolean {
    return [...this.failedOps.values()].includes("refresh");
  }

  /** A group or a template went after the refresh. The provider takes that for an error, and another refresh mends it. */
  get wasOvertaken(): boolean {
    return [...this.errors.values()].some(
      ({ urn, message }) =>
        urn.includes(`${types.slice}$gcp:compute/`) &&
        /^(delete|update)/.test(this.failedOps.get(urn) ?? "") &&
        message.includes("googleapi: Error 404"),
    );
  }

  take(line: string): void {
    this.began = true;
    const event = parseJson(eventSchema.parse, line) ?? {};
    const { diagnosticEvent: said, resourcePreEvent: begun, resOutputsEvent: done, resOpFailedEvent: failed } = event;
    if (said) this.hear(said);
    if (event.policyEvent)
      this.listeners.onMessage?.(`policy ${event.policyEvent.policyName}: ${event.policyEvent.message.trim()}`, true);
    if (begun) this.listeners.onBegin?.(begun);
    // A component's step has no end of its own.
    if (begun && begun.op !== "same" && (begun.new ?? begun.old)?.custom) this.underWay.add(begun.urn);
    this.underWay.delete((done ?? failed)?.urn ?? "");
    if (done) this.listeners.onStep?.(done);
    if (failed) this.failedOps.set(failed.urn, failed.op);
    this.mayStall ||= failed?.op === "delete-replaced";
    if (said) return;
    clearTimeout(this.timer);
    if (this.mayStall && this.underWay.size === 0) this.timer = setTimeout(() => this.stall.abort(), quietMs).unref();
  }

  private hear({ urn, message: said, severity }: z.infer<typeof diagnosticSchema>): void {
    if (severity === "error") {
      const message = plainly(said);
      if (!summaryWords.test(message) && this.errors.size < mostErrors)
        this.errors.set(`${urn} ${message}`, { urn, message });
    } else if (severity !== "debug" && !urn.includes(types.remote))
      this.listeners.onMessage?.(said.replace(/^warning: /, "").trimEnd(), severity === "warning");
  }
}

function plainly(error: string): string {
  return (
    error
      .replace(/^error: /, "")
      .trim()
      // The gcp provider says each error twice: as a line of its log, and as a list of one.
      .replace(/^sdk-v2\/\S+: sdk\.helper_schema: ([\s\S]*?):? provider=\S+$/, "$1")
      .replace(/^1 error occurred:\s+\* /, "")
      // The Command provider quotes the whole script before its output.
      .replace(/: running "(?:[^"\\]|\\.)*":\s*/, ": ")
      .slice(-2000)
  );
}

/** An error of Pulumi's or of a provider's, by the resource that it is about. */
function failureOf(urn: string, message: string, op = "check"): RunFailure {
  const [, , chain = "", name = ""] = urn.split("::");
  const { slice } = locate(name.split(".")[0] ?? "");
  if (chain.includes(types.host)) return { kind: "host", slice, message };
  if (chain.includes(types.slice)) {
    // The words of a stockout mean nothing of the kind in a delete or an import.
    const isCreate = op.startsWith("create");
    const reason = isCreate ? reasonOf(message) : ({ kind: "rejected" } as const);
    return { kind: "resource", slice, message, reason, isSlow: isCreate && slowWords.test(message) };
  }
  const isBeside = chain !== "" && chain !== "pulumi:pulumi:Stack";
  return isBeside ? { kind: "neighbour", message: `${name}: ${message}` } : { kind: "run", message };
}
