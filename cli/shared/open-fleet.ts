import { UserError } from "../../fleet/errors.ts";
import { findBackend } from "../../stack/location.ts";
import { exportState, selectedStack } from "../../stack/pulumi.ts";
import type { LiveSession } from "./connect.ts";

/** Loading Google's client and SSH takes about as long as exporting the state, so they overlap. */
export async function findFleet(stack: string | undefined): Promise<LiveSession | undefined> {
  const [exported, { connect }] = await Promise.all([exportState(stack), import("./connect.ts"), findBackend()]);
  return connect(stack, exported);
}

/** Without a name, the selected stack. */
export async function openFleet(stack: string | undefined): Promise<LiveSession> {
  const session = await findFleet(stack);
  if (!session)
    throw new UserError(
      "This stack has no fleet. Launch one with: tpu-fleet up --confirm\nFor an earlier one's results: tpu-fleet fetch '*' DIR",
    );
  return session;
}

/** For a command that stays, which a later `pulumi stack select` must not turn on another fleet. */
export const openPinnedFleet = async (stack: string | undefined): Promise<LiveSession> =>
  openFleet(stack ?? (await selectedStack()));
