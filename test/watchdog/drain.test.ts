import { expect, test } from "vitest";
import { systemClock } from "../../control/clock.ts";
import { drain } from "../../control/drain.ts";

test("a job that an older plan starts just after the host was asked is stopped too, and no other can start", async () => {
  const target = { host: "a-1", node: { id: "7", phase: "up" } };
  const host = { generation: 3, jobs: [] };
  const start = (generation) => generation >= host.generation && host.jobs.push({ replica: "d/late/0" });
  const hosts = {
    ask: async () => {
      const report = { node: "7", host: "a-1", unsaved: [], ...structuredClone(host) };
      start(3);
      return new Map([["a-1", { kind: "report", node: "7", report }]]);
    },
    retire: async (_, name, generation) => {
      host.generation = generation;
      host.jobs = host.jobs.filter(({ replica }) => replica !== name);
    },
    save: async () => {},
  };
  const { unsafe } = await drain({ hosts, clock: systemClock }, { slices: {}, generations: { "a-1": 4 } }, [target]);
  expect([unsafe.size, host]).toEqual([0, { generation: 4, jobs: [] }]);
});
