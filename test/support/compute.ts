// Compute Engine in a sandbox, over plain HTTP.
import type { Sandbox } from "../../sandbox/client.ts";
import { until } from "./project.ts";

export const computeZone = "us-central1-c";

export function computeApi({ env }: Sandbox, project: string) {
  async function call(method: string, path: string, body?: object) {
    const url = `${env.GOOGLE_COMPUTE_CUSTOM_ENDPOINT}${path.startsWith("projects/") ? "" : `projects/${project}/`}${path}`;
    const headers = { Authorization: `Bearer ${env.GOOGLE_OAUTH_ACCESS_TOKEN}` };
    const answer = JSON.parse(await (await fetch(url, { method, headers, body: JSON.stringify(body) })).text());
    if (answer.error) throw new Error(JSON.stringify(answer.error));
    return answer;
  }
  const names = async (path: string) => ((await call("GET", path)).items ?? []).map(({ name }) => name as string);
  return {
    call,
    async change(method: string, path: string, body?: object) {
      const operation = (await call(method, path, body)).selfLink.replace(/^.*?(?=projects\/)/, "");
      await until(async () => (await call("GET", operation)).status === "DONE" || Promise.reject(operation));
    },
    /** The names of all four kinds. */
    async everything(zone = computeZone) {
      return {
        vms: await names(`zones/${zone}/instances`),
        groups: await names(`zones/${zone}/instanceGroupManagers`),
        templates: await names("global/instanceTemplates"),
        policies: await names(`regions/${zone.replace(/-[^-]+$/, "")}/resourcePolicies`),
      };
    },
  };
}

export const nothing = { vms: [], groups: [], templates: [], policies: [] };
