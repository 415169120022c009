// As much of Cloud Storage's API for objects as shipping code and keeping Pulumi's state take.
import { createReadStream, openSync } from "node:fs";
import { STATUS_CODES } from "node:http";
import { pipeline } from "node:stream/promises";
import type { Conditions } from "../conditions.ts";
import { type Call, type Route, routesFrom } from "../http.ts";
import { withHttpCode } from "./errors.ts";
import type { Objects, Place, StoredObject } from "./objects.ts";
import { Uploads } from "./uploads.ts";

const PAGE = 1000;

const placeOf = ({ params: { bucket = "", name = "" } }: Call): Place => ({ bucket, name });

export function storageRoutes(objects: Objects, conditions: Conditions): Route[] {
  const uploads = new Uploads(objects);
  // Opened at once, so that it is the generation that was looked up.
  const contentOf = (place: Place): AsyncIterable<Buffer> =>
    createReadStream("", { fd: openSync(objects.fileOf(place), "r") });

  function get(call: Call): StoredObject | Promise<void> {
    const { query } = call;
    return query.get("alt") === "media" ? download(call) : objects.get(placeOf(call), query.get("ifGenerationMatch"));
  }

  async function download(call: Call): Promise<void> {
    const { response, query } = call;
    const object = objects.get(placeOf(call), query.get("ifGenerationMatch"));
    response.writeHead(200, {
      "Content-Type": object.contentType,
      "Content-Length": object.size,
      "Last-Modified": new Date(object.updated).toUTCString(),
      "X-Goog-Generation": object.generation,
      "X-Goog-Hash": `md5=${object.md5Hash}`,
    });
    await pipeline(contentOf(object), response).catch(() => response.destroy());
  }

  function list({ query, params: { bucket = "" } }: Call): object {
    const [prefix, delimiter] = [query.get("prefix") ?? "", query.get("delimiter")];
    const entries = new Map<string, StoredObject | undefined>();
    for (const object of objects.list(bucket, prefix)) {
      const end = delimiter ? object.name.indexOf(delimiter, prefix.length) : -1;
      if (end < 0) entries.set(object.name, object);
      else entries.set(object.name.slice(0, end) + delimiter, undefined);
    }
    const names = [...entries.keys()].filter((name) => name > (query.get("pageToken") ?? "")).sort();
    const page = names.slice(0, Math.min(PAGE, Number(query.get("maxResults")) || PAGE));
    return {
      kind: "storage#objects",
      items: page.flatMap((name) => entries.get(name) ?? []),
      prefixes: page.filter((name) => !entries.get(name)),
      nextPageToken: page.length < names.length ? page.at(-1) : undefined,
    };
  }

  function remove(call: Call): void {
    objects.remove(placeOf(call), call.query.get("ifGenerationMatch"));
    call.response.writeHead(204).end();
  }

  async function rewrite(call: Call): Promise<object> {
    const { toBucket: bucket = "", toName: name = "" } = call.params;
    const source = objects.get(placeOf(call));
    const { contentType, size } = source;
    const expected = call.query.get("ifGenerationMatch");
    const resource = await objects.write({ bucket, name, contentType }, contentOf(source), expected);
    return { kind: "storage#rewriteResponse", done: true, objectSize: size, totalBytesRewritten: size, resource };
  }

  /** The call meets the next of the setting `storageFaults`. */
  const fallible =
    (handle: Route["handle"]) =>
    (call: Call): unknown => {
      const [fault = "none", ...storageFaults] = conditions.settings.storageFaults;
      conditions.settings = { ...conditions.settings, storageFaults };
      if (typeof fault === "number") throw withHttpCode(fault, STATUS_CODES[fault] ?? "Error");
      if (fault !== "none") call.response.end = () => call.response.destroy();
      return fault === "reset" ? undefined : handle(call);
    };
  const receive = fallible((call) => uploads.receive(call));

  const bucket = "/storage/v1/b/(?<bucket>[^/]+)";
  const object = `${bucket}/o/(?<name>[^/]+)`;
  return routesFrom([
    ["objects.list", "GET", `${bucket}/o`, list],
    ["objects.get", "GET", `(/download)?${object}`, get],
    // Go's client reads by the XML API.
    [
      "objects.get",
      "GET",
      "/(?!v2|(?:storage|compute|iam|secretmanager|serviceusage)/)(?<bucket>[^/]+)/(?<name>.+)",
      download,
    ],
    ["objects.delete", "DELETE", object, fallible(remove)],
    ["objects.rewrite", "POST", `${object}/rewriteTo/b/(?<toBucket>[^/]+)/o/(?<toName>[^/]+)`, rewrite],
    ["objects.insert", "POST", `/upload${bucket}/o`, receive],
    ["objects.insert", "PUT", `/upload${bucket}/o`, receive],
  ]);
}
