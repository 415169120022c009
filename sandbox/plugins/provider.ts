import { setMaxListeners } from "node:events";
import { credentials } from "@grpc/grpc-js";
import engineRpc from "@pulumi/pulumi/proto/engine_grpc_pb.js";
import engine from "@pulumi/pulumi/proto/engine_pb.js";
import providerRpc from "@pulumi/pulumi/proto/provider_grpc_pb.js";
import pb from "@pulumi/pulumi/proto/provider_pb.js";
import empty from "google-protobuf/google/protobuf/empty_pb.js";
import struct, { type Struct } from "google-protobuf/google/protobuf/struct_pb.js";
import { formatPath, type Properties, revealed } from "./properties.ts";
import { type Diff, HalfMade, type Resource, type Revision, type Step } from "./resource.ts";
import { DetailedError, engineAddress, GRPC_OPTIONS, serve, unary } from "./serve.ts";

type Resources = Readonly<Record<string, Resource>>;

/** Serves resources, by type token. `pulumi.provider.main` will not do: it cannot say which keys changed. */
export function serveProvider(configure: (config: Properties) => Resources, { acceptsSecrets = false } = {}): void {
  let resources: Resources | undefined;
  const run = new AbortController();
  setMaxListeners(0, run.signal);

  function resourceOf(request: { getUrn(): string }): Resource {
    const { type } = parseUrn(request.getUrn());
    if (!resources) throw new Error("the provider is not configured");
    const resource = resources[type];
    if (!resource) throw new Error(`the sandbox has no stand-in for ${type}`);
    return resource;
  }

  serve(providerRpc.ResourceProviderService, {
    checkConfig: unary((request: pb.CheckRequest) => new pb.CheckResponse().setInputs(request.getNews())),
    // A changed setting updates the provider, and never replaces its resources.
    diffConfig: unary(() => new pb.DiffResponse()),
    // Unless secrets are accepted, the engine unwraps them, and marks secret each output named like a secret input.
    configure: unary((request: pb.ConfigureRequest) => {
      resources = configure(revealed(decode(request.getArgs())));
      return new pb.ConfigureResponse().setSupportspreview(true).setAcceptsecrets(acceptsSecrets);
    }),
    cancel: unary(() => {
      run.abort();
      return new empty.Empty();
    }),
    check: unary((request: pb.CheckRequest) => {
      const { name } = parseUrn(request.getUrn());
      const checked = resourceOf(request).check(name, decode(request.getOlds()), decode(request.getNews()));
      const failures = checked.failures.map((one) =>
        new pb.CheckFailure().setProperty(one.property).setReason(one.reason),
      );
      return new pb.CheckResponse().setInputs(encode(checked.inputs)).setFailuresList(failures);
    }),
    diff: unary((request: pb.DiffRequest) => encodeDiff(resourceOf(request).diff(revisionOf(request)))),
    create: unary(async (request: pb.CreateRequest) => {
      const [resource, inputs] = [resourceOf(request), decode(request.getProperties())];
      const { id, outputs } = request.getPreview()
        ? { id: "", outputs: resource.previewCreate(inputs) }
        : await takeStep(request, run.signal, (step) => resource.create(inputs, step)).catch(withPartialState);
      return new pb.CreateResponse().setId(id).setProperties(encode(outputs));
    }),
    read: unary(async (request: pb.ReadRequest) => {
      const [outputs, inputs] = [decode(request.getProperties()), decode(request.getInputs())];
      const found = await takeStep(request, run.signal, (step) =>
        resourceOf(request).read({ id: request.getId(), outputs, inputs }, step),
      );
      if (!found) return new pb.ReadResponse();
      return new pb.ReadResponse().setId(found.id).setProperties(encode(found.outputs)).setInputs(encode(found.inputs));
    }),
    update: unary(async (request: pb.UpdateRequest) => {
      const [resource, revision] = [resourceOf(request), revisionOf(request)];
      const outputs = request.getPreview()
        ? resource.previewUpdate(revision)
        : await takeStep(request, run.signal, (step) => resource.update(revision, step));
      return new pb.UpdateResponse().setProperties(encode(outputs));
    }),
    delete: unary(async (request: pb.DeleteRequest) => {
      const stored = { id: request.getId(), outputs: decode(request.getProperties()) };
      await takeStep(request, run.signal, (step) => resourceOf(request).delete(stored, step));
      return new empty.Empty();
    }),
  });
}

function withPartialState(error: unknown): never {
  if (!(error instanceof HalfMade)) throw error;
  const { id, outputs } = error.stored;
  const partial = new pb.ErrorResourceInitFailed()
    .setId(id)
    .setProperties(encode(outputs))
    .setReasonsList([error.message]);
  throw new DetailedError(error.message, "pulumirpc.ErrorResourceInitFailed", partial.serializeBinary());
}

let engineClient: engineRpc.EngineClient | undefined;

/** Ends once the engine has the step's log lines, which it would otherwise lose or show late. */
async function takeStep<Result>(
  request: { getUrn(): string; getTimeout?(): number },
  cancelled: AbortSignal,
  act: (step: Step) => Promise<Result>,
): Promise<Result> {
  const urn = request.getUrn();
  let delivered: Promise<unknown> = Promise.resolve();
  const log: Step["log"] = (severity, line) => {
    engineClient ??= new engineRpc.EngineClient(engineAddress(), credentials.createInsecure(), GRPC_OPTIONS);
    const entry = new engine.LogRequest().setUrn(urn).setMessage(line);
    if (severity === "status") entry.setSeverity(engine.LogSeverity.INFO).setEphemeral(true);
    else entry.setSeverity(severity === "error" ? engine.LogSeverity.ERROR : engine.LogSeverity.WARNING);
    delivered = delivered.then(() => new Promise((done) => engineClient?.log(entry, done)));
  };
  const timeoutMs = Math.ceil((request.getTimeout?.() ?? 0) * 1000) || undefined;
  return act({ name: parseUrn(urn).name, timeoutMs, cancelled, log }).finally(() => delivered);
}

function parseUrn(urn: string): { type: string; name: string } {
  const [, , types = "", ...name] = urn.split("::");
  return { type: types.slice(types.lastIndexOf("$") + 1), name: name.join("::") };
}

function decode(properties: Struct | undefined): Properties {
  return properties?.toJavaScript() ?? {};
}

function encode(properties: Properties): Struct {
  // A Struct cannot hold undefined, which JSON leaves out.
  return struct.Struct.fromJavaScript(JSON.parse(JSON.stringify(properties)));
}

function revisionOf(request: pb.DiffRequest | pb.UpdateRequest): Revision {
  return {
    id: request.getId(),
    outputs: decode(request.getOlds()),
    oldInputs: decode(request.getOldInputs()),
    news: decode(request.getNews()),
    ignoreChanges: request.getIgnorechangesList(),
  };
}

function encodeDiff({ changes, deleteBeforeReplace }: Diff): pb.DiffResponse {
  const { DIFF_NONE, DIFF_SOME } = pb.DiffResponse.DiffChanges;
  const topKeys = (some: Diff["changes"]): string[] => [...new Set(some.map(({ path }) => String(path[0])))];
  const response = new pb.DiffResponse()
    .setChanges(changes.length > 0 ? DIFF_SOME : DIFF_NONE)
    .setDiffsList(topKeys(changes))
    .setReplacesList(topKeys(changes.filter((change) => change.replaces)))
    .setDeletebeforereplace(deleteBeforeReplace)
    .setHasdetaileddiff(true);
  for (const { path, kind, replaces } of changes) {
    const name = `${kind.toUpperCase()}${replaces ? "_REPLACE" : ""}` as keyof typeof pb.PropertyDiff.Kind;
    response.getDetaileddiffMap().set(formatPath(path), new pb.PropertyDiff().setKind(pb.PropertyDiff.Kind[name]));
  }
  return response;
}
