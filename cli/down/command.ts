import type { Command } from "commander";
import { type Deployment, readDeployment } from "../../control/deployment.ts";
import type { Store } from "../../control/ports.ts";
import type { Build } from "../../fleet/cloud.ts";
import { UserError } from "../../fleet/errors.ts";
import { foldNames, naturalOrder, plural } from "../../fleet/text.ts";
import { selectedStack } from "../../stack/pulumi.ts";
import { discardHelp, interruption, type StackOption, stackCommand } from "../shared/options.ts";
import { printJson, say } from "../shared/output.ts";
import type { Inventory } from "./take-down.ts";

interface DownFlags extends StackOption {
  readonly confirm?: boolean;
  readonly discardResults?: boolean;
}

const warnings: string[] = [];

/** Keeps the warnings among the lines, for --json. */
function tell(line: string): void {
  if (line.startsWith("warning: ")) warnings.push(line.slice("warning: ".length));
  console.error(line);
}

export function registerDown(program: Command): void {
  stackCommand(
    program,
    "down",
    "Release every TPU of this stack. Only shows what it would do, unless confirmed.",
    "tpu-fleet down",
    "tpu-fleet down --confirm",
  )
    .option("--confirm", "really do it")
    .option("--discard-results", discardHelp)
    .option("--json", "print what goes and what stays, for scripts")
    .action(async (flags: DownFlags) => {
      const stack = flags.stack ?? (await selectedStack());
      const { storeByName } = await import("../../stack/store-by-name.ts");
      const { store } = await storeByName(stack);
      const deployment = await readDeployment(store);
      printJson({ stack, confirmed: Boolean(flags.confirm), watchdogVm: deployment?.vm ?? null, warnings });
      await down(stack, store, flags).finally(() => deployment && showDeployment(deployment));
    });
}

const sortedNames = (builds: readonly Build[]): string =>
  foldNames(builds.map(({ name }) => name).sort(naturalOrder()));

async function down(stack: string, store: Store, flags: DownFlags): Promise<void> {
  const { takeDown, takeInventory } = await import("./take-down.ts");
  if (flags.confirm) {
    const manner = { signal: interruption(), say: tell, discardsResults: Boolean(flags.discardResults) };
    const { retained } = await takeDown(stack, store, manner, (found) => show(found, "Deleting"));
    say(
      retained.length > 0
        ? `The fleet is gone, except for ${sortedNames(retained)}: retained, and still billed.`
        : "Nothing of this fleet is left.",
    );
  } else {
    const inventory = await takeInventory(stack, store);
    show(inventory, "Would delete");
    console.error("Nothing was changed. To do this, run again with --confirm.");
    if (inventory.unread.length > 0) throw new UserError("This list is incomplete.");
  }
}

function showDeployment({ vm, usdAMonth }: Deployment): void {
  say(
    `The watchdog's VM (${vm}) stays, and still bills about $${usdAMonth.toFixed(0)} a month. To remove it: tpu-fleet watch --remove --confirm`,
  );
}

function show({ nodes, requests, strays, foreign, retained, unread, holdings }: Inventory, verb: string): void {
  const rows = (action: string, builds: readonly Build[]): object[] =>
    builds.map(({ name, zone }) => ({ name, action, zone }));
  printJson({
    slices: [...rows("delete", nodes), ...rows("retain", retained), ...rows("leave", foreign)],
    requests: rows("delete", requests),
  });
  const zones = new Set([...holdings.zones, ...holdings.computeZones]);
  console.error(`Looked in ${[...zones].join(", ") || "no zone"}.`);
  for (const { zone, error } of unread) tell(`warning: ${zone} cannot be read: ${error.message}`);
  say(`${verb} ${plural(nodes.length, "slice")}${nodes.length > 0 ? `: ${sortedNames(nodes)}` : "."}`);
  if (strays.length > 0) say(`Of those, the state does not know ${sortedNames(strays)}.`);
  if (requests.length > 0) say(`${verb} ${plural(requests.length, "queued request")}: ${sortedNames(requests)}`);
  const granting = requests.filter(({ phase }) => phase === "granting");
  if (granting.length > 0)
    say(`Google deletes no request while it is PROVISIONING, so this waits for ${sortedNames(granting)}.`);
  if (retained.length > 0) say(`Leaving ${sortedNames(retained)}, for retainOnDelete.`);
  if (foreign.length > 0) say(`Leaving ${sortedNames(foreign)}: in the state, but no longer labelled as this stack's.`);
}
