import type { SshFault } from "./host-status.ts";

/** Something the user can put right. It is shown as its message alone; any other error is our bug and keeps its stack. */
export class UserError extends Error {}

/** The stack has been renamed or removed. */
export class StackGone extends UserError {}

export class ApiError extends UserError {
  constructor(
    /** Absent if no answer came. */
    readonly status: number | undefined,
    message: string,
  ) {
    super(message);
  }
}

export class SshError extends UserError {
  constructor(
    readonly fault: SshFault,
    message: string,
  ) {
    super(message);
  }
}

export function refusal(reasons: readonly string[]): UserError {
  return new UserError(["Nothing was changed, because:", ...reasons.slice(0, 20).map((why) => `  ${why}`)].join("\n"));
}

export function messageOf(error: unknown): string {
  return error instanceof Error ? error.message : String(error);
}
