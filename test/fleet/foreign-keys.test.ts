import { expect, test } from "vitest";
import { foreignPoolKeys, foreignRoleKeys } from "../../fleet/config/foreign-keys.ts";
import { parseConfig } from "../../fleet/config/parse.ts";
import { sectionKeys } from "../../fleet/config/schema.ts";

test.each([
  [{ use_spot: true }, {}, "use_spot is true: write `capacity: spot`"],
  [{ accelerators: "tpu-v3-8" }, {}, "write `acceleratorType`"],
  [{ run: "x" }, {}, "write `command` in a role"],
  [{}, { run: "x" }, 'run is "x": write `command`'],
  [{}, { envs: { A: 1 } }, "envs: write `env`"],
  [{}, { use_spot: true }, "write `capacity: spot` in a pool"],
])("%j in a pool and %j in a role get our key", (pool, role, fix) => {
  const quota = { a: { acceleratorType: "v3-8", zone: "europe-west4-a", ...pool } };
  expect(() => parseConfig({ quota, deployments: { d: { roles: { r: { command: "x", ...role } } } } })).toThrow(fix);
});

test("every key that is suggested exists", () => {
  for (const fix of Object.values({ ...foreignPoolKeys, ...foreignRoleKeys }))
    expect([...sectionKeys.pool, ...sectionKeys.role]).toContain(/`(\w+)/.exec(fix)[1]);
});
