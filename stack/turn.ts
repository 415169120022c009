import { systemClock } from "../control/clock.ts";
import type { Engine } from "../control/ports.ts";
import { tries } from "../control/retry.ts";
import { UserError } from "../fleet/errors.ts";

const patienceMs = 2 * 3_600_000;

/** Waits until no live run holds the stack's lock. */
export async function awaitTurn(
  stack: Pick<Engine, "lockHolder">,
  signal: AbortSignal,
  say: (line: string) => void,
): Promise<void> {
  let holder: string | undefined;
  for await (const _ of tries(systemClock, { firstMs: 500, mostMs: 500, withinMs: patienceMs, signal })) {
    const announced = holder;
    holder = await stack.lockHolder();
    if (!holder) return;
    if (holder !== announced) say(`Waiting for the stack's lock, which ${holder} holds.`);
  }
  throw new UserError(
    `The stack is still locked by ${holder}. If that run is dead, clear its lock with pulumi cancel.`,
  );
}
