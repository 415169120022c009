// Takes the results that a host prints, when it cannot send them to a bucket itself.
import { appendFileSync, writeFileSync } from "node:fs";
import { mkdtemp, readFile, rm, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { UserError } from "../../fleet/errors.ts";
import type { Desired } from "../../fleet/ledger.ts";
import { maskBytes, secretsOf } from "../../fleet/secrets.ts";
import * as protocol from "../../host/protocol.ts";
import type { Files } from "../storage/files.ts";
import { resultsInStore } from "../storage/results.ts";
import type { Connection } from "./connection.ts";

const deadlineMs = 30 * 60_000;
/** The runner's own limit on outputs, and as much again for its logs and for its `sync` folders, in base64. */
const mostBytes = 4 * 2 ** 30;
const longestLine = 1 << 16;
const partName = /^(logs|outputs|values|runs|sync)(\/\.*[\w-][\w.-]*){2,4}$/;

/** Spools each part to a file, so that only whole ones are stored. */
class Spool {
  /** One with no file is to be removed. */
  readonly parts: { name: string; file?: string }[] = [];
  /** What to tell the host once they are safe. */
  id?: string;
  failure?: unknown;
  private open?: { name: string; file: string };
  private rest = "";
  private bytes = 0;

  constructor(private readonly folder: string) {}

  /** It runs inside a connection's handler, where an exception would be taken for the host's fault. */
  readonly push = (chunk: Buffer): void => {
    const lines = (this.rest + chunk).split("\n");
    this.rest = lines.pop()?.slice(-longestLine) ?? "";
    try {
      if (!this.failure) for (const line of lines) this.take(line);
    } catch (error) {
      this.failure = error;
    }
  };

  private take(line: string): void {
    const [, word, argument = ""] = /^tpu-fleet-(part|end|remove|pending) ?(.*)/.exec(line) ?? [];
    if (word === "pending") this.id = argument;
    if (this.open && word === "end") this.parts.push(this.open);
    if (this.open && word === "remove") this.parts.push({ name: this.open.name });
    if (word) this.open = undefined;
    if (word === "part") {
      if (!partName.test(argument)) throw new UserError("the host has printed a part with a wrong name");
      this.open = { name: argument, file: join(this.folder, String(this.parts.length)) };
      writeFileSync(this.open.file, "");
    } else if (this.open) {
      this.bytes += line.length;
      if (this.bytes > mostBytes) throw new UserError("the host has printed more results than it may have");
      appendFileSync(this.open.file, Buffer.from(line, "base64"));
    }
  }
}

export async function saveResults(
  connection: Connection,
  { replica, withOutputs }: { readonly replica: string; readonly withOutputs: boolean },
  store: Files,
  desired: Desired,
): Promise<void> {
  const folder = await mkdtemp(join(tmpdir(), "tpu-fleet-"));
  try {
    const spool = new Spool(folder);
    const options = { onStdout: spool.push, timeoutMs: deadlineMs };
    const { code, stderr } = await connection.run(protocol.save(replica, withOutputs), options);
    if (spool.failure) throw spool.failure;
    for (const { name, file } of spool.parts) {
      if (file && name.startsWith("logs/")) await maskFile(file, desired);
      await (file ? store.upload(resultsInStore + name, file) : store.remove(resultsInStore + name));
    }
    if (spool.id) await connection.check(protocol.saved(replica, spool.id), 20_000);
    if (code !== 0) throw new UserError(stderr.trim().slice(-500).replace("tpu-fleet: ", "") || `it exited ${code}`);
  } finally {
    await rm(folder, { recursive: true, force: true });
  }
}

/** A host knows only the secrets that it has been given, and a job that 0.1.0 started knows none. */
async function maskFile(file: string, desired: Desired): Promise<void> {
  await writeFile(file, maskBytes(await readFile(file), secretsOf(desired)));
}
