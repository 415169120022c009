// Firewall rules, routers and subnetworks. Every network and subnetwork exists, and no rule is enforced.
import { z } from "zod";
import { parseBody } from "../cloud/spec.ts";
import { type Call, type Route, readJson, routesFrom } from "../http.ts";
import { Collection, type Item, named } from "./collection.ts";
import { API, type ComputeOperations, linkTo, pathFrom } from "./operations.ts";

const firewallBody = named.extend({
  network: z.string(),
  allowed: z.array(z.object({ IPProtocol: z.string(), ports: z.array(z.string()).optional() })).min(1),
  direction: z.string().default("INGRESS"),
  priority: z.number().default(1000),
  disabled: z.boolean().default(false),
  logConfig: z.looseObject({}).default({ enable: false }),
});
const natBody = named.extend({
  type: z.string().default("PUBLIC"),
  endpointTypes: z.array(z.string()).default(["ENDPOINT_TYPE_VM"]),
  enableDynamicPortAllocation: z.boolean().default(false),
  enableEndpointIndependentMapping: z.boolean().default(false),
});
const routerBody = named.extend({ network: z.string(), nats: z.array(natBody).optional() });
const accessBody = z.object({ privateIpGoogleAccess: z.boolean() });

/** Google takes a name or a part of a link, and answers with the whole. */
function withWholeLink(item: Item<{ name: string; network: string }>): object {
  const { network, selfLink } = item;
  const inProject = `projects/${pathFrom(selfLink).split("/")[1]}/global/networks/${network.split("/").at(-1)}`;
  return { ...item, network: linkTo(network.includes("projects/") ? pathFrom(network) : inProject) };
}

export function networkRoutes(operations: ComputeOperations): Route[] {
  const view = withWholeLink;
  const firewalls = new Collection(operations, { collection: "firewalls", scope: "global", body: firewallBody, view });
  const routers = new Collection(operations, { collection: "routers", scope: "regions", body: routerBody, view });
  /** Private Google Access, by a subnetwork's path. A new project has it off. */
  const access = new Map<string, boolean>();

  function getSubnetwork({ params: { path = "", name } }: Call): object {
    return {
      kind: "compute#subnetwork",
      name,
      selfLink: linkTo(path),
      privateIpGoogleAccess: access.get(path) ?? false,
    };
  }

  async function setAccess({ request, params: { path = "", parent = "" } }: Call): Promise<object> {
    access.set(path, parseBody(accessBody, await readJson(request)).privateIpGoogleAccess);
    return operations.start(parent, "setPrivateIpGoogleAccess", path, undefined);
  }

  const subnetwork = `${API}(?<path>(?<parent>projects/[^/]+/regions/[^/]+)/subnetworks/(?<name>[^/]+))`;
  return [
    ...[firewalls, routers].flatMap((each) => [...each.routes(), each.patchRoute()]),
    ...routesFrom([
      ["compute.subnetworks.get", "GET", subnetwork, getSubnetwork],
      ["compute.subnetworks.setPrivateIpGoogleAccess", "POST", `${subnetwork}/setPrivateIpGoogleAccess`, setAccess],
    ]),
  ];
}
