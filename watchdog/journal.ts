// The watchdog's files: its history, the event log and saved evidence.
import {
  appendFileSync,
  mkdirSync,
  readdirSync,
  readFileSync,
  renameSync,
  rmSync,
  statSync,
  writeFileSync,
} from "node:fs";
import { join, resolve } from "node:path";
import { eventSchema, type FleetEvent } from "../fleet/events.ts";
import { projectRoot } from "../stack/project.ts";
import { type History, historySchema, newHistory } from "./history.ts";

const logBytes = 16 * 2 ** 20;
/** Newest first. */
const logFiles = ["events.jsonl", "events.1.jsonl", "events.2.jsonl", "events.3.jsonl"];
const evidenceKept = 2000;

export interface Evidence {
  readonly at: number;
  readonly host: string;
  readonly replica: string;
  readonly file: string;
}

function readOr(file: string, fallback: string): string {
  try {
    return readFileSync(file, "utf8");
  } catch {
    return fallback;
  }
}

function parseLine<T>(schema: { parse(value: unknown): T }, line: string): T | undefined {
  try {
    return schema.parse(JSON.parse(line));
  } catch {
    return undefined;
  }
}

/** Nothing is written until something is saved, so that merely looking leaves no folder behind. */
export class Journal {
  readonly home: string;
  private readonly root = resolve(process.env.TPU_FLEET_HOME || join(projectRoot(), ".tpu-fleet"));
  private saved = "";

  constructor(pulumiProject: string, stack: string) {
    this.home = join(this.root, pulumiProject, stack);
  }

  /** A damaged one only costs the counts, so the watchdog starts without it. */
  loadHistory(): History {
    return parseLine(historySchema, readOr(join(this.home, "history.json"), "")) ?? newHistory("");
  }

  saveHistory(history: History): void {
    const text = JSON.stringify(history);
    if (text === this.saved) return;
    const file = this.prepare("history.json");
    writeFileSync(`${file}.${process.pid}`, text);
    renameSync(`${file}.${process.pid}`, file);
    this.saved = text;
  }

  append(events: readonly FleetEvent[]): void {
    if (events.length === 0) return;
    const [newest = "", ...older] = logFiles.map((name) => this.prepare(name));
    if ((statSync(newest, { throwIfNoEntry: false })?.size ?? 0) > logBytes) {
      for (let i = older.length - 1; i >= 0; i--) {
        const from = older[i - 1] ?? newest;
        if (statSync(from, { throwIfNoEntry: false })) renameSync(from, older[i] ?? "");
      }
    }
    appendFileSync(newest, events.map((event) => `${JSON.stringify(event)}\n`).join(""));
  }

  /** Oldest first. A line that a crash cut short is passed over. */
  readEvents(): FleetEvent[] {
    const lines = logFiles.toReversed().flatMap((name) => readOr(join(this.home, name), "").split("\n"));
    return lines.flatMap((line) => parseLine(eventSchema, line) ?? []);
  }

  saveEvidence(host: string, replica: string, text: string): void {
    writeFileSync(this.prepare("evidence", `${Date.now()}.${host}.${replica.replaceAll("/", ".")}.txt`), text);
    for (const { file } of this.listEvidence().slice(0, -evidenceKept)) rmSync(file, { force: true });
  }

  /** Oldest first. */
  listEvidence(): Evidence[] {
    const folder = join(this.home, "evidence");
    const names = statSync(folder, { throwIfNoEntry: false }) ? readdirSync(folder).sort() : [];
    return names.map((name) => {
      const [at, host = "", ...replica] = name.split(".").slice(0, -1);
      return { at: Number(at), host, replica: replica.join("/"), file: join(folder, name) };
    });
  }

  /** Makes the folder of a file under `home`, and returns the file's path. */
  prepare(...path: string[]): string {
    if (
      mkdirSync(join(this.home, ...path.slice(0, -1)), { recursive: true, mode: 0o700 }) &&
      !process.env.TPU_FLEET_HOME
    )
      writeFileSync(join(this.root, ".gitignore"), "*\n");
    return join(this.home, ...path);
  }
}
