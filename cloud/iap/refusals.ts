// What the relay's refusals mean, and whose fault they are.
import { SshError } from "../../fleet/errors.ts";
import { iapFirewallRule } from "../../fleet/host-status.ts";
import { signIn } from "../login.ts";

export const closeCodes = {
  normal: 1000,
  lost: 1006,
  unreached: 4003,
  staleToken: 4004,
  writeFailed: 4009,
  readFailed: 4010,
  forbidden: 4033,
  noSuchVm: 4047,
} as const;

export class TunnelError extends SshError {
  constructor(
    fault: "silent" | "blocked",
    message: string,
    /** Whether the relay may still hold the session, for another connection to take up. */
    readonly isPassing = false,
  ) {
    super(fault, message);
  }
}

const forbidden = (code: number): TunnelError =>
  new TunnelError("blocked", `IAP refuses this account (${code}): grant it roles/iap.tunnelResourceAccessor`);

export const outage = (why: string): TunnelError => new TunnelError("blocked", `IAP cannot be used (${why})`, true);

/** A dead host and a missing rule look alike from here, so the watchdog goes by the host's pulse. */
export const unreached = (why: string): TunnelError =>
  new TunnelError("silent", `no answer through IAP (${why}); if the host is up, ${iapFirewallRule}`);

export function refusalAtHandshake(status: number): TunnelError {
  if (status === 401) return new TunnelError("blocked", `IAP does not accept the Google login (401). ${signIn}`);
  return status === 403 ? forbidden(status) : outage(`it answered ${status}`);
}

export function refusalAtClose(code: number, reason: string): TunnelError {
  const said = `${code} ${reason}`.trim();
  switch (code) {
    case closeCodes.unreached:
    case closeCodes.writeFailed:
    case closeCodes.readFailed:
      return unreached(said);
    case closeCodes.noSuchVm:
      return new TunnelError("silent", `IAP finds no such VM (${said})`);
    case closeCodes.forbidden:
      return forbidden(code);
    case closeCodes.staleToken:
      return new TunnelError("blocked", `IAP wants a new token (${code}). ${signIn}`, true);
    case closeCodes.lost:
      return outage(reason || "the connection was lost");
    default:
      return new TunnelError("blocked", `IAP closed the tunnel (${said})`);
  }
}
