// Compute Engine's operations. Unlike the TPU API's, a failure is a code in words, inside an HTTP 200.
import { randomBytes } from "node:crypto";
import { asApiError, withHttpCode } from "../cloud/errors.ts";
import type { Route } from "../http.ts";

const KEPT = 20_000;

/** Both versions are served from one store. */
export const API = "/compute/(?:v1|beta)/";

export const linkTo = (path: string): string => `https://www.googleapis.com/compute/v1/${path}`;

/** From a link, or from a path that is one already. */
export const pathFrom = (link: string): string => link.replace(/^.*?(?=projects\/)/, "");

export const missing = (path: string): Error => withHttpCode(404, `The resource '${path}' was not found`);

/** 64 bits, which is too many for a JavaScript number. */
export const newId = (): string => String(randomBytes(8).readBigUInt64BE() | (1n << 62n));

/** The `zone` or `region` field of whatever is in `parent`. */
export function placeFields(parent: string): { zone?: string; region?: string } {
  const scope = /\/(zone|region)s\//.exec(parent)?.[1];
  return scope ? { [scope]: linkTo(parent) } : {};
}

/** Fails an operation with a code such as QUOTA_EXCEEDED. */
export class OperationError extends Error {
  constructor(
    readonly code: string,
    message: string,
    readonly httpCode = 400,
  ) {
    super(message);
  }
}

export class ComputeOperations {
  private readonly byPath = new Map<string, object>();

  /** `parent` is `projects/P/global`, `projects/P/regions/R` or `projects/P/zones/Z`. */
  start(parent: string, operationType: string, target: string, work: unknown, targetId?: string): object {
    const name = `operation-${Date.now()}-${randomBytes(8).toString("hex")}`;
    const path = `${parent}/operations/${name}`;
    const operation = {
      kind: "compute#operation",
      id: newId(),
      name,
      ...placeFields(parent),
      operationType,
      targetLink: linkTo(target),
      targetId,
      selfLink: linkTo(path),
      status: "RUNNING",
    };
    this.byPath.set(path, operation);
    if (this.byPath.size > KEPT) this.byPath.delete(this.byPath.keys().next().value ?? "");
    void Promise.resolve(work)
      .then(() => ({}), failureFields)
      .then((outcome) => Object.assign(operation, { status: "DONE", progress: 100, ...outcome }));
    return operation;
  }

  routes(): Route[] {
    const path = "(?<path>projects/(?<project>[^/]+)/(?:global|(?:regions|zones)/[^/]+)/operations/[^/]+)";
    const handle: Route["handle"] = ({ params: { path = "" } }) => {
      const operation = this.byPath.get(path);
      if (!operation) throw missing(path);
      return operation;
    };
    return [
      { kind: "compute.operations.get", method: "GET", path: new RegExp(`^${API}${path}$`), handle },
      // Google's may also answer before the operation is done.
      { kind: "compute.operations.wait", method: "POST", path: new RegExp(`^${API}${path}/wait$`), handle },
    ];
  }
}

function failureFields(error: unknown): object {
  const { code, message, httpCode } =
    error instanceof OperationError ? error : { ...asApiError(error), code: "INTERNAL_ERROR", message: String(error) };
  return { httpErrorStatusCode: httpCode, error: { errors: [{ code, message }] } };
}
