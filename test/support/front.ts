// Stands between a test's commands and the sandbox's API, to act at the very moment of one call.
import { once } from "node:events";
import { createServer } from "node:http";
import type { AddressInfo } from "node:net";
import { text } from "node:stream/consumers";
import { afterAll, afterEach, beforeAll } from "vitest";
import type { TestSandbox } from "./world.ts";

export interface Call {
  /** Such as `DELETE /compute/beta/projects/…`. */
  line: string;
  /** The provider's calls ask for `alt=json`, and ours do not. */
  isProviders: boolean;
  /** May be changed. */
  body: string;
}

/** Set `onCall` within a test. A status that it returns is the answer; otherwise the call goes on to the sandbox. */
export function useFront(world: TestSandbox) {
  const front: { onCall?: (call: Call) => unknown } = {};
  const server = createServer(async (request, response) => {
    const { method = "", url = "", headers } = request;
    const [path, query = ""] = url.split("?");
    const call = { line: `${method} ${path}`, isProviders: query.includes("alt=json"), body: await text(request) };
    const code = await front.onCall?.(call);
    const answer =
      typeof code === "number"
        ? Response.json({ error: { code, message: "An administrator has forbidden this." } }, { status: code })
        : await fetch(`http://127.0.0.1:${world.sandbox.daemon.apiPort}${url}`, {
            method,
            headers: { authorization: headers.authorization ?? "" },
            body: call.body || undefined,
          });
    response.writeHead(answer.status, { "content-type": "application/json" }).end(await answer.text());
  });
  beforeAll(async () => {
    await once(server.listen(0, "127.0.0.1"), "listening");
    const { port } = server.address() as AddressInfo;
    for (const name of ["GOOGLE_COMPUTE_CUSTOM_ENDPOINT", "GOOGLE_TPU_V2_CUSTOM_ENDPOINT"])
      world.env[name] = world.env[name]?.replace(/:\d+\//, `:${port}/`);
  });
  afterEach(() => {
    front.onCall = undefined;
  });
  afterAll(() => void server.close().closeAllConnections());
  return front;
}
