import { randomBytes } from "node:crypto";

/** Each status with its gRPC code, which operations carry, and its HTTP code, which immediate errors do. */
const CODES = {
  UNKNOWN: [2, 500],
  INVALID_ARGUMENT: [3, 400],
  DEADLINE_EXCEEDED: [4, 504],
  NOT_FOUND: [5, 404],
  ALREADY_EXISTS: [6, 409],
  PERMISSION_DENIED: [7, 403],
  RESOURCE_EXHAUSTED: [8, 429],
  FAILED_PRECONDITION: [9, 400],
  ABORTED: [10, 409],
  UNIMPLEMENTED: [12, 501],
  INTERNAL: [13, 500],
  UNAVAILABLE: [14, 503],
  UNAUTHENTICATED: [16, 401],
} as const;
type Status = keyof typeof CODES;

export interface RpcStatus {
  code: number;
  message: string;
}

export class ApiError extends Error {
  constructor(
    readonly status: Status,
    message: string,
    readonly details: object[] = [],
    readonly httpCode: number = CODES[status][1],
  ) {
    super(message);
  }

  get body(): object {
    return { error: { code: this.httpCode, message: this.message, status: this.status, details: this.details } };
  }

  get rpcStatus(): RpcStatus {
    return { code: CODES[this.status][0], message: this.message };
  }
}

/** Anything but an ApiError is the sandbox's own bug, which belongs in its log. */
export function asApiError(error: unknown): ApiError {
  if (error instanceof ApiError) return error;
  console.error(error);
  return new ApiError("INTERNAL", `The sandbox failed: ${error}`);
}

export function withHttpCode(httpCode: number, message: string): ApiError {
  const status = (Object.keys(CODES) as Status[]).find((name) => name !== "UNKNOWN" && CODES[name][1] === httpCode);
  return new ApiError(status ?? "UNKNOWN", message, [], httpCode);
}

/** Google ends many messages with an id that differs each time, so that no two compare equal. */
export function traced(status: Status, message: string): ApiError {
  return new ApiError(status, `${message} [EID: 0x${randomBytes(8).toString("hex")}]`);
}

export function badRequest(message: string): ApiError {
  return new ApiError("INVALID_ARGUMENT", message);
}

export function badTpuRequest(reason: string): ApiError {
  return traced("INVALID_ARGUMENT", `Cloud TPU received a bad request. ${reason}`);
}

export function notUpdatable(state: string): ApiError {
  return badTpuRequest(`update is not supported while in state ${state}`);
}

export function notFound(name: string): ApiError {
  const detail = { "@type": "type.googleapis.com/google.rpc.ResourceInfo", resourceName: name };
  return new ApiError("NOT_FOUND", `Resource '${name}' was not found`, [detail]);
}

export function alreadyExists(name: string): ApiError {
  return new ApiError("ALREADY_EXISTS", `Resource '${name}' already exists`);
}

export function busy(): ApiError {
  return new ApiError("ABORTED", "unable to queue the operation");
}

export function exhausted(message: string): ApiError {
  return traced("RESOURCE_EXHAUSTED", message);
}

export function internalError(): ApiError {
  return traced("INTERNAL", "an internal error has occurred");
}
