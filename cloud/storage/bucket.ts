import { randomUUID } from "node:crypto";
import { open } from "node:fs/promises";
import type { Readable } from "node:stream";
import { z } from "zod";
import type { StoredFile } from "../../control/ports.ts";
import { UserError } from "../../fleet/errors.ts";
import { plural } from "../../fleet/text.ts";
import { type Google, undefinedOn } from "../google.ts";
import type { Files } from "./files.ts";
import { multipart, persist, pieceBytes, pieceMs, sendInPieces } from "./writes.ts";

const objectSchema = z
  .object({ name: z.string(), size: z.coerce.number().catch(0), generation: z.string(), updated: z.coerce.date() })
  .transform(({ generation, updated, ...rest }): StoredFile => ({ ...rest, stamp: generation, writtenAt: +updated }));

const versionSchema = z.object({
  generation: z.string(),
  metadata: z.object({ write: z.string().optional() }).optional(),
});

const listingSchema = z.object({ items: z.array(objectSchema).default([]), nextPageToken: z.string().optional() });

/** A whole entry is several times as long. */
const listedFields = "items(name,size,generation,updated),nextPageToken";

const layoutSchema = z.object({
  location: z.string().optional(),
  customPlacementConfig: z.object({ dataLocations: z.array(z.string()) }).optional(),
});

/** Pulumi takes this variable with no scheme, and Google's other clients with one. */
function storageRoot(): string {
  const root = process.env.STORAGE_EMULATOR_HOST || "https://storage.googleapis.com";
  return (root.includes("://") ? root : `http://${root}`).replace(/\/$/, "");
}

const mostPages = 200;
const transferMs = 30 * 60_000;

/** A Cloud Storage bucket, or a folder in one. */
export class Bucket implements Files {
  readonly isShared = true;
  readonly writeGapMs = 1100;
  readonly location: string;
  readonly name: string;
  private readonly root = storageRoot();
  private readonly folder: string;

  /** `path` is `BUCKET` or `BUCKET/FOLDER`, with or without `gs://`. */
  constructor(
    private readonly google: Google,
    path: string,
  ) {
    const [name = "", ...folders] = path.replace("gs://", "").split("/").filter(Boolean);
    this.name = name;
    this.folder = folders.map((folder) => `${folder}/`).join("");
    this.location = `gs://${name}/${this.folder}`;
  }

  /** Such as `us` or `europe-west4`. An account that may only use its objects can read its layout, but not the bucket. */
  async locations(): Promise<string[]> {
    const answer = await this.google.call(`${this.root}/storage/v1/b/${this.name}/storageLayout`, { timeoutMs: 5000 });
    const { location, customPlacementConfig } = layoutSchema.safeParse(answer).data ?? {};
    return (customPlacementConfig?.dataLocations ?? (location ? [location] : [])).map((name) => name.toLowerCase());
  }

  async has(object: string): Promise<boolean> {
    return (await this.versionOf(object)) !== undefined;
  }

  async stampOf(object: string): Promise<string | undefined> {
    return (await this.versionOf(object))?.generation;
  }

  async get(object: string): ReturnType<Files["get"]> {
    const request = { params: { alt: "media" }, responseType: "text" } as const;
    const answer = await this.google.send(this.url(object), request).catch(undefinedOn(404));
    if (!answer) return undefined;
    const { date = "", "last-modified": modified = "", "x-goog-generation": stamp = "" } = answer.headers;
    return { text: String(answer.data), stamp, ageMs: Date.parse(date) - Date.parse(modified) };
  }

  async open(object: string): Promise<Readable> {
    const request = { params: { alt: "media" }, responseType: "stream", timeoutMs: transferMs } as const;
    return (await this.google.call(this.url(object), request)) as Readable;
  }

  async upload(object: string, path: string): Promise<void> {
    const file = await open(path);
    try {
      if ((await file.stat()).size > pieceBytes)
        return await sendInPieces(this.google, this.uploadUrl, this.folder + object, file);
      const content = await file.readFile();
      await persist(() => this.write(object, content, { timeoutMs: pieceMs }), 2 * pieceMs);
    } finally {
      await file.close();
    }
  }

  async put(object: string, text: string): Promise<void> {
    await persist(() => this.write(object, Buffer.from(text)));
  }

  /** A write whose answer was lost makes its own repeat fail the condition. So each is marked, to be known again. */
  putIfUnchanged(object: string, text: string, stamp = "0"): Promise<string | undefined> {
    const how = { ifGenerationMatch: stamp, metadata: { write: randomUUID() }, timeoutMs: 10_000 };
    return persist(async (isRepeat) => {
      const written = await this.write(object, Buffer.from(text), how).catch(undefinedOn(412));
      if (written || !isRepeat) return written;
      const found = await this.versionOf(object);
      return found?.metadata?.write === how.metadata.write ? found.generation : undefined;
    });
  }

  async remove(object: string): Promise<void> {
    await persist(() => this.google.find(this.url(object), { method: "DELETE" }));
  }

  async list(prefix: string): Promise<StoredFile[]> {
    const found: StoredFile[] = [];
    let pageToken: string | undefined;
    for (let pages = 0; pages < mostPages; pages++) {
      const params = { prefix: this.folder + prefix, pageToken, fields: listedFields };
      const page = listingSchema.parse(await this.google.call(`${this.root}/storage/v1/b/${this.name}/o`, { params }));
      found.push(...page.items.map((item) => ({ ...item, name: item.name.slice(this.folder.length) })));
      pageToken = page.nextPageToken;
      if (!pageToken) return found;
    }
    throw new UserError(`${this.location}${prefix} has more than ${plural(found.length, "file")}. Remove old ones.`);
  }

  private async versionOf(object: string): Promise<z.infer<typeof versionSchema> | undefined> {
    return versionSchema.optional().parse(await this.google.find(this.url(object)));
  }

  /** One try. Returns the generation. */
  private async write(
    object: string,
    content: Buffer,
    {
      ifGenerationMatch,
      metadata,
      timeoutMs,
    }: { ifGenerationMatch?: string; metadata?: object; timeoutMs?: number } = {},
  ): Promise<string> {
    const params = { uploadType: "multipart", ifGenerationMatch };
    const body = multipart({ name: this.folder + object, metadata }, content);
    return versionSchema.parse(await this.google.call(this.uploadUrl, { method: "POST", params, timeoutMs, ...body }))
      .generation;
  }

  private get uploadUrl(): string {
    return `${this.root}/upload/storage/v1/b/${this.name}/o`;
  }

  private url(object: string): string {
    return `${this.root}/storage/v1/b/${this.name}/o/${encodeURIComponent(this.folder + object)}`;
  }
}
