import { expect, test } from "vitest";
import { oldRulesOf } from "../../fleet/old-rules.ts";
import { rolesOf } from "../../fleet/roles.ts";
import { desiredOf } from "../simulation/model/world.ts";
import { launches } from "./launches.ts";
import { vms } from "./planning.ts";

const desiredWith = (role = {}, pool = {}, token = "old-token") => ({
  ...desiredOf({
    quota: { a: vms(2, pool) },
    secrets: { TOKEN: token },
    deployments: { d: { roles: { r: { command: "work", secrets: ["TOKEN"], ...role } } } },
  }),
  oldRules: { "d/r": "all" },
});

test.each([
  ["no edit", desiredWith(), "all"],
  ["an edit that restarts nothing", desiredWith({ count: 2, restarts: 9, onError: "dmesg" }), "all"],
  ["a new secret", desiredWith({}, {}, "new-token"), "files"],
  ["its pool's env", desiredWith({}, { env: { A: "~/a" } }), "files"],
  ["its command", desiredWith({ command: "other" }), undefined],
  ["its code", { ...desiredWith(), snapshots: { "d/r": { bucket: "b", object: "new" } } }, undefined],
])("after %s, a role of 0.1.0 keeps what it must", (_, desired, rules) => {
  expect(oldRulesOf(rolesOf(desired.config)[0], desired, desiredWith())).toBe(rules);
});

test("a job's spec has the new rules unless its role has the old, and only its own secrets", () => {
  const specWith = (desired) => launches({ a: vms(1) }, { r: { env: { KEY: "mine" } } }, { desired }).specs[0];
  const secrets = ["mine", "another role's"];
  expect(specWith({ secrets, commits: { "d/r": "abc-dirty" } })).toMatchObject({
    ...{ version: 2, strict: true, secrets: ["mine"] },
    env: { FLEET_COMMIT: "abc-dirty" },
  });
  expect(specWith({ secrets, oldRules: { "d/r": "all" } })).toMatchObject({ version: 1, strict: false, secrets: [] });
  expect(specWith({ commits: { "d/r": "abc" } }).hash).toBe(specWith({}).hash);
});
