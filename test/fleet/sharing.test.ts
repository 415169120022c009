import { describe, expect, test } from "vitest";
import { authorsAfter, describeAuthors, lastApplied, rollbacks } from "../../fleet/authors.ts";
import { onlySelected } from "../../fleet/partial.ts";

const job = (command: string, more = {}) => ({ roles: { r: { command, pool: "a", ...more } } });
const fileOf = (deployments: object, count = 2, more = {}) => ({ quota: { a: { count } }, deployments, ...more });

/** A stack that people apply their files to, a minute apart. */
class Lab {
  desired;
  now = 0;

  up(name: string, written: object, { only = [], code = "", overwrite = false, folder = "/lab" } = {}) {
    const before = this.desired;
    const { taken, ...merged } = onlySelected(only, { written, secrets: [] }, before);
    const isShipped = only.length === 0 || only.includes("d");
    const snapshots = code ? { "d/r": { bucket: "b", object: code } } : {};
    const after = { ...merged, snapshots: isShipped ? snapshots : (before?.snapshots ?? {}) };
    this.now += 60_000;
    const edit = { before, after, taken, author: { name, folder }, now: this.now };
    const undone = rollbacks(edit);
    if (undone.length === 0 || overwrite) this.desired = { ...after, authors: authorsAfter(edit) };
    return undone.join("\n");
  }
}

describe("an up from an older file", () => {
  const first = fileOf({ d: job("one") });

  test("is refused where it would remove or roll back a colleague's work, pools and secrets included", () => {
    const lab = new Lab();
    lab.up("ann", { ...first, secrets: { TOKEN: "old-secret" } });
    expect(lab.up("bob", fileOf({ d: job("two"), e: job("e") }, 4, { secrets: { TOKEN: "new-secret" } }))).toBe("");
    expect(lab.up("ann", { ...first, secrets: { TOKEN: "old-secret" } }).split("\n")).toEqual([
      "it would roll back tpu-fleet:quota.a (count), which bob changed 60s ago",
      "it would roll back tpu-fleet:deployments.d (roles.r.command), which bob changed 60s ago",
      "it would remove tpu-fleet:deployments.e, which bob applied 60s ago",
      "it would roll back tpu-fleet:secrets.TOKEN, which bob changed 60s ago",
    ]);
    expect(JSON.stringify(lab.desired.authors)).not.toContain("-secret");
  });

  test("is refused for older code, however many edits ago, and from a copy that has never run up", () => {
    const lab = new Lab();
    lab.up("bob", first, { code: "v0" });
    lab.up("ann", first, { code: "v1" });
    for (let edit = 2; edit < 100; edit++) expect(lab.up("bob", first, { code: `v${edit}` })).toBe("");
    expect(lab.up("ann", first, { code: "v1" })).toContain("(the files in roles.r.workdir), which bob changed");
    for (const code of ["v0", "v1", "v98"]) expect(lab.up("cy", first, { code })).toContain("bob");
    expect(JSON.stringify(lab.desired.authors).length).toBeLessThan(2000);
  });

  test("does not bring back what a colleague has removed", () => {
    const lab = new Lab();
    lab.up("ann", fileOf({ d: job("one"), e: job("e") }));
    expect(lab.up("bob", first, { overwrite: true })).toContain("remove tpu-fleet:deployments.e, which ann");
    expect(lab.up("ann", fileOf({ d: job("one"), e: job("e") }))).toContain("bring back tpu-fleet:deployments.e");
  });

  test("is told from a colleague's under the same name by its folder", () => {
    const lab = new Lab();
    lab.up("root", first);
    lab.up("root", fileOf({ d: job("two") }), { folder: "/other" });
    expect(lab.up("root", first)).toContain("root (in /other)");
  });

  test("is refused over a fleet from before authors were recorded, once a colleague has changed it", () => {
    const lab = new Lab();
    lab.desired = { written: first, snapshots: {}, secrets: [] };
    lab.up("ann", first);
    expect(lab.desired.authors).toBeUndefined();
    lab.up("bob", fileOf({ d: job("one") }, 4));
    expect(lab.up("ann", first)).toContain("quota.a (count)");
  });
});

test("whoever works alone, edits onward or has applied a colleague's change is not refused", () => {
  const lab = new Lab();
  for (const file of [fileOf({ d: job("one") }), fileOf({}, 4), fileOf({ d: job("one") })])
    expect(lab.up("ann", file)).toBe("");
  const bobs = fileOf({ d: job("one"), e: job("e") }, 6);
  lab.up("bob", bobs);
  expect(lab.up("ann", { ...bobs, quota: { a: { count: 8 } } })).toBe("");
  expect(lab.up("ann", fileOf({ d: job("one") }))).toBe("");
});

test("the same up again records nothing, and an unchanged part keeps its author", () => {
  const lab = new Lab();
  lab.up("ann", fileOf({ d: job("one") }));
  const both = fileOf({ d: job("one"), e: job("e") });
  for (const name of ["bob", "ann"]) lab.up(name, both);
  const stored = JSON.stringify(lab.desired.authors);
  for (const name of ["bob", "ann"]) lab.up(name, both);
  lab.up("bob", both, { only: ["e"] });
  expect(JSON.stringify(lab.desired.authors)).toBe(stored);
  expect(describeAuthors(lastApplied(lab.desired), lab.now)).toEqual([
    "Last applied by ann: d, pool a (5m ago)",
    "Last applied by bob: e (4m ago)",
  ]);
});

describe("up with names", () => {
  const stored = fileOf({ d: job("one", { secrets: ["HF"] }) }, 2, { secrets: { HF: "hers" }, limits: {} });
  const before = { written: stored, secrets: ["hers"] };
  const merge = (names, written, secrets = []) => onlySelected(names, { written, secrets }, before);

  test("takes the pools and secrets that those alone use, and says what it passes over", () => {
    const e = job("e", { pool: ["a", "b"], secrets: ["HF", "WB"] });
    const file = {
      quota: { a: { count: 0 }, b: { count: 1 }, c: { count: 1 } },
      deployments: { d: "broken", e },
      secrets: { HF: "his", WB: "own" },
      limits: { expires: "2020-01-01" },
    };
    expect(merge(["e"], file, ["his", "own"])).toMatchObject({
      secrets: ["hers", "own"],
      passedOver: ["quota.a", "quota.c", "secrets.HF", "limits"],
    });
    expect(merge(["e"], file).written).toEqual({
      quota: { a: { count: 2 }, b: { count: 1 } },
      deployments: { ...stored.deployments, e },
      secrets: { HF: "hers", WB: "own" },
      limits: {},
    });
  });

  test("leaves the one pool of a role that names none", () => {
    const written = fileOf({ d: { roles: { r: { command: "one" } } } });
    const file = { written: fileOf({ e: job("e") }, 0), secrets: [] };
    expect(onlySelected(["e"], file, { written, secrets: [] }).written).toMatchObject({ quota: written.quota });
  });

  test("removes one that the file lacks, and refuses one that no one has", () => {
    expect(merge(["d"], fileOf({})).written).toEqual({ ...stored, deployments: {} });
    expect(() => merge(["dd"], fileOf({}))).toThrow('there is no deployment "dd": did you mean d?');
    expect(() => merge(["dd/r"], fileOf({}))).toThrow('there is no deployment "dd": did you mean d?');
  });

  test("on a new stack, leaves the others out", () => {
    const file = { written: fileOf({ d: job("one"), e: job("e") }), secrets: [] };
    expect(onlySelected(["e"], file, undefined).written).toEqual(fileOf({ e: job("e") }));
  });
});
