import { once } from "node:events";
import type { IncomingMessage, ServerResponse } from "node:http";
import type { AddressInfo, Server } from "node:net";
import { badRequest } from "./cloud/errors.ts";

const MAX_JSON_BYTES = 4 * 1024 * 1024;

export interface Call {
  request: IncomingMessage;
  response: ServerResponse;
  query: URLSearchParams;
  /** The route's captured groups, decoded. */
  params: Record<string, string>;
}

export interface Route {
  /** What the request is counted as. */
  kind: string;
  method: string;
  path: RegExp;
  /** Returns the JSON to answer with, unless it has answered by itself. */
  handle(call: Call): unknown;
}

type Row = [kind: string, method: string, path: string, handle: Route["handle"]];

export const routesFrom = (rows: readonly Row[]): Route[] =>
  rows.map(([kind, method, path, handle]) => ({ kind, method, path: new RegExp(`^${path}$`), handle }));

export function urlOf(request: IncomingMessage): URL {
  return new URL(request.url ?? "/", "http://127.0.0.1");
}

const bodies = new WeakMap<IncomingMessage, Promise<unknown>>();

/** May be called twice: by the check of rights, and by the route. */
export function readJson(request: IncomingMessage): Promise<unknown> {
  const body = bodies.get(request) ?? receiveJson(request);
  bodies.set(request, body);
  return body;
}

async function receiveJson(request: IncomingMessage): Promise<unknown> {
  const chunks: Buffer[] = [];
  let size = 0;
  for await (const chunk of request as AsyncIterable<Buffer>) {
    size += chunk.length;
    if (size <= MAX_JSON_BYTES) chunks.push(chunk);
  }
  if (size > MAX_JSON_BYTES) throw badRequest(`Request payload size exceeds the limit: ${MAX_JSON_BYTES} bytes.`);
  try {
    return JSON.parse(Buffer.concat(chunks).toString() || "{}");
  } catch {
    throw badRequest("Invalid JSON payload received.");
  }
}

export function sendJson(response: ServerResponse, status: number, body: unknown): void {
  response.writeHead(status, { "Content-Type": "application/json; charset=UTF-8" }).end(JSON.stringify(body ?? {}));
}

export async function listen(server: Server, address: string, port = 0): Promise<number> {
  await once(server.listen({ host: address, port, backlog: 4096 }), "listening");
  return (server.address() as AddressInfo).port;
}
