// The three ways in which clients send an object: bare, in a multipart body after its metadata, or in pieces.
import { randomUUID } from "node:crypto";
import { buffer } from "node:stream/consumers";
import { z } from "zod";
import { type Call, readJson } from "../http.ts";
import { ApiError, badRequest } from "./errors.ts";
import type { Content, Objects, StoredObject } from "./objects.ts";
import { parseBody } from "./spec.ts";

const MOST_SESSIONS = 1000;
const PIECE_UNIT = 256 * 1024;

const metadataSchema = z.object({
  name: z.string().optional(),
  contentType: z.string().default("application/octet-stream"),
  metadata: z.record(z.string(), z.string()).optional(),
});

type Finish = (content: Content) => Promise<StoredObject>;

interface Session {
  readonly finish: Finish;
  pieces: Buffer[];
  /** Once it is whole. A client that has missed that answer gets it again. */
  object?: StoredObject;
}

export class Uploads {
  private readonly sessions = new Map<string, Session>();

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
    const { name = query.get("name"), ...described } = parseBody(metadataSchema, metadata);
    if (!name) throw badRequest("An upload needs a name.");
    return (content) => this.objects.write({ bucket, name, ...described }, content, query.get("ifGenerationMatch"));
  }

  private begin(call: Call, metadata: unknown): void {
    const { request, response } = call;
    const id = randomUUID();
    this.sessions.set(id, { pieces: [], finish: this.finisher(call, metadata) });
    for (const old of [...this.sessions.keys()].slice(0, -MOST_SESSIONS)) this.sessions.delete(old);
    response.setHeader("Location", `http://${request.headers.host}${request.url}&upload_id=${id}`);
  }

  private async receivePiece({ request, response, query }: Call): Promise<StoredObject | undefined> {
    const session = this.sessions.get(query.get("upload_id") ?? "");
    if (!session) throw new ApiError("NOT_FOUND", "No such upload.");
    const body = await buffer(request);
    if (session.object) return session.object;
    const had = session.pieces.reduce((size, { length }) => size + length, 0);
    const range = request.headers["content-range"] ?? "";
    const [, first = had, last, total] = /^bytes (?:(\d+)-(\d+|\*)|\*)\/(\d+|\*)$/.exec(range) ?? [];
    if (Number(first) > had) throw badRequest(`The upload has ${had} bytes, and a piece may not leave a gap.`);
    // Bytes that it already has are ignored.
    const fresh = body.subarray(had - Number(first));
    if (!range || last === "*" || had + fresh.length === Number(total)) {
      session.object = await session.finish([...session.pieces, fresh]);
      session.pieces = [];
      return session.object;
    }
    if (body.length % PIECE_UNIT !== 0) throw badRequest("Each piece but the last must be a multiple of 256 KiB.");
    session.pieces.push(fresh);
    if (had + fresh.length > 0) response.setHeader("Range", `bytes=0-${had + fresh.length - 1}`);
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
