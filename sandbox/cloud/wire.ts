// How the store looks in JSON.
import { badRequest } from "./errors.ts";
import type { TpuNode } from "./nodes.ts";
import type { Operation } from "./operations.ts";
import type { QueuedResource } from "./queue.ts";
import { PROJECT_NUMBER } from "./spec.ts";

const DEFAULT_PAGE = 50;
const LARGEST_PAGE = 1000;

/** Proto3 JSON leaves out false, empty text, and empty lists and maps, but not empty messages. */
function sparse(message: object): object {
  const entries = Object.entries(message).flatMap(([key, value]): [string, unknown][] => {
    if (!value) return [];
    if (typeof value !== "object") return [[key, value]];
    const isMap = key === "labels" || key === "metadata";
    if ((isMap || Array.isArray(value)) && Object.keys(value).length === 0) return [];
    if (Array.isArray(value)) return [[key, value.map((item) => (typeof item === "object" ? sparse(item) : item))]];
    return [[key, isMap ? value : sparse(value)]];
  });
  return Object.fromEntries(entries);
}

export function nodeJson(node: TpuNode): object {
  const { state, spec } = node;
  const hosts = state === "READY" || state === "REPAIRING" ? node.hosts : [];
  return sparse({
    name: node.path,
    id: node.id,
    createTime: node.createTime,
    apiVersion: "V2",
    ...spec.fields,
    schedulingConfig: { ...spec.fields.schedulingConfig, terminationTimestamp: node.terminationTimestamp },
    state,
    health: node.unhealthy || state === "REPAIRING" ? "UNHEALTHY_MAINTENANCE" : state === "READY" && "HEALTHY",
    healthDescription: node.healthDescription,
    queuedResource: node.queuedResource,
    // A worker has an endpoint for each network. Here they share one address.
    networkEndpoints: hosts.flatMap((host) =>
      (spec.fields.networkConfigs ?? []).map(() => ({
        ipAddress: host.internalIp,
        port: 8470,
        accessConfig: { externalIp: host.externalIp },
      })),
    ),
  });
}

export function queuedResourceJson(request: QueuedResource): object {
  const parent = `projects/${PROJECT_NUMBER}/locations/${request.zone}`;
  return sparse({
    name: request.path,
    createTime: request.createTime,
    ...request.body,
    tpu: { nodeSpec: request.body.tpu.nodeSpec.map((spec) => ({ ...spec, parent })) },
    state: {
      state: request.state,
      stateInitiator: request.initiator,
      failedData: request.state === "FAILED" && { error: request.error },
    },
  });
}

export function operationJson({ path, verb, target, createTime, end }: Operation, apiVersion: string): object {
  const typeUrl = (type: string): string =>
    `type.googleapis.com/${type === "Empty" ? "google.protobuf" : `google.cloud.tpu.${apiVersion}`}.${type}`;
  return {
    name: path,
    metadata: { "@type": typeUrl("OperationMetadata"), createTime, endTime: end?.time, target, verb, apiVersion },
    done: end !== undefined,
    error: end?.error,
    response: end?.response && { "@type": typeUrl(end.response.type), ...end.response.message },
  };
}

/** One page of a list. Its token names the last item, so that a delete between two pages hides nothing. */
export function page<T extends { path: string }>(
  key: string,
  items: T[],
  query: URLSearchParams,
  toJson: (item: T) => object,
): object {
  const asked = Number(query.get("pageSize") ?? 0);
  if (!Number.isInteger(asked) || asked < 0) throw badRequest("Invalid value at 'page_size'");
  const after = Buffer.from(query.get("pageToken") ?? "", "base64url").toString();
  if (after && !after.startsWith("projects/")) throw badRequest("Invalid value at 'page_token'");

  const rest = items.filter((item) => item.path > after).sort((a, b) => (a.path < b.path ? -1 : 1));
  const shown = rest.slice(0, Math.min(asked || DEFAULT_PAGE, LARGEST_PAGE));
  const last = shown.at(-1);
  if (!last) return {};
  const nextPageToken = rest.length > shown.length ? Buffer.from(last.path).toString("base64url") : undefined;
  return { [key]: shown.map(toJson), nextPageToken };
}
