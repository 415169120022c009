// Who holds the stack's lock. A watchdog's view is a poll behind, and leaves out the watchdog's own repair.
import { span } from "../../fleet/text.ts";
import { harmless } from "../../host/terminal-text.ts";
import type { Backend } from "../../stack/backend.ts";
import type { Status } from "./format.ts";

export async function readLock(backend: Backend): Promise<Pick<Status, "lockedBy" | "lock">> {
  const held = await backend.heldLock();
  if (!held) return { lockedBy: null, lock: null };
  const { holder, since, run } = held;
  const lock = {
    run: run ? harmless(run) : null,
    since: since ? new Date(since).toISOString() : null,
    ageSeconds: since ? Math.max(0, Math.round((Date.now() - since) / 1000)) : null,
  };
  return { lockedBy: harmless(holder), lock };
}

export function lockLines({ lockedBy, lock }: Pick<Status, "lockedBy" | "lock">): string[] {
  if (!lockedBy) return [];
  const { run, ageSeconds = null } = lock ?? {};
  const age = ageSeconds === null ? "" : ` for ${span(ageSeconds * 1000)}`;
  // The lock of a run that tpu-fleet has started is cleared without anyone's help.
  const advice = age && !run?.startsWith("tpu-fleet") ? " If that run is dead: pulumi cancel" : "";
  return [`The stack's lock has been held${age} by ${lockedBy}${run ? `, for a ${run}` : ""}.${advice}`];
}
