// The fleet's part in a `pulumi destroy`, which runs no program. Each step is the delete of a Command.
import { Estate } from "../cloud/estate.ts";
import type { Session } from "../control/session.ts";
import { markGoing, plansFolder } from "../control/stored-plan.ts";
import { UserError } from "../fleet/errors.ts";
import { Backend } from "./backend.ts";
import { holdingsOf } from "./holdings.ts";
import { readIntent } from "./intent.ts";
import { noteName, stackOf } from "./launch-name.ts";
import { letGo } from "./let-go.ts";
import { ancestors } from "./processes.ts";
import { projectName } from "./project.ts";
import { readState, type StackState, type Sweep } from "./state.ts";
import { storeByName } from "./store-by-name.ts";

/**
 * `release` deletes the TPUs while the state still has the plan's key. A stack of an earlier release has no such
 * Command, and an `up` that removes the Fleet cannot be told from one that replaces the Command. Then the plan's
 * copy goes first, `handover` comes before any TPU has left the state, and `sweep` after they all have.
 */
export type TeardownStep = "release" | "handover" | "sweep";

export async function tearDown(
  step: TeardownStep,
  launched: Sweep,
  say: (line: string) => void,
  connect: (stack: string, state: StackState) => Promise<Session | undefined>,
): Promise<void> {
  const stack = await stackOf(launched);
  const [project, state, { store }] = await Promise.all([projectName(), readState(stack), storeByName(stack)]);
  // Without the note, the lock of a destroy that is killed needs a person.
  if (step !== "sweep") await (await Backend.open(project, stack)).notePlainRun().catch(() => {});
  const estate = new Estate({ ...(await holdingsOf(state, stack, store)), guards: state.guards });
  // A Command is also deleted when it alone is replaced, and the fleet then still has its plan.
  if (state.ledger && !isWholeDestroy()) return step === "sweep" && state.sweeps < 2 ? requireEmpty(estate) : undefined;

  // A watchdog on the machine that has the plan would not see the mark, so the state's copy has to go first.
  if (step === "release" && state.ledger?.isRebuilt && !store.isShared) return;
  await noteName(project, launched.stack, stack);
  const session = step === "release" ? await connect(stack, state) : undefined;
  const going = session && { ...session, ledger: await markGoing(session, session.ledger) };
  if (step === "handover") await estate.disownRetained();
  else await letGo(estate, going, { say, discardsResults: Boolean(readIntent().discardResults) });
  // While the state has its copy, a plan that is missing counts as lost, and not as going.
  if (step === "sweep" && !state.ledger) for (const { name } of await store.list(plansFolder)) await store.remove(name);
}

/** The sweep has no successor in sight: a run that saves only at its end may be removing the Fleet. */
async function requireEmpty(estate: Estate): Promise<void> {
  const { nodes, requests } = await estate.list();
  const names = new Set([...nodes, ...requests].map(({ name }) => name));
  if (names.size > 0) throw new UserError(`${[...names].join(", ")} may be left to bill: run tpu-fleet down.`);
}

/** Only the engine's own arguments give that away. */
function isWholeDestroy(): boolean {
  const words = ancestors().find(([program = ""]) => /(^|\/)pulumi$/.test(program)) ?? [];
  const verbs = ["destroy", "down", "dn"];
  const verb = words.find((word) => [...verbs, "up", "update"].includes(word));
  return verbs.includes(verb ?? "") && !words.some((word) => /^(-[tx]|--target|--exclude)/.test(word));
}
