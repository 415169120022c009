// What `bootstrap` asks of a project, besides storage and Compute Engine. Every API works, enabled or not.
import { z } from "zod";
import { parseBody } from "../cloud/spec.ts";
import type { Conditions } from "../conditions.ts";
import { type Call, type Route, readJson, routesFrom } from "../http.ts";
import type { Iam } from "./iam.ts";
import { projectNumber } from "./number.ts";
import { secretRoutes } from "./secrets.ts";

const testBody = z.object({ permissions: z.array(z.string()).max(100) });
const batchBody = z.object({ serviceIds: z.array(z.string()).min(1).max(20) });

export function projectRoutes(iam: Iam, conditions: Conditions): Route[] {
  /** Each as `PROJECT/SERVICE`. */
  const enabled = new Set<string>();
  const described = (project: string, name: string): object => ({
    name: `projects/${projectNumber(project)}/services/${name}`,
    config: { name },
    state: enabled.has(`${project}/${name}`) ? "ENABLED" : "DISABLED",
  });

  /** Only those that are enabled, which is all that Pulumi's provider asks for. */
  function list({ params: { project = "" } }: Call): object {
    const names = [...enabled].flatMap((each) =>
      each.startsWith(`${project}/`) ? each.slice(project.length + 1) : [],
    );
    return { services: names.length > 0 ? names.map((name) => described(project, name)) : undefined };
  }

  async function enable({ request, params: { project = "", name } }: Call): Promise<object> {
    const names = name ? [name] : parseBody(batchBody, await readJson(request)).serviceIds;
    for (const each of names) enabled.add(`${project}/${each}`);
    const services = names.map((each) => described(project, each));
    return {
      name: "operations/noop.DONE_OPERATION",
      done: true,
      response: name ? { service: services[0] } : { services },
    };
  }

  function getProject({ params: { project = "" } }: Call): object {
    return { projectId: project, name: project, projectNumber: projectNumber(project), lifecycleState: "ACTIVE" };
  }

  async function test({ request }: Call): Promise<object> {
    const asked = parseBody(testBody, await readJson(request)).permissions;
    const held = asked.filter((permission) => !conditions.settings.lackedPermissions.includes(permission));
    return held.length > 0 ? { permissions: held } : {};
  }

  const services = "/serviceusage/v1/projects/(?<project>[^/]+)/services";
  const service = `${services}/(?<name>[^/:]+)`;
  return [
    ...iam.routes(),
    ...secretRoutes(iam),
    ...routesFrom([
      ["services.list", "GET", services, list],
      ["services.get", "GET", service, ({ params: { project = "", name = "" } }) => described(project, name)],
      ["services.batchEnable", "POST", `${services}:batchEnable`, enable],
      ["services.enable", "POST", `${service}:enable`, enable],
      ["projects.get", "GET", "/resourcemanager/v1/projects/(?<project>[^/:]+)", getProject],
      ["projects.testIamPermissions", "POST", "/resourcemanager/v1/projects/[^/:]+:testIamPermissions", test],
    ]),
  ];
}
