// Secret Manager.
import { z } from "zod";
import { ApiError, alreadyExists, notFound } from "../cloud/errors.ts";
import { parseBody } from "../cloud/spec.ts";
import { type Call, type Route, readJson, routesFrom } from "../http.ts";
import type { Iam } from "./iam.ts";

const secretBody = z.object({ replication: z.looseObject({}) });
const versionBody = z.object({ payload: z.object({ data: z.base64().min(1) }) });

interface Version {
  readonly name: string;
  /** Absent once it is destroyed. */
  data?: string;
}

export function secretRoutes(iam: Iam): Route[] {
  const secrets = new Map<string, { shown: object; versions: Version[] }>();

  function find({ params: { secret = "" } }: Call): { shown: object; versions: Version[] } {
    const found = secrets.get(secret);
    if (!found) throw notFound(secret);
    return found;
  }

  const versionsOf = (call: Call): Version[] => find(call).versions;

  function versionOf(call: Call): Version {
    const { secret, version } = call.params;
    const found = versionsOf(call).at(version === "latest" ? -1 : Number(version) - 1);
    if (!found) throw notFound(`${secret}/versions/${version}`);
    return found;
  }

  const described = ({ name, data }: Version): object => ({ name, state: data ? "ENABLED" : "DESTROYED" });

  async function create({ request, query, params: { project } }: Call): Promise<object> {
    const name = `projects/${project}/secrets/${query.get("secretId")}`;
    const body = parseBody(secretBody, await readJson(request));
    if (secrets.has(name)) throw alreadyExists(name);
    secrets.set(name, { shown: { name, ...body }, versions: [] });
    return { name, ...body };
  }

  function remove(call: Call): void {
    const { secret = "" } = call.params;
    if (!secrets.delete(secret)) throw notFound(secret);
    iam.forget(secret);
  }

  async function addVersion(call: Call): Promise<object> {
    const { data } = parseBody(versionBody, await readJson(call.request)).payload;
    const version = { name: `${call.params.secret}/versions/${versionsOf(call).length + 1}`, data };
    versionsOf(call).push(version);
    return described(version);
  }

  function undestroyed(call: Call): Version {
    const found = versionOf(call);
    if (!found.data) throw new ApiError("FAILED_PRECONDITION", `Secret Version [${found.name}] is in DESTROYED state.`);
    return found;
  }

  function access(call: Call): object {
    const { name, data } = undestroyed(call);
    return { name, payload: { data } };
  }

  const secret = "/secretmanager/v1/(?<secret>projects/[^/]+/secrets/[^/:]+)";
  const version = `${secret}/versions/(?<version>latest|[1-9]\\d*)`;
  return routesFrom([
    ["secrets.create", "POST", "/secretmanager/v1/projects/(?<project>[^/]+)/secrets", create],
    ["secrets.get", "GET", secret, (call) => find(call).shown],
    ["secrets.delete", "DELETE", secret, remove],
    ["secrets.addVersion", "POST", `${secret}:addVersion`, addVersion],
    ["secrets.getVersion", "GET", version, (call) => described(versionOf(call))],
    ["secrets.enable", "POST", `${version}:enable`, (call) => described(undestroyed(call))],
    ["secrets.access", "GET", `${version}:access`, access],
    [
      "secrets.destroy",
      "POST",
      `${version}:destroy`,
      (call) => described(Object.assign(versionOf(call), { data: "" })),
    ],
  ]);
}
