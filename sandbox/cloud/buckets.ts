// The buckets that were created. Any other name also takes objects, and is in the US, as Google has it by default.
import { z } from "zod";
import { type Call, type Route, readJson, routesFrom } from "../http.ts";
import { projectNumber } from "../project/number.ts";
import { withHttpCode } from "./errors.ts";
import { parseBody } from "./spec.ts";

const WEEK_S = 7 * 86_400;

const bucketSchema = z.looseObject({
  name: z.string().regex(/^[a-z0-9][a-z0-9._-]{1,61}[a-z0-9]$/),
  location: z.string().toUpperCase().default("US"),
  storageClass: z.string().default("STANDARD"),
  labels: z.record(z.string(), z.string()).optional(),
  softDeletePolicy: z
    .object({ retentionDurationSeconds: z.coerce.string().regex(/^\d+$/) })
    .default({ retentionDurationSeconds: String(WEEK_S) }),
});
type Bucket = z.infer<typeof bucketSchema>;

/** Labels are merged, and null removes one. */
const patchSchema = z.looseObject({ labels: z.record(z.string(), z.string().nullable()).nullish() });

export class Buckets {
  private readonly byName = new Map<string, { project: string | null; bucket: Bucket }>();

  /** Whether `bootstrap` made it for Pulumi's state. */
  isForState(name = ""): boolean {
    return this.byName.get(name)?.bucket.labels?.["tpu-fleet"] === "state";
  }

  routes(): Route[] {
    const bucket = "/storage/v1/b/(?<bucket>[^/]+)";
    return routesFrom([
      ["buckets.insert", "POST", "/storage/v1/b", (call) => this.create(call)],
      ["buckets.list", "GET", "/storage/v1/b", (call) => this.list(call)],
      ["buckets.get", "GET", bucket, (call) => this.get(call)],
      ["buckets.update", "PATCH", bucket, (call) => this.patch(call)],
      ["buckets.getStorageLayout", "GET", `${bucket}/storageLayout`, (call) => this.layout(call)],
    ]);
  }

  private async create({ request, query }: Call): Promise<object> {
    const given = parseBody(bucketSchema, await readJson(request));
    const stamps = { kind: "storage#bucket", id: given.name, projectNumber: projectNumber(query.get("project") ?? "") };
    const bucket = { ...given, ...stamps };
    if (this.byName.has(bucket.name)) throw withHttpCode(409, "You already own a bucket of this name.");
    this.byName.set(bucket.name, { project: query.get("project"), bucket });
    return bucket;
  }

  private async patch(call: Call): Promise<Bucket> {
    const bucket = this.get(call);
    const { labels, ...changes } = parseBody(patchSchema, await readJson(call.request));
    const merged = Object.entries({ ...bucket.labels, ...labels }).filter(([, value]) => value !== null);
    return Object.assign(
      bucket,
      parseBody(bucketSchema, { ...bucket, ...changes, labels: Object.fromEntries(merged) }),
    );
  }

  private list({ query }: Call): object {
    const items = [...this.byName.values()]
      .filter(
        ({ project, bucket }) => project === query.get("project") && bucket.name.startsWith(query.get("prefix") ?? ""),
      )
      .map(({ bucket }) => bucket);
    return { kind: "storage#buckets", items: items.length > 0 ? items : undefined };
  }

  private get({ params: { bucket = "" } }: Call): Bucket {
    const found = this.byName.get(bucket);
    if (!found) throw withHttpCode(404, "The specified bucket does not exist.");
    return found.bucket;
  }

  private layout({ params: { bucket = "" } }: Call): object {
    return { kind: "storage#storageLayout", bucket, location: this.byName.get(bucket)?.bucket.location ?? "US" };
  }
}
