import { expect, test } from "vitest";
import { byAttempt, runsRecorded } from "../../fleet/run-records.ts";

const part = (startedAt, attempt, hostRank, isDone = false) => ({
  ...{ replica: "d/job/0", run: { id: "run" }, hosts: 2 },
  ...{ startedAt, attempt, hostRank, isDone },
});

test("attempts that share a number are told apart, and come in the order of their starts", () => {
  const names = [part(50, 2, 0), part(52, 2, 1), part(50, 2, 0, true), part(30, 3, 0), part(11, 2, 0), part(10, 2, 1)];
  expect(byAttempt(names).map((all) => all.map(({ startedAt }) => startedAt))).toEqual([[10, 11], [30], [50, 50, 52]]);
});

test("halves of two such attempts do not make a finish", () => {
  const first = [part(10, 2, 0, true), part(11, 2, 1)];
  const isFinished = (...second) => runsRecorded([...first, ...second])["d/job/0"][0].finished;
  expect(isFinished(part(50, 2, 0), part(51, 2, 1, true))).toBeUndefined();
  expect(isFinished(part(50, 2, 0, true), part(51, 2, 1, true))).toBe(true);
});
