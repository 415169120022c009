// The objects in Cloud Storage: their generations, preconditions, and the limit of one write a second to each.
import { createHash, randomUUID } from "node:crypto";
import { createWriteStream, renameSync, rmSync } from "node:fs";
import { rm } from "node:fs/promises";
import { join } from "node:path";
import { pipeline } from "node:stream/promises";
import { ApiError, withHttpCode } from "./errors.ts";

const LARGEST_BYTES = 2 ** 30;
const WRITE_GAP_MS = 1000;

export interface Place {
  bucket: string;
  name: string;
}

export interface StoredObject extends Place {
  kind: "storage#object";
  size: string;
  md5Hash: string;
  generation: string;
  metageneration: string;
  contentType: string;
  metadata?: Record<string, string>;
  timeCreated: string;
  updated: string;
}

export type Content = AsyncIterable<Buffer> | Iterable<Buffer>;

/** A name may be anything, so the hash tells objects apart. The rest is for people who look in the folder. */
export function objectFile(dir: string, { bucket, name }: Place): string {
  const hash = createHash("sha256").update(`${bucket}/${name}`).digest("hex").slice(0, 24);
  return join(dir, `${hash}-${encodeURIComponent(name).slice(-200)}`);
}

export class Objects {
  private readonly byFile = new Map<string, StoredObject>();
  private generations = Date.now() * 1000;

  constructor(
    private readonly dir: string,
    private readonly onWrite: (object: StoredObject) => void,
  ) {}

  fileOf(place: Place): string {
    return objectFile(this.dir, place);
  }

  get(place: Place, ifGenerationMatch: string | null = null): StoredObject {
    const object = this.byFile.get(this.fileOf(place));
    if (!object) throw new ApiError("NOT_FOUND", `No such object: ${place.bucket}/${place.name}`);
    requireGeneration(object, ifGenerationMatch);
    return object;
  }

  list(bucket: string, prefix: string): StoredObject[] {
    return [...this.byFile.values()].filter((object) => object.bucket === bucket && object.name.startsWith(prefix));
  }

  remove(place: Place, ifGenerationMatch: string | null): void {
    this.get(place, ifGenerationMatch);
    this.byFile.delete(this.fileOf(place));
    rmSync(this.fileOf(place));
  }

  /** Readers see the old object until the whole of the new one has come. */
  async write(
    { bucket, name, ...described }: Place & Pick<StoredObject, "contentType" | "metadata">,
    content: Content,
    ifGenerationMatch: string | null,
  ): Promise<StoredObject> {
    const [file, partial] = [this.fileOf({ bucket, name }), join(this.dir, randomUUID())];
    try {
      const measured = await receive(content, partial);
      const old = this.byFile.get(file);
      requireGeneration(old, ifGenerationMatch);
      if (old && Date.now() - Date.parse(old.updated) < WRITE_GAP_MS)
        throw withHttpCode(429, `The object ${bucket}/${name} exceeded the rate limit for object mutation operations.`);
      const now = new Date().toISOString();
      const version = { generation: String(++this.generations), metageneration: "1", timeCreated: now, updated: now };
      const object: StoredObject = { kind: "storage#object", bucket, name, ...described, ...measured, ...version };
      renameSync(partial, file);
      this.byFile.set(file, object);
      this.onWrite(object);
      return object;
    } finally {
      await rm(partial, { force: true });
    }
  }
}

/** Generation 0 stands for no object. */
function requireGeneration(object: StoredObject | undefined, expected: string | null): void {
  if (expected !== null && expected !== (object?.generation ?? "0"))
    throw withHttpCode(412, "At least one of the pre-conditions you specified did not hold.");
}

async function receive(body: Content, file: string): Promise<{ size: string; md5Hash: string }> {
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
