// As much of Cloud Storage's JSON API as shipping code takes. Every bucket exists: in the US, as
// Google has it by default, unless it was created elsewhere.
import { createHash } from "node:crypto";
import { createReadStream, createWriteStream, renameSync } from "node:fs";
import { rm } from "node:fs/promises";
import { join } from "node:path";
import { pipeline } from "node:stream/promises";
import { z } from "zod";
import { type Call, type Route, readJson } from "../http.ts";
import { ApiError, badRequest, withHttpCode } from "./errors.ts";
import { parseBody } from "./spec.ts";

const LARGEST_BYTES = 2 ** 30;

const bucketSchema = z.object({ name: z.string(), location: z.string().toUpperCase().default("US") });

interface StoredObject {
  kind: "storage#object";
  bucket: string;
  name: string;
  size: string;
  md5Hash: string;
  generation: string;
  contentType: string;
  updated: string;
}

export function storageRoutes(dir: string): Route[] {
  const objects = new Map<string, StoredObject>();
  const locations = new Map<string, string>();
  let generations = Date.now() * 1000;
  // An object's name may be anything, so it never becomes part of a path.
  const fileOf = (bucket: string, name: string): string =>
    join(dir, createHash("sha256").update(`${bucket}/${name}`).digest("hex"));

  async function get({ response, query, params: { bucket = "", name = "" } }: Call): Promise<StoredObject> {
    const file = fileOf(bucket, name);
    const object = objects.get(file);
    if (!object) throw new ApiError("NOT_FOUND", `No such object: ${bucket}/${name}`);
    if (query.get("alt") === "media") {
      response.writeHead(200, { "Content-Type": object.contentType, "Content-Length": object.size });
      await pipeline(createReadStream(file), response).catch(() => response.destroy());
    }
    return object;
  }

  async function upload({ request, query, params: { bucket = "" } }: Call): Promise<StoredObject> {
    const name = query.get("name");
    if (query.get("uploadType") !== "media" || !name) throw badRequest("An upload needs uploadType=media and a name.");
    const file = fileOf(bucket, name);
    const generation = String(++generations);
    const partial = `${file}.${generation}`;
    try {
      const content = await receive(request, partial);
      const expected = query.get("ifGenerationMatch");
      if (expected !== null && expected !== (objects.get(file)?.generation ?? "0"))
        throw withHttpCode(412, "At least one of the pre-conditions you specified did not hold.");
      const contentType = request.headers["content-type"] ?? "application/octet-stream";
      const updated = new Date().toISOString();
      const object: StoredObject = {
        kind: "storage#object",
        bucket,
        name,
        ...content,
        generation,
        contentType,
        updated,
      };
      renameSync(partial, file);
      objects.set(file, object);
      return object;
    } finally {
      await rm(partial, { force: true });
    }
  }

  async function create({ request }: Call): Promise<object> {
    const { name, location } = parseBody(bucketSchema, await readJson(request));
    if (locations.has(name)) throw withHttpCode(409, "You already own a bucket of this name.");
    locations.set(name, location);
    return { kind: "storage#bucket", name, location };
  }

  function layout({ params: { bucket = "" } }: Call): object {
    return { kind: "storage#storageLayout", bucket, location: locations.get(bucket) ?? "US" };
  }

  return [
    { kind: "buckets.insert", method: "POST", path: /^\/storage\/v1\/b$/, handle: create },
    {
      kind: "buckets.getStorageLayout",
      method: "GET",
      path: /^\/storage\/v1\/b\/(?<bucket>[^/]+)\/storageLayout$/,
      handle: layout,
    },
    {
      kind: "objects.get",
      method: "GET",
      path: /^(\/download)?\/storage\/v1\/b\/(?<bucket>[^/]+)\/o\/(?<name>[^/]+)$/,
      handle: get,
    },
    { kind: "objects.insert", method: "POST", path: /^\/upload\/storage\/v1\/b\/(?<bucket>[^/]+)\/o$/, handle: upload },
  ];
}

async function receive(body: AsyncIterable<Buffer>, file: string): Promise<{ size: string; md5Hash: string }> {
  const md5 = createHash("md5");
  let size = 0;
  async function* measured(): AsyncGenerator<Buffer> {
    for await (const chunk of body) {
      size += chunk.length;
      // The excess is read and dropped, or the client would see a broken connection and not the reason.
      if (size > LARGEST_BYTES) continue;
      md5.update(chunk);
      yield chunk;
    }
  }
  await pipeline(measured, createWriteStream(file));
  if (size > LARGEST_BYTES) throw withHttpCode(413, "The sandbox stores objects of up to 1 GB.");
  return { size: String(size), md5Hash: md5.digest("base64") };
}
