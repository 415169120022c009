import { EventEmitter, once } from "node:events";
import { createServer } from "node:http";
import type { AddressInfo } from "node:net";
import { buffer } from "node:stream/consumers";

export const TOKEN = "service-account-token";

/** As much of a metadata server and of Cloud Storage as a host asks for, with faults to order. */
export async function startGoogle(objects = new Map<string, Buffer | string>()) {
  const values: Record<string, string> = { preempted: "FALSE", "maintenance-event": "NONE" };
  const changes = new EventEmitter().setMaxListeners(0);
  const pulses: string[] = [];
  const faults = { tokenFailures: 0, storage: 0, pageSize: 1000 };
  const server = createServer((request, response) => {
    const url = new URL(request.url ?? "", "http://host");
    const reply = (status: number, body: Buffer | string = "") => response.writeHead(status).end(body);
    const object = /^\/storage\/v1\/b\/code\/o\/([^/]+)$/.exec(url.pathname)?.[1];
    if (url.pathname.includes("/storage/v1/b/code/o")) {
      if (request.headers.authorization !== `Bearer ${TOKEN}`) return reply(401);
      if (faults.storage) return reply(faults.storage);
      const query = (name: string) => url.searchParams.get(name) ?? "";
      if (request.method === "POST")
        return buffer(request).then(
          (body) => objects.set(query("name"), body) && reply(200),
          () => {},
        );
      if (!object) {
        const names = [...objects.keys()].filter(
          (name) => name.startsWith(query("prefix")) && name > query("pageToken"),
        );
        const items = names
          .sort()
          .slice(0, faults.pageSize)
          .map((name) => ({ name, size: `${objects.get(name)?.length}` }));
        const nextPageToken = items.length < names.length ? items.at(-1)?.name : undefined;
        return reply(200, JSON.stringify({ nextPageToken, items }, null, 2));
      }
      if (request.method === "DELETE") return reply(objects.delete(decodeURIComponent(object)) ? 204 : 404);
      const body = objects.get(decodeURIComponent(object));
      return reply(body ? 200 : 404, body);
    }
    if (request.headers["metadata-flavor"] !== "Google") return reply(403);
    const key = url.pathname.replace("/computeMetadata/v1/instance/", "");
    if (request.method === "PUT" && key === "guest-attributes/tpu-fleet/pulse")
      return request.on("data", (value) => pulses.push(String(value))).on("end", () => reply(200));
    if (key === "service-accounts/default/token") {
      return faults.tokenFailures-- > 0 ? reply(503) : reply(200, JSON.stringify({ access_token: TOKEN }));
    }
    const answer = () => response.writeHead(200, { ETag: values[key] }).end(values[key]);
    if (url.searchParams.get("last_etag") !== values[key]) return answer();
    changes.once(key, answer);
    response.on("close", () => changes.off(key, answer));
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  const { port } = server.address() as AddressInfo;
  return {
    port,
    env: { GCE_METADATA_IP: `127.0.0.1:${port}`, STORAGE_EMULATOR_HOST: `http://127.0.0.1:${port}` },
    objects,
    faults,
    pulses,
    longPolls: () => Object.keys(values).reduce((sum, key) => sum + changes.listenerCount(key), 0),
    set(key: string, value: string) {
      values[key] = value;
      changes.emit(key);
    },
    close() {
      server.close();
      server.closeAllConnections();
    },
  };
}
