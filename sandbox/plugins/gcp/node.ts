import { changesBetween, filterEntries, isObject, omit, type Properties, pick } from "../properties.ts";
import { CONFLICTS, INPUTS } from "./inputs.ts";

export const ATTRIBUTION_LABEL = "goog-pulumi-provisioned";

const MAPS = ["labels", "metadata", "effectiveLabels", "pulumiLabels"];
const PATCHABLE = ["description", "dataDisks", "metadata", "tags", "labels"];
/** Inputs that the API spells as Pulumi does. */
const VERBATIM = INPUTS.filter((key) => !["name", "project", "zone", "labels", "deletionPolicy"].includes(key));
/** Outputs that only the server sets, and that are kept as it reports them. */
export const REPORTED = [
  "state",
  "health",
  "healthDescription",
  "apiVersion",
  "queuedResource",
  "multisliceNode",
  "symptoms",
];

export interface Address {
  readonly project: string;
  readonly zone: string;
  readonly name: string;
}

export function nodeId({ project, zone, name }: Address): string {
  return `projects/${project}/locations/${zone}/nodes/${name}`;
}

/** Accepts the full id, `project/zone/name`, `zone/name` and `name`. */
export function parseNodeId(id: string, defaults: Partial<Address>): Address {
  const parts = /^projects\/([^/]+)\/locations\/([^/]+)\/nodes\/([^/]+)$/.exec(id)?.slice(1) ?? id.split("/");
  const [name, zone = defaults.zone, project = defaults.project] = parts.toReversed();
  if (parts.length > 3 || !name) throw new Error(`Import id "${id}" doesn't match any of the accepted formats`);
  return addressOf({ name, zone, project });
}

export function addressOf({ project, zone, name }: Properties): Address {
  if (!project) throw new Error("project: required field is not set");
  if (!zone) throw new Error("Cannot determine zone: set in this resource, or set provider-level zone");
  return { project: String(project), zone: String(zone), name: String(name) };
}

export function mapOf(value: unknown): Properties {
  return isObject(value) ? value : {};
}

/** To Terraform, false, 0, "" and an empty list or map are the same as absent. An empty block is not. */
export function withoutZeros(block: Properties): Properties {
  const clean = (value: unknown): unknown => {
    if (Array.isArray(value)) return value.map(clean);
    return isObject(value) ? withoutZeros(value) : value;
  };
  const entries = Object.entries(block).flatMap(([key, value]) => {
    if (MAPS.includes(key)) return isEmpty(value) ? [] : [[key, value]];
    return isEmpty(value) && !isObject(value) ? [] : [[key, clean(value)]];
  });
  return Object.fromEntries(entries);
}

function isEmpty(value: unknown): boolean {
  return !value || (typeof value === "object" && Object.keys(value).length === 0);
}

function withoutEmpty(properties: Properties): Properties {
  return filterEntries(withoutZeros(properties), (_, value) => !isEmpty(value));
}

/** The API's form of planned outputs. */
export function toNode(planned: Properties): Properties {
  const { email, scopes } = mapOf(planned.serviceAccount);
  return withoutEmpty({
    ...pick(planned, ["name", ...VERBATIM]),
    labels: planned.effectiveLabels,
    serviceAccount: { email, scope: scopes },
  });
}

/** A field that is in the mask and not in the body is cleared. */
export function patchFor(outputs: Properties, planned: Properties): { mask: string[]; body: Properties } {
  const [before, after] = [toNode(outputs), toNode(planned)];
  const mask = PATCHABLE.filter((field) => changesBetween(before[field], after[field]).length > 0);
  return { mask, body: pick(after, mask) };
}

/** The outputs of a node. `known` says which of its labels are the program's, and is empty for an import. */
export function toOutputs(node: Properties, address: Address, known: Properties): Properties {
  const labels = mapOf(node.labels);
  const { email, scope } = mapOf(node.serviceAccount);
  const endpoints = Array.isArray(node.networkEndpoints) ? node.networkEndpoints.map(mapOf) : [];
  return {
    description: "",
    health: "",
    healthDescription: "",
    queuedResource: "",
    multisliceNode: false,
    symptoms: [],
    ...withoutEmpty({
      ...pick(node, VERBATIM),
      ...pick(node, REPORTED),
      serviceAccount: { email, scopes: scope },
      labels: pick(labels, Object.keys(mapOf(known.labels))),
    }),
    ...address,
    networkEndpoints: endpoints.map(({ ipAddress = "", port = 0, accessConfig }) => ({
      ipAddress,
      port,
      accessConfigs: isEmpty(accessConfig) ? [] : [accessConfig],
    })),
    effectiveLabels: labels,
    pulumiLabels: pick(labels, Object.keys(mapOf(known.pulumiLabels))),
    deletionPolicy: known.deletionPolicy ?? "DELETE",
  };
}

export function importedInputs(outputs: Properties): Properties {
  const inputs = withoutEmpty(pick(outputs, INPUTS));
  const losers = CONFLICTS.filter(([winner]) => winner in inputs).map(([, loser]) => loser);
  return omit(inputs, ["labels", ...losers]);
}

/** A refresh updates the inputs that are there, at every depth, and adds none. */
export function refreshedInputs(inputs: Properties, outputs: Properties): Properties {
  const entries = Object.entries(inputs).flatMap(([key, input]) => {
    const output = outputs[key];
    if (key === "__defaults") return [[key, input]];
    if (output === undefined) return isEmpty(input) ? [[key, input]] : [];
    return [[key, isObject(input) && isObject(output) ? refreshedInputs(input, output) : output]];
  });
  return Object.fromEntries(entries);
}
