// What `bootstrap` asks of a project, besides storage and Compute Engine. Every API works, enabled or not.
import { z } from "zod";
import { parseBody } from "../cloud/spec.ts";
import type { Conditions } from "../conditions.ts";
import { type Call, type Route, readJson, routesFrom } from "../http.ts";
import type { Iam } from "./iam.ts";
import { secretRoutes } from "./secrets.ts";

const testBody = z.object({ permissions: z.array(z.string()).max(100) });

export function projectRoutes(iam: Iam, conditions: Conditions): Route[] {
  const enabled = new Set<string>();
  const stateOf = ({ params: { name = "" } }: Call): object => ({
    name,
    state: enabled.has(name) ? "ENABLED" : "DISABLED",
  });

  function enable(call: Call): object {
    enabled.add(call.params.name ?? "");
    return { name: "operations/noop.DONE_OPERATION", done: true, response: { service: stateOf(call) } };
  }

  async function test({ request }: Call): Promise<object> {
    const asked = parseBody(testBody, await readJson(request)).permissions;
    const held = asked.filter((permission) => !conditions.settings.lackedPermissions.includes(permission));
    return held.length > 0 ? { permissions: held } : {};
  }

  const service = "/serviceusage/v1/(?<name>projects/[^/]+/services/[^/:]+)";
  return [
    ...iam.routes(),
    ...secretRoutes(iam),
    ...routesFrom([
      ["services.get", "GET", service, stateOf],
      ["services.enable", "POST", `${service}:enable`, enable],
      ["projects.testIamPermissions", "POST", "/resourcemanager/v1/projects/[^/:]+:testIamPermissions", test],
    ]),
  ];
}
