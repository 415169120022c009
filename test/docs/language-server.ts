// The real yaml-language-server, as an editor talks to it.
import { fork } from "node:child_process";
import { createRequire } from "node:module";
import { pathToFileURL } from "node:url";

export async function startLanguageServer() {
  const program = createRequire(import.meta.url).resolve("yaml-language-server/bin/yaml-language-server");
  const server = fork(program, ["--node-ipc"], { execArgv: [] });
  const waiting = new Map<string | number, (answer) => void>();
  const send = (message: object) => server.send({ jsonrpc: "2.0", ...message });
  const answerTo = (key: string | number) => new Promise((resolve) => waiting.set(key, resolve));
  // The server would otherwise download catalogues of schemas.
  const settings = { yaml: { schemaStore: { enable: false }, kubernetesCRDStore: { enable: false }, validate: true } };

  server.on("message", ({ id, method, params, result }) => {
    if (method === "workspace/configuration")
      send({ id, result: params.items.map(({ section }) => settings[section] ?? {}) });
    else if (method === "textDocument/publishDiagnostics") waiting.get(params.uri)?.(params.diagnostics);
    else if (!method) waiting.get(id)?.(result);
    else if (id !== undefined) send({ id, result: null });
  });
  let lastId = 0;
  const ask = (method: string, params: object) => {
    send({ id: ++lastId, method, params });
    return answerTo(lastId);
  };
  await ask("initialize", {
    processId: process.pid,
    rootUri: null,
    capabilities: { workspace: { configuration: true } },
  });
  send({ method: "initialized", params: {} });

  /** Opens a file with this text, in which `‸` may mark the cursor. */
  async function open(file: string, marked: string) {
    const uri = pathToFileURL(file).href;
    const lines = marked.split("‸")[0].split("\n");
    const at = { textDocument: { uri }, position: { line: lines.length - 1, character: lines.at(-1).length } };
    const textDocument = { uri, languageId: "yaml", version: 1, text: marked.replace("‸", "") };
    send({ method: "textDocument/didOpen", params: { textDocument } });
    return {
      problems: (await answerTo(uri)).map(({ message }) => message),
      hover: async () => (await ask("textDocument/hover", at)).contents.value,
      offers: async () => (await ask("textDocument/completion", at)).items.map(({ label }) => label),
    };
  }
  return { open, stop: () => void server.kill() };
}
