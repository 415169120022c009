import { createReadStream } from "node:fs";
import { z } from "zod";
import type { Store } from "../../control/ports.ts";
import type { Google } from "../google.ts";

const listingSchema = z.object({
  items: z.array(z.object({ name: z.string(), size: z.coerce.number().catch(0), generation: z.string() })).default([]),
  nextPageToken: z.string().optional(),
});

const layoutSchema = z.object({
  location: z.string().optional(),
  customPlacementConfig: z.object({ dataLocations: z.array(z.string()) }).optional(),
});

/** Pulumi takes this variable with no scheme, and Google's other clients with one. */
function storageRoot(): string {
  const root = process.env.STORAGE_EMULATOR_HOST || "https://storage.googleapis.com";
  return (root.includes("://") ? root : `http://${root}`).replace(/\/$/, "");
}

/** One Cloud Storage bucket. */
export class Bucket {
  private readonly root = storageRoot();

  constructor(
    private readonly google: Google,
    readonly name: string,
  ) {}

  /** Such as `us` or `europe-west4`. An account that may only use its objects can read its layout, but not the bucket. */
  async locations(): Promise<string[]> {
    const answer = await this.google.call(`${this.root}/storage/v1/b/${this.name}/storageLayout`, { timeoutMs: 5000 });
    const { location, customPlacementConfig } = layoutSchema.safeParse(answer).data ?? {};
    return (customPlacementConfig?.dataLocations ?? (location ? [location] : [])).map((name) => name.toLowerCase());
  }

  async has(object: string): Promise<boolean> {
    return (await this.google.find(this.url(object))) !== undefined;
  }

  /** The client parses whatever is served as JSON. */
  async get(object: string): Promise<string | undefined> {
    const body = await this.google.find(this.url(object), { params: { alt: "media" } });
    return typeof body === "string" ? body : JSON.stringify(body);
  }

  async upload(object: string, file: string): Promise<void> {
    await this.google.call(`${this.root}/upload/storage/v1/b/${this.name}/o`, {
      method: "POST",
      params: { uploadType: "media", name: object },
      data: createReadStream(file),
      timeoutMs: 30 * 60_000,
    });
  }

  async put(object: string, text: string): Promise<void> {
    const params = { uploadType: "media", name: object };
    await this.google.call(`${this.root}/upload/storage/v1/b/${this.name}/o`, { method: "POST", params, data: text });
  }

  async remove(object: string): Promise<void> {
    await this.google.find(this.url(object), { method: "DELETE" });
  }

  /** The first 10,000 at most. */
  async list(prefix: string): ReturnType<Store["list"]> {
    const found = [];
    let pageToken: string | undefined;
    for (let pages = 0; pages < 10 && (pages === 0 || pageToken); pages++) {
      const params = { prefix, pageToken };
      const page = listingSchema.parse(await this.google.call(`${this.root}/storage/v1/b/${this.name}/o`, { params }));
      found.push(...page.items.map(({ generation, ...item }) => ({ ...item, stamp: generation })));
      pageToken = page.nextPageToken;
    }
    return found;
  }

  private url(object: string): string {
    return `${this.root}/storage/v1/b/${this.name}/o/${encodeURIComponent(object)}`;
  }
}
