// Checks what a client asks for, and fills in what Google would.
import { z } from "zod";
import { badRequest, badTpuRequest } from "./errors.ts";
import { type Shape, shapeOfConfig, shapeOfType } from "./shapes.ts";

export interface Location {
  project: string;
  zone: string;
}

export const ZONE = /^[a-z]+-[a-z]+\d+-[a-z][a-z0-9]*$/;
export const PROJECT_NUMBER = "123456789012";
const NAME = /^[a-z]([-a-z0-9]{0,61}[a-z0-9])?$/;
const PUBSUB_SCOPE = "https://www.googleapis.com/auth/pubsub";

export function regionOf(zone: string): string {
  return zone.slice(0, zone.lastIndexOf("-"));
}

export function pathOf({ project, zone }: Location, collection: string, name: string): string {
  return `projects/${project}/locations/${zone}/${collection}/${name}`;
}

/** Google's Node client sends enums as numbers. */
function protoEnum(names: Record<number, string>): z.ZodType<string> {
  return z.preprocess((value) => (typeof value === "number" ? names[value] : value), z.enum(Object.values(names)));
}

const network = z.object({
  network: z.string().optional(),
  subnetwork: z.string().optional(),
  enableExternalIps: z.boolean().optional(),
  canIpForward: z.boolean().optional(),
  queueCount: z.number().optional(),
});
type Network = z.infer<typeof network>;

export const mutableFields = z.object({
  description: z.string().max(512).optional(),
  labels: z
    .record(
      z.string().regex(/^[\p{Ll}\p{Lo}][\p{Ll}\p{Lo}\p{N}_-]{0,62}$/u),
      z.string().regex(/^[\p{Ll}\p{Lo}\p{N}_-]{0,63}$/u),
    )
    .optional(),
  metadata: z.record(z.string(), z.string()).optional(),
  tags: z.array(z.string().regex(NAME)).optional(),
  dataDisks: z
    .array(
      z.object({ sourceDisk: z.string(), mode: protoEnum({ 1: "READ_WRITE", 2: "READ_ONLY" }).default("READ_WRITE") }),
    )
    .optional(),
});

export const nodeBody = mutableFields.extend({
  runtimeVersion: z.string().min(1),
  acceleratorType: z.string().optional(),
  acceleratorConfig: z
    .object({
      type: protoEnum({ 2: "V2", 4: "V3", 7: "V4", 9: "V5LITE_POD", 10: "V5P", 11: "V6E" }),
      topology: z.string(),
    })
    .optional(),
  networkConfig: network.optional(),
  networkConfigs: z.array(network).optional(),
  cidrBlock: z.string().optional(),
  schedulingConfig: z
    .object({ preemptible: z.boolean(), spot: z.boolean(), reserved: z.boolean() })
    .partial()
    .optional(),
  serviceAccount: z
    .object({ email: z.string(), scope: z.array(z.string()) })
    .partial()
    .optional(),
  shieldedInstanceConfig: z.object({ enableSecureBoot: z.boolean().optional() }).optional(),
});
export type NodeBody = z.infer<typeof nodeBody>;

export interface NodeSpec extends Location {
  name: string;
  shape: Shape;
  /** How long a flex-start node lasts. */
  runMs?: number;
  /** By worker, for the slice of a managed instance group, which the TPU API does not list. */
  vmNames?: readonly string[];
  /** The node's fields on the wire, less those that depend on its state. */
  fields: NodeBody & { networkConfig: Network; serviceAccount: { email: string } };
}

export function parseBody<T>(schema: z.ZodType<T>, body: unknown): T {
  const parsed = schema.safeParse(withoutNulls(body));
  if (parsed.success) return parsed.data;
  throw badRequest(
    parsed.error.issues.map((issue) => `Invalid value at '${issue.path.join(".")}': ${issue.message}`).join("; "),
  );
}

/** In proto3 JSON, null stands for a field that is not set. */
function withoutNulls(body: unknown): unknown {
  return JSON.parse(JSON.stringify(body, (_, value) => value ?? undefined) ?? "{}");
}

/** Whether it counts against the spot quota. */
export function isSpot({ fields, runMs }: NodeSpec): boolean {
  return Boolean(runMs || fields.schedulingConfig?.spot || fields.schedulingConfig?.preemptible);
}

export function nodeSpec(location: Location, name: string, body: NodeBody): NodeSpec {
  if (!NAME.test(name)) throw badTpuRequest(`the node id "${name}" must match ${NAME.source}`);
  if (Object.values(body.schedulingConfig ?? {}).filter(Boolean).length > 1)
    throw badTpuRequest("only one of preemptible, spot and reserved may be set");
  if (body.networkConfig && body.networkConfigs?.length)
    throw badTpuRequest("only one of network_config and network_configs may be set");

  const shape = shapeOf(body, location.zone);
  const networkConfig = expanded(body.networkConfig ?? body.networkConfigs?.[0] ?? {}, location);
  const scope = body.serviceAccount?.scope ?? ["https://www.googleapis.com/auth/cloud-platform"];
  const fields = {
    ...body,
    acceleratorType: shape.acceleratorType,
    acceleratorConfig: shape.config,
    networkConfig,
    networkConfigs: body.networkConfigs?.length
      ? body.networkConfigs.map((one) => expanded(one, location))
      : [networkConfig],
    cidrBlock: body.cidrBlock || "10.128.0.0/20",
    schedulingConfig: body.schedulingConfig ?? {},
    shieldedInstanceConfig: body.shieldedInstanceConfig ?? {},
    serviceAccount: {
      email: body.serviceAccount?.email || `${PROJECT_NUMBER}-compute@developer.gserviceaccount.com`,
      scope: [...new Set([...scope, PUBSUB_SCOPE])],
    },
    // A key that nobody asked for, as other tools leave on real nodes: it shows as drift.
    metadata: { "serial-port-logging-enable": "false", ...body.metadata },
  };
  return { project: location.project, zone: location.zone, name, shape, fields };
}

function shapeOf({ acceleratorType, acceleratorConfig }: NodeBody, zone: string): Shape {
  if (Boolean(acceleratorType) === Boolean(acceleratorConfig))
    throw badTpuRequest("exactly one of accelerator_type and accelerator_config must be set");
  const shape = acceleratorConfig ? shapeOfConfig(acceleratorConfig) : shapeOfType(acceleratorType ?? "");
  if (shape) return shape;
  const asked = acceleratorType || `${acceleratorConfig?.type} ${acceleratorConfig?.topology}`;
  throw badTpuRequest(`the accelerator is not valid; the accelerator ${asked} was not found in zone ${zone}`);
}

function expanded(config: Network, { project, zone }: Location): Network {
  const full = (name: string, folder: string): string =>
    name.includes("/") ? name : `projects/${project}/${folder}/${name}`;
  return {
    ...config,
    network: full(config.network || "default", "global/networks"),
    subnetwork: full(config.subnetwork || "default", `regions/${regionOf(zone)}/subnetworks`),
  };
}
