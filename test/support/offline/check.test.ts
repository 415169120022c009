// These run only where nothing can get out. The names and addresses are those that are set aside for examples.
import { execFile } from "node:child_process";
import { promisify } from "node:util";
import { describe, expect, inject, test } from "vitest";
import { takeAttempts } from "./attempts.ts";

const shrugOff = (host: string, protocol = "tcp") =>
  promisify(execFile)("bash", ["-c", 'echo >"/dev/$1/$2/443" || true', "bash", protocol, host]);

describe.runIf(inject("isOffline"))("an attempt to leave loopback", () => {
  test.each([
    ["relay.invalid", "tcp", /^looked up relay\.invalid$/],
    ["192.0.2.1", "tcp", /^dialled an outside address/],
    ["192.0.2.1", "udp", /^dialled an outside address/],
  ])("is seen, though its program succeeds: %s over %s", async (host, protocol, seen) => {
    await shrugOff(host, protocol);
    expect(takeAttempts()).toEqual([expect.stringMatching(seen)]);
  });

  test.fails("fails the test that it was made in", () => shrugOff("relay.invalid"));

  test("is not a call that loopback refuses", async () => {
    for (const host of ["localhost", "127.1.2.3"]) await shrugOff(host);
    expect(takeAttempts()).toEqual([]);
  });
});
