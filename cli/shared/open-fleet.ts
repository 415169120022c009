import { errorOf, maskedResult } from "../../control/run.ts";
import { UserError } from "../../fleet/errors.ts";
import { findBackend } from "../../stack/location.ts";
import { projectName } from "../../stack/project.ts";
import { exportState, selectedStack } from "../../stack/pulumi.ts";
import { awaitTurn } from "../../stack/turn.ts";
import type { LiveSession } from "./connect.ts";

/** Loading Google's client and SSH takes about as long as exporting the state, so they overlap. */
export async function findFleet(stack: string | undefined): Promise<LiveSession | undefined> {
  // Outside a project, Pulumi's own advice would be to start a new one.
  const exporting = exportState(stack).catch((error: unknown) => projectName().then(() => Promise.reject(error)));
  const [exported, { connect }] = await Promise.all([exporting, import("./connect.ts"), findBackend()]);
  return connect(stack, exported);
}

/** Without a name, the selected stack. */
export async function openFleet(stack: string | undefined): Promise<LiveSession> {
  const session = await findFleet(stack);
  if (!session)
    throw new UserError(
      "This stack has no fleet. Launch one with: tpu-fleet up --confirm\nFor an earlier one's results: tpu-fleet jobs, logs or fetch",
    );
  return session;
}

/** For a command that stays, which a later `pulumi stack select` must not turn on another fleet. */
export const openPinnedFleet = async (stack: string | undefined): Promise<LiveSession> =>
  openFleet(stack ?? (await selectedStack()));

/** Other runs may take the lock first. */
const mostTries = 10;

/** For a command that writes the plan. An earlier release would act on its own copy until a run has replaced that. */
export async function migrated(session: LiveSession, signal: AbortSignal): Promise<LiveSession> {
  const { engine, ledger } = session;
  let { state } = session;
  for (let tries = 0; state.needsMigrating; tries++) {
    if (signal.aborted || tries === mostTries)
      throw new UserError("The stack's format was not upgraded, so nothing was changed.");
    if (tries === 0) console.error("Upgrading the stack's format first.");
    await awaitTurn(engine, signal, console.error);
    const error = errorOf(
      maskedResult(await engine.repair({ kind: "repair", scope: [], nodes: [] }, signal), ledger.desired),
    );
    if (error) throw new UserError(`The stack's format could not be upgraded: ${error}`);
    state = await engine.readState();
  }
  return { ...session, state, ledger: state.ledger ?? ledger };
}
