// Compute Engine's way with lists and operations.
import type { z } from "zod";
import { systemClock } from "../../control/clock.ts";
import type { Operation } from "../../control/ports.ts";
import { tries } from "../../control/retry.ts";
import { ApiError } from "../../fleet/errors.ts";
import type { Google } from "../google.ts";
import { operationSchema, pageSchema } from "./wire.ts";

const mostPages = 200;
const operationMs = 5 * 60_000;

/** At the endpoint that Pulumi's provider uses. Paths are within the project. */
export class ComputeRest {
  private readonly base = process.env.GOOGLE_COMPUTE_CUSTOM_ENDPOINT || "https://compute.googleapis.com/compute/beta/";

  constructor(private readonly google: Google) {}

  async find<T>(path: string, schema: z.ZodType<T>, params?: Record<string, string>): Promise<T | undefined> {
    return schema.optional().parse(await this.google.find(this.url(path), { params }));
  }

  /** The whole list or an error, never a part: what a part leaves out would look deleted. */
  async list<T>(path: string, item: z.ZodType<T>, request: { method?: "POST"; filter?: string } = {}): Promise<T[]> {
    const { method, filter } = request;
    const found: T[] = [];
    let pageToken: string | undefined;
    for (let pages = 0; pages < mostPages; pages++) {
      const page = pageSchema.parse(await this.google.call(this.url(path), { method, params: { filter, pageToken } }));
      found.push(...(page.items ?? page.managedInstances ?? []).map((each) => item.parse(each)));
      pageToken = page.nextPageToken;
      if (!pageToken) return found;
    }
    throw new ApiError(undefined, `The list of ${path} did not end within ${mostPages} pages`);
  }

  /** What is not there has been deleted. */
  async delete(path: string): Promise<Operation> {
    const answer = await this.google.find(this.url(path), { method: "DELETE" });
    return answer === undefined ? { end: async () => true } : this.operation(answer);
  }

  async change(method: "POST" | "PATCH", path: string, data: object): Promise<void> {
    await finish(this.operation(await this.google.call(this.url(path), { method, data })));
  }

  private operation(answer: unknown): Operation {
    let seen = operationSchema.parse(answer);
    const url = seen.selfLink.replace(/^.*?(?=projects\/)/, this.base);
    const end = async (withinMs: number): Promise<boolean> => {
      for await (const count of tries(systemClock, { firstMs: 50, mostMs: 3000, withinMs })) {
        if (count > 0) seen = operationSchema.parse(await this.google.call(url));
        const [fault] = seen.error.errors;
        if (fault) throw new ApiError(200, fault.message);
        if (seen.status === "DONE") return true;
      }
      return false;
    };
    return { end };
  }

  private url(path: string): string {
    return `${this.base}projects/${this.google.project}/${path}`;
  }
}

export async function finish(operation: Operation): Promise<void> {
  if (!(await operation.end(operationMs))) throw new ApiError(undefined, "An operation did not end within 5 minutes");
}
