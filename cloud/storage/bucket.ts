import { createReadStream } from "node:fs";
import type { Readable } from "node:stream";
import { z } from "zod";
import { systemClock } from "../../control/clock.ts";
import type { StoredFile } from "../../control/ports.ts";
import { tries } from "../../control/retry.ts";
import { ApiError, UserError } from "../../fleet/errors.ts";
import { plural } from "../../fleet/text.ts";
import { type Google, undefinedOn } from "../google.ts";
import type { Files } from "./files.ts";

const objectSchema = z
  .object({ name: z.string(), size: z.coerce.number().catch(0), generation: z.string(), updated: z.coerce.date() })
  .transform(({ generation, updated, ...rest }): StoredFile => ({ ...rest, stamp: generation, writtenAt: +updated }));

const listingSchema = z.object({ items: z.array(objectSchema).default([]), nextPageToken: z.string().optional() });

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
    return (await this.google.find(this.url(object))) !== undefined;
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

  async upload(object: string, file: string): Promise<void> {
    await this.write(object, () => ({ data: createReadStream(file), timeoutMs: transferMs }));
  }

  async put(object: string, text: string): Promise<void> {
    await this.write(object, () => ({ data: text }));
  }

  putIfUnchanged(object: string, text: string, stamp = "0"): Promise<string | undefined> {
    return this.write(object, () => ({ data: text, timeoutMs: 10_000 }), stamp).catch(undefinedOn(412));
  }

  async remove(object: string): Promise<void> {
    await this.google.find(this.url(object), { method: "DELETE" });
  }

  async list(prefix: string): Promise<StoredFile[]> {
    const found: StoredFile[] = [];
    let pageToken: string | undefined;
    for (let pages = 0; pages < mostPages; pages++) {
      const params = { prefix: this.folder + prefix, pageToken };
      const page = listingSchema.parse(await this.google.call(`${this.root}/storage/v1/b/${this.name}/o`, { params }));
      found.push(...page.items.map((item) => ({ ...item, name: item.name.slice(this.folder.length) })));
      pageToken = page.nextPageToken;
      if (!pageToken) return found;
    }
    throw new UserError(`${this.location}${prefix} has more than ${plural(found.length, "file")}. Remove old ones.`);
  }

  /** Returns the generation. Another process may have written that name within the last second. */
  private async write(object: string, body: () => object, ifGenerationMatch?: string): Promise<string> {
    const url = `${this.root}/upload/storage/v1/b/${this.name}/o`;
    const params = { uploadType: "media", name: this.folder + object, ifGenerationMatch };
    for await (const _ of tries(systemClock, { firstMs: 400, mostMs: 2000, times: 5 })) {
      const written = await this.google.call(url, { method: "POST", params, ...body() }).catch(undefinedOn(429));
      if (written) return objectSchema.parse(written).stamp;
    }
    throw new ApiError(429, `Google keeps refusing writes to ${this.location}${object} as too frequent`);
  }

  private url(object: string): string {
    return `${this.root}/storage/v1/b/${this.name}/o/${encodeURIComponent(this.folder + object)}`;
  }
}
