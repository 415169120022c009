// Runs before each test file, and fails the test during which any process has tried to leave loopback.
import { networkInterfaces } from "node:os";
import { afterAll, afterEach, expect, inject } from "vitest";
import { startResolver, takeAttempts } from "./attempts.ts";

if (inject("isOffline")) {
  expect(Object.keys(networkInterfaces()), "this file should have a network of its own").toEqual(["lo"]);
  await startResolver();
  for (const after of [afterEach, afterAll])
    after(() => {
      const attempts = takeAttempts();
      if (attempts.length > 0) throw new Error(`Something tried to leave loopback. It ${attempts.join(", and ")}.`);
    });
}
