import * as grpc from "@grpc/grpc-js";
import plugin from "@pulumi/pulumi/proto/plugin_pb.js";
import rpc from "@pulumi/pulumi/proto/status_pb.js";
import any from "google-protobuf/google/protobuf/any_pb.js";
import { messageOf } from "../../fleet/errors.ts";

export const GRPC_OPTIONS = { "grpc.max_receive_message_length": 400 * 1024 * 1024 };
const ORPHAN_CHECK_MS = 500;
const ORPHAN_LIFE_MS = 60_000;

/** The launcher puts the plugin's version before the engine's arguments, of which its address is the last. */
export function engineAddress(): string {
  return process.argv.at(-1) ?? "";
}

/** An error that carries a message of that protobuf type. */
export class DetailedError extends Error {
  readonly metadata = new grpc.Metadata();

  constructor(message: string, type: string, detail: Uint8Array) {
    super(message);
    const packed = new any.Any();
    packed.pack(detail, type);
    const status = new rpc.Status().setCode(grpc.status.UNKNOWN).setMessage(message).setDetailsList([packed]);
    this.metadata.set("grpc-status-details-bin", Buffer.from(status.serializeBinary()));
  }
}

let callsInFlight = 0;

/** Turns a function into a gRPC handler. `cancelled` fires when the engine gives the call up, or dies. */
export function unary<Request, Response>(
  handle: (request: Request, cancelled: AbortSignal) => Response | Promise<Response>,
): grpc.handleUnaryCall<Request, Response> {
  return async (call, reply) => {
    const cancellation = new AbortController();
    call.once("cancelled", () => cancellation.abort("cancelled"));
    callsInFlight++;
    try {
      reply(null, await handle(call.request, cancellation.signal));
    } catch (error) {
      const metadata = error instanceof DetailedError ? error.metadata : undefined;
      reply({ code: grpc.status.UNKNOWN, details: messageOf(error), metadata });
    } finally {
      callsInFlight--;
    }
  };
}

/** Serves a plugin and prints its port for the engine. Methods left out answer UNIMPLEMENTED, which engines accept. */
export function serve(service: grpc.ServiceDefinition, methods: grpc.UntypedServiceImplementation): void {
  const server = new grpc.Server(GRPC_OPTIONS);
  const getPluginInfo = unary(() => new plugin.PluginInfo().setVersion(process.argv[2] ?? ""));
  server.addService(service, { getPluginInfo, ...methods });
  server.bindAsync("127.0.0.1:0", grpc.ServerCredentials.createInsecure(), (error, port) => {
    if (error) throw error;
    process.stdout.write(`${port}\n`);
  });
  outliveEngineBriefly();
}

/** Real plugins carry on with their work after the engine is killed. So do these, but they do not linger. */
function outliveEngineBriefly(): void {
  const engine = process.ppid;
  let lastSeenMs = Date.now();
  setInterval(() => {
    if (process.ppid === engine) lastSeenMs = Date.now();
    else if (callsInFlight === 0 || Date.now() - lastSeenMs > ORPHAN_LIFE_MS) process.exit(1);
  }, ORPHAN_CHECK_MS);
}
