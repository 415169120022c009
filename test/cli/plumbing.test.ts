import fc from "fast-check";
import { afterEach, describe, expect, test, vi } from "vitest";
import { parseCopy } from "../../cli/cp/copy.ts";
import { parseEnv } from "../../cli/run/remote.ts";
import { Lines } from "../../cli/shared/lines.ts";
import { Reach } from "../../cloud/ssh/reach.ts";
import { mask } from "../../fleet/secrets.ts";
import { Scene } from "./scene.ts";

test("a secret that holds another is hidden whole", () => {
  expect(mask("db://app1:hunter2@db as app1", ["app1", "db://app1:hunter2@db"])).toBe("[secret] as [secret]");
});

test("output is whole, harmless and masked wherever it is cut in transit", () => {
  const { desired } = new Scene().ledger;
  const bytes = Buffer.from("é \x1b[31mhunter2-hunter2\x1b[0m\r\n\n10%\r99%\r\nlast\x07");
  fc.assert(
    fc.property(fc.array(fc.nat(bytes.length)), (cuts) => {
      const shown = [];
      const lines = new Lines(desired, (some) => shown.push(...some));
      const ends = [...cuts.sort((a, b) => a - b), bytes.length];
      for (const [i, end] of ends.entries()) lines.push(bytes.subarray(ends[i - 1] ?? 0, end));
      lines.end();
      expect(shown).toEqual(["é [secret]", "", "99%", "last"]);
    }),
    { seed: 1 },
  );
});

test.each([
  [["a", "./b:c", ":"], { direction: "up", selectors: [], sources: ["a", "./b:c"], destination: "." }],
  [["a", "d/r,pod:~/x y"], { direction: "up", selectors: ["d/r,pod"], destination: "x y" }],
  [["vm:/a", "vm:b:c", "out"], { direction: "down", selectors: ["vm"], sources: ["/a", "b:c"], destination: "out" }],
])("cp %j", (words, copy) => expect(parseCopy(words)).toMatchObject(copy));

test.each([[["a"]], [["a", "b"]], [["vm:a", "pod:b"]], [["vm:a", "b", "c"]], [["vm:a", "pod:a", "c"]], [["vm:a", ""]]])(
  "cp %j says what would work",
  (words) => expect(() => parseCopy(words)).toThrow(/write/i),
);

test("--env takes a value or passes one on, and repeats no value in an error", () => {
  expect(parseEnv(["A=x=\ny", "B", "C="], { B: "ours" })).toEqual({ A: "x=\ny", B: "ours", C: "" });
  expect(() => parseEnv(["B"], {})).toThrow(/B=VALUE/);
  expect(() => parseEnv(["1A=hunter2"], {})).toThrow(/^(?!.*hunter2)/);
});

describe("dialling", () => {
  afterEach(() => vi.useRealTimers());

  /** Each host answers after its delay, or never. Returns when each one's visit ended, and how. */
  async function dial(hosts: [zone: string, delayMs: number][]) {
    vi.useFakeTimers({ now: 0 });
    const connect = ({ delayMs }, timeoutMs: number) =>
      new Promise((resolve, reject) => {
        if (delayMs < timeoutMs) setTimeout(resolve, delayMs, { close() {} });
        else setTimeout(reject, timeoutMs, new Error("timed out"));
      });
    const reach = new Reach({ connect }, 1000);
    const visits = hosts.map(([zone, delayMs]) =>
      reach.visit({ host: "h", node: { zone }, delayMs }, async () => "answered").catch(() => Date.now()),
    );
    await vi.advanceTimersByTimeAsync(60_000);
    return Promise.all(visits);
  }

  test("a dead host costs a second more than its neighbours, and a distant zone is not taken for dead", async () => {
    expect(
      await dial([
        ["near", 200],
        ["near", Infinity],
        ["far", 4000],
      ]),
    ).toEqual(["answered", 1300, "answered"]);
  });

  test("hosts that wait their turn behind many dead ones are still heard", async () => {
    const ended = await dial(Array.from({ length: 200 }, (_, i) => ["zone", i > 0 && i <= 150 ? Infinity : 200]));
    expect(ended.filter((how) => how === "answered")).toHaveLength(50);
  });
});
