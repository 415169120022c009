// The invariants, judged from the true state of the sandbox and from what the jobs wrote down.
import { existsSync, readFileSync } from "node:fs";
import { join } from "node:path";
import type { FleetEvent } from "../../fleet/events.ts";
import type { NodeView } from "../../sandbox/client.ts";

const lines = (file: string) => (existsSync(file) ? readFileSync(file, "utf8").split("\n").filter(Boolean) : []);

export class Referee {
  readonly violations = new Set<string>();
  /** Ids of the nodes that a fault has made fair to delete. */
  readonly harmed = new Set<string>();
  private known = new Map<string, NodeView>();

  constructor(
    private readonly lives: string,
    readonly events: () => FleetEvent[],
    private readonly slices: number,
  ) {}

  /** Called several times within the time that a delete takes. */
  see(nodes: readonly NodeView[]) {
    // A create that meets a stockout is listed for a while and then is not, with no one having deleted it.
    const settled = nodes.filter(({ state }) => state !== "CREATING" && state !== "DELETING");
    const kept = new Map(settled.map((node) => [node.id, node]));
    for (const [id, { name }] of this.known)
      if (!kept.has(id) && !this.harmed.has(id)) this.violations.add(`${name} was healthy, and was deleted`);
    this.known = kept;
    if (nodes.length > this.slices) this.violations.add(`more than ${this.slices} slices were held`);
  }

  /** Returns how many processes have been started. */
  readLives() {
    const finishes = this.events().filter(({ kind }) => kind === "finished");
    const entries = lines(join(this.lives, "log")).map((line) => line.split(" "));
    for (const [at, what, replica, host] of entries) {
      if (what === "twice") this.violations.add(`${replica} started on ${host} while it was still running`);
      if (finishes.some((finish) => finish.replica === replica && finish.at < Number(at)))
        this.violations.add(`${replica} had finished, and ran again on ${host}`);
    }
    return entries.length;
  }
}
