// What `up` tells of its Pulumi runs, confirmed or not: in words as they go, and as facts for --json.
import type { RunFailure, RunResult } from "../../control/run.ts";
import { once } from "../../fleet/memo.ts";
import type { Outline } from "../../fleet/plan/outline.ts";
import { harmless } from "../../host/terminal-text.ts";
import type { Listeners } from "../../stack/events.ts";
import { isInFleet, nodeTypes, types } from "../../stack/resources.ts";
import { type Change, Changes, changeLines } from "../shared/changes.ts";
import { printJson, say } from "../shared/output.ts";

export const describeFailure = ({ slice, message }: RunFailure): string =>
  harmless(slice ? `${slice}: ${message}` : message);

export class Account {
  readonly listeners: Listeners;
  private readonly changes: Changes;
  private readonly warnings: string[] = [];
  private readonly told = new Set<string>();
  private plan?: Outline;

  constructor(
    stack: string,
    private readonly confirmed: boolean,
    verbose?: boolean,
  ) {
    this.changes = new Changes(verbose);
    // The runs of a first `up` mostly say the same.
    const [info, warning] = [once(say), once((text: string) => this.warn(text, say))];
    const onMessage = (text: string, isWarning?: boolean): void => (isWarning ? warning : info)(harmless(text));
    this.listeners = { onMessage, onBegin: this.changes.onBegin };
    printJson({ stack, confirmed, slices: [], roles: [], resources: [], warnings: this.warnings, problems: [] });
  }

  readonly warn = (text: string, print = console.error): void => {
    this.warnings.push(text);
    print(`warning: ${text}`);
  };

  /** After each run. The first plan stands, since a later run finds the work done. */
  tell({ plan }: RunResult): void {
    this.plan ??= plan;
    const actions = new Map(this.plan?.slices.map(({ name, action }) => [name, action]));
    const resources = this.changes.all.filter((change) => !isInPlan(change, actions));
    printJson({ ...this.plan, resources });
    const news = resources.filter(({ urn }) => !this.told.has(urn));
    for (const { urn } of news) this.told.add(urn);
    if (news.length > 0)
      say(
        [this.confirmed ? "Pulumi's other steps:" : "Besides the plan, Pulumi would:", ...changeLines(news)].join("\n"),
      );
  }

  /** A slice that has met a shortage may have ended in another zone than was planned. */
  settle(slices: readonly { name: string; zone: string }[]): void {
    const zones = new Map(slices.map(({ name, zone }) => [name, zone]));
    printJson({
      slices: this.plan?.slices.map((each) => ({ ...each, zone: zones.get(each.name) ?? each.zone })) ?? [],
    });
  }
}

/** A TPU may change with no word in the plan: by a transform, or in a program that no longer has a Fleet. */
function isInPlan({ action, type, name, urn }: Change, actions: ReadonlyMap<string, string>): boolean {
  if (type === types.fleet) return action === "create";
  if (!isInFleet(urn)) return false;
  const planned = actions.get(name);
  // The queue makes a node for a request of ours, and a later run takes that node on.
  if (!nodeTypes.includes(type) || action === "import") return true;
  return planned !== undefined && planned !== "keep" && planned !== "wait";
}
