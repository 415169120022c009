// What is made of the engine's events.
import { afterEach, expect, test, vi } from "vitest";
import { isFault } from "../../control/run.ts";
import { RunEvents } from "../../stack/events.ts";
import { types } from "../../stack/resources.ts";

const urnOf = (slice) => `urn:pulumi:test::p::${types.fleet}$${types.slice}$${types.group}::${slice}`;
const step = (slice, op) => ({
  metadata: { urn: urnOf(slice), type: types.group, op, old: { custom: true }, new: null },
});
const error = (urn, message) => ({ diagnosticEvent: { urn, message: `error: ${message}\n`, severity: "error" } });

function listen() {
  const shown: string[] = [];
  const events = new RunEvents({ onMessage: (text) => shown.push(text) });
  return { events, shown, hear: (event) => events.take(JSON.stringify(event)) };
}

afterEach(() => void vi.useRealTimers());

test.each([
  ["create", "There is no more capacity in the zone", false],
  ["create-replacement", "timeout while waiting for state to become 'DONE' (last state: 'RUNNING')", false],
  ["create", "googleapi: Error 403: Required 'compute.instanceGroupManagers.create' permission", true],
  ["delete", "An internal error has occurred", true],
  ["delete-replaced", "timeout while waiting for state to become 'DONE'", true],
  ["import", "resource does not exist", true],
  [undefined, "resource 'a-1' has a problem: no more capacity", true],
])("a failed %s that says %j fails up: %s", (op, message, fails) => {
  const { events, shown, hear } = listen();
  hear(error(urnOf("a-1"), message));
  if (op) hear({ resOpFailedEvent: step("a-1", op) });
  hear(error("", "update failed"));
  expect(events.failures).toMatchObject([{ slice: "a-1", message }]);
  expect([events.failures.some(isFault), events.wasOvertaken, shown]).toEqual([fails, false, []]);
});

test("a run whose replacement cannot begin has stalled only once its other steps have ended", () => {
  vi.useFakeTimers();
  const { events, hear } = listen();
  const hasStalled = () => vi.advanceTimersByTime(600_000) && events.stalled.aborted;
  hear({ resOpFailedEvent: step("a-1", "create") });
  expect(hasStalled()).toBe(false);
  hear({ resOpFailedEvent: step("a-2", "delete-replaced") });
  hear({ resourcePreEvent: step("a-3", "create") });
  expect(hasStalled()).toBe(false);
  hear({ resOutputsEvent: step("a-3", "create") });
  expect(hasStalled()).toBe(true);
});
