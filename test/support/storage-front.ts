// Cloud Storage under its own name, inside a test host's network, so that gcsfuse runs there with the flags that ship.
import { execFileSync } from "node:child_process";
import { readFileSync } from "node:fs";
import { request } from "node:http";
import { createSecureServer, type Http2ServerRequest, type Http2ServerResponse } from "node:http2";
import { join } from "node:path";

const NAME = "storage.googleapis.com";

/** Writes `storage.crt` into the folder, for the host to trust. Calls are passed on to the emulator at `target()`. */
export function storageFront(dir: string, target: () => string) {
  const [key, cert] = ["storage.key", "storage.crt"].map((name) => join(dir, name));
  const subject = ["-subj", `/CN=${NAME}`, "-addext", `subjectAltName=DNS:${NAME}`];
  const pair = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-keyout", key, "-out", cert];
  execFileSync("openssl", ["req", "-x509", ...subject, ...pair], { stdio: "pipe" });
  const identity = { key: readFileSync(key), cert: readFileSync(cert), allowHTTP1: true };
  return createSecureServer(identity, (asked, answer) => {
    if (asked.url.endsWith("StorageControl/GetStorageLayout")) return void answerLayout(asked, answer, target());
    const headers = Object.fromEntries(Object.entries(asked.headers).filter(([name]) => !name.startsWith(":")));
    const passed = request(target() + asked.url, { method: asked.method, headers }, (reply) => {
      const { connection, "keep-alive": _, "transfer-encoding": __, ...kept } = reply.headers;
      reply.pipe(answer.writeHead(reply.statusCode, kept));
    });
    asked.pipe(passed.on("error", () => answer.destroy()));
  });
}

/** The one gRPC call, by which gcsfuse asks whether a bucket is hierarchical. An empty message says that it is not. */
async function answerLayout(asked: Http2ServerRequest, answer: Http2ServerResponse, emulator: string) {
  const [, bucket] = /buckets\/([^/]+)\/storageLayout/.exec(Buffer.concat(await asked.toArray()).toString());
  const headers = { authorization: asked.headers.authorization };
  const { status } = await fetch(`${emulator}/storage/v1/b/${bucket}/storageLayout`, { headers });
  answer.writeHead(200, { "content-type": "application/grpc" });
  answer.addTrailers({ "grpc-status": { 200: 0, 401: 16, 403: 7, 404: 5 }[status] ?? 13 });
  answer.end(Buffer.alloc(status === 200 ? 5 : 0));
}
