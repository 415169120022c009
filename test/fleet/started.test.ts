import { expect, test } from "vitest";
import { startedBy } from "../../fleet/started.ts";
import { finishedRuns, Planner, repair, vms } from "./planning.ts";

const roles = { one: { command: "one" }, two: { command: "two" } };

/** What a second up starts, after a first of `roles`. */
function startedAfter(change: object, { finished = [], only = [], pool = {} } = {}) {
  const planner = new Planner();
  planner.up({ quota: { a: vms(3) }, roles });
  // The second names the nodes that the first has made.
  planner.up({ quota: { a: vms(3) }, roles });
  const before = planner.ledger;
  const learnt = { ...repair, runs: finishedRuns(finished, planner.ledger.desired) };
  planner.up({ quota: { a: { ...vms(3), ...pool } }, roles: { ...roles, ...change } }, { learnt });
  return startedBy(before, planner.ledger, only);
}

test("an up has started the replicas that are new or edited", () => {
  expect(startedAfter({ one: { command: "edited" } })).toEqual(["d/one/0"]);
  expect(startedAfter({ two: { command: "two", count: 2 } })).toEqual(["d/two/1"]);
  expect(startedAfter({ one: { command: "edited" } }, { finished: ["d/one/0"] })).toEqual(["d/one/0"]);
  expect(startedAfter({}, { pool: { env: { A: "b" } } })).toEqual(["d/one/0", "d/two/0"]);
});

test("it has not started those that run on, that it finds finished, or that it does not name", () => {
  expect(startedAfter({ one: { command: "one", restarts: 1 } })).toEqual([]);
  expect(startedAfter({}, { finished: ["d/one/0"] })).toEqual([]);
  expect(startedAfter({ one: { command: "edited" } }, { only: ["other"] })).toEqual([]);
});
