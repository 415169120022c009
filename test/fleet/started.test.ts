import { expect, test } from "vitest";
import { gangsOf } from "../../fleet/gangs.ts";
import { isStagedInPlace, startedBy } from "../../fleet/started.ts";
import { marksOf, Planner, repair, vms } from "./planning.ts";

const roles = { one: { command: "one" }, two: { command: "two" } };

/** What a second up starts, after a first of `roles`. */
function startedAfter(change: object, { finished = [], only = [], pool = {} } = {}) {
  const planner = new Planner();
  planner.up({ quota: { a: vms(3) }, roles });
  const before = { ledger: planner.ledger, applied: { attempts: new Map(planner.applied.attempts) } };
  const learnt = { ...repair, finished: marksOf(finished, planner.ledger.desired) };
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

test("a tried edit starts ahead of Pulumi only where no other copy, and nothing else, can be running", () => {
  const planner = new Planner();
  planner.up({ quota: { a: vms(1) }, roles: { one: roles.one } });
  const { ledger } = planner;
  const staged = { replica: "d/one/0", hash: "new", state: "staged" };
  const mayStart = ({ jobs = [staged], after = {}, needs = [] }) => {
    const gang = { ...gangsOf(ledger).get("d/one/0"), needs };
    const view = { gang, hash: "new", state: "pending", targets: [{ host: "a-1", node: { id: "1" } }] };
    const statuses = new Map([["a-1", { node: "1", kind: "report", report: { host: "a-1", node: "1", jobs } }]]);
    return isStagedInPlace(view, { ...ledger, ...after }, statuses);
  };
  expect(mayStart({})).toBe(true);
  expect(mayStart({ after: { pendingStops: [{ replica: "d/one/0", hosts: ["a-1"] }] } })).toBe(true);
  const doubts = [
    { jobs: [{ ...staged, hash: "old" }] },
    { jobs: [staged, { replica: "d/two/0", state: "running" }] },
    { after: { pendingStops: [{ replica: "d/one/0", hosts: ["a-2"] }] } },
    { after: { pendingStops: [{ replica: "*" }] } },
    { needs: ["d/two/0"] },
  ];
  expect(doubts.filter(mayStart)).toEqual([]);
});
