// The three ways in which clients send an object: bare, in a multipart body after its metadata, or in pieces.
import { randomUUID } from "node:crypto";
import { buffer } from "node:stream/consumers";
import { z } from "zod";
import { type Call, readJson } from "../http.ts";
import { ApiError, badRequest } from "./errors.ts";
import type { Content, Objects, StoredObject } from "./objects.ts";
import { parseBody } from "./spec.ts";

const MOST_UNFINISHED = 100;

const metadataSchema = z.object({ name: z.string().optional(), contentType: z.string().optional() });

type Finish = (content: Content) => Promise<StoredObject>;

export class Uploads {
  private readonly unfinished = new Map<string, { pieces: Buffer[]; finish: Finish }>();

  constructor(private readonly objects: Objects) {}

  async receive(call: Call): Promise<StoredObject | undefined> {
    const { request, query } = call;
    if (query.has("upload_id")) return this.receivePiece(call);
    const contentType = request.headers["content-type"];
    switch (query.get("uploadType")) {
      case "media":
        return this.finisher(call, { contentType })(request);
      case "multipart": {
        const [metadata, content] = twoParts(await buffer(request), contentType);
        return this.finisher(call, JSON.parse(metadata.toString()))([content]);
      }
      case "resumable":
        this.begin(call, await readJson(request));
        return undefined;
      default:
        throw badRequest("uploadType must be media, multipart or resumable.");
    }
  }

  private finisher({ query, params: { bucket = "" } }: Call, metadata: unknown): Finish {
    const { name = query.get("name"), contentType = "application/octet-stream" } = parseBody(metadataSchema, metadata);
    if (!name) throw badRequest("An upload needs a name.");
    return (content) => this.objects.write({ bucket, name, contentType }, content, query.get("ifGenerationMatch"));
  }

  private begin(call: Call, metadata: unknown): void {
    const { request, response } = call;
    const id = randomUUID();
    this.unfinished.set(id, { pieces: [], finish: this.finisher(call, metadata) });
    for (const old of [...this.unfinished.keys()].slice(0, -MOST_UNFINISHED)) this.unfinished.delete(old);
    response.setHeader("Location", `http://${request.headers.host}${request.url}&upload_id=${id}`);
  }

  private async receivePiece({ request, response, query }: Call): Promise<StoredObject | undefined> {
    const id = query.get("upload_id") ?? "";
    const upload = this.unfinished.get(id);
    if (!upload) throw new ApiError("NOT_FOUND", "No such upload.");
    const pieces = [...upload.pieces, await buffer(request)];
    // A piece that knows its own end and not the object's has more to come.
    if (!/-\d+\/\*$/.test(request.headers["content-range"] ?? "")) {
      const object = await upload.finish(pieces);
      this.unfinished.delete(id);
      return object;
    }
    upload.pieces = pieces;
    response.setHeader("Range", `bytes=0-${pieces.reduce((size, { length }) => size + length, -1)}`);
    // Go's client asks for this, since to it a 308 is a redirect.
    if (request.headers["x-guploader-no-308"]) response.setHeader("X-Http-Status-Code-Override", "308");
    else response.writeHead(308).end();
    return undefined;
  }
}

function twoParts(body: Buffer, contentType = ""): [Buffer, Buffer] {
  const boundary = `\r\n--${/boundary="?([^";]+)/.exec(contentType)?.[1]}`;
  const [middle, end] = [body.indexOf(boundary, 2), body.lastIndexOf(boundary)];
  if (middle === end) throw badRequest("A multipart upload needs two parts.");
  const afterHeaders = (part: Buffer): Buffer => part.subarray(part.indexOf("\r\n\r\n") + 4);
  return [afterHeaders(body.subarray(0, middle)), afterHeaders(body.subarray(middle, end))];
}
