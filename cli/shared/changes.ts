// The changes that Pulumi makes in a run, or would make, one for each resource.
import { groupBy } from "../../fleet/collections.ts";
import { foldNames, naturalOrder } from "../../fleet/text.ts";
import { harmless } from "../../host/terminal-text.ts";
import type { Step } from "../../stack/events.ts";
import { say } from "./output.ts";

export const verboseHelp = "show each step of Pulumi's";

export interface Change {
  /** Pulumi's word, such as create, update, replace, delete or import. */
  readonly action: string;
  readonly type: string;
  readonly name: string;
  readonly urn: string;
  /** The inputs that differ. */
  readonly fields: readonly string[];
}

const unchanging = ["same", "refresh", "read"];

export class Changes {
  private readonly byUrn = new Map<string, Change>();

  constructor(private readonly verbose = false) {}

  readonly onBegin = ({ op: action, type, urn, diffs }: Step): void => {
    if (unchanging.includes(action)) return;
    const change = { action, type, name: urn.split("::").slice(3).join("::"), urn, fields: diffs ?? [] };
    if (this.verbose) for (const line of changeLines([change])) say(line);
    const known = this.byUrn.get(urn)?.action;
    // A replacement is three steps, and what one run imports, the next may mend.
    const isLesser = action === "create-replacement" || (known === "import" && action === "update");
    if (known !== "replace" && !isLesser) this.byUrn.set(urn, change);
  };

  /** Without Pulumi's own bookkeeping: the stack itself, and its default providers. */
  get all(): Change[] {
    return [...this.byUrn.values()].filter(
      ({ type, name }) => type !== "pulumi:pulumi:Stack" && !(type.startsWith("pulumi:") && /^default(_|$)/.test(name)),
    );
  }
}

/** A line for all that change alike. None is left out, since any may be a delete. */
export function changeLines(changes: readonly Change[]): string[] {
  const groups = groupBy(changes, ({ action, type, fields }) => `${action} ${type} ${fields}`);
  return [...groups.values()].map((alike) => {
    const [{ action, type, fields }] = alike as [Change];
    const names = foldNames(alike.map(({ name }) => name).sort(naturalOrder()));
    return harmless(`  ${action.padEnd(7)}  ${type} ${names}${fields.length > 0 ? ` (${fields.join(", ")})` : ""}`);
  });
}
