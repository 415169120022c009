// The watchdog's files: its history, the event log and saved evidence.
import {
  appendFileSync,
  mkdirSync,
  readdirSync,
  readFileSync,
  renameSync,
  rmSync,
  statSync,
  truncateSync,
  writeFileSync,
} from "node:fs";
import { join, resolve } from "node:path";
import { messageOf } from "../fleet/errors.ts";
import { eventSchema, type FleetEvent } from "../fleet/events.ts";
import { projectRoot } from "../stack/project.ts";
import { type History, historySchema, newHistory } from "./history.ts";

const logBytes = 16 * 2 ** 20;
/** Newest first. */
const logFiles = ["events.jsonl", "events.1.jsonl", "events.2.jsonl", "events.3.jsonl"];
const evidenceKept = 2000;
const unwrittenKept = 2000;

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
  private unwritten: FleetEvent[] = [];
  private readonly failures = new Map<string, string>();

  constructor(pulumiProject: string, stack: string) {
    this.home = join(this.root, pulumiProject, stack);
  }

  /** A damaged one only costs the counts, so the watchdog starts without it. */
  loadHistory(): History {
    return parseLine(historySchema, readOr(join(this.home, "history.json"), "")) ?? newHistory("");
  }

  /** Why something could not be saved, until the same has been. No write throws: a full disk must stop no repair. */
  get trouble(): string | undefined {
    return this.failures.get("history") ?? this.failures.get("events");
  }

  saveHistory(history: History): void {
    const text = JSON.stringify(history);
    if (text === this.saved && !this.failures.has("history")) return;
    this.write("history", () => {
      const file = this.prepare("history.json");
      try {
        writeFileSync(`${file}.${process.pid}`, text);
        renameSync(`${file}.${process.pid}`, file);
      } finally {
        rmSync(`${file}.${process.pid}`, { force: true });
      }
      this.saved = text;
    });
  }

  /** Events that cannot be written are kept for the next call. */
  append(events: readonly FleetEvent[]): void {
    this.unwritten = [...this.unwritten, ...events];
    if (this.unwritten.length === 0) return;
    this.write("events", () => {
      const [newest = "", ...older] = logFiles.map((name) => this.prepare(name));
      const sizeOf = (file: string): number => statSync(file, { throwIfNoEntry: false })?.size ?? 0;
      if (sizeOf(newest) > logBytes) {
        for (let i = older.length - 1; i >= 0; i--) {
          const from = older[i - 1] ?? newest;
          if (statSync(from, { throwIfNoEntry: false })) renameSync(from, older[i] ?? "");
        }
      }
      const before = sizeOf(newest);
      try {
        appendFileSync(newest, this.unwritten.map((event) => `${JSON.stringify(event)}\n`).join(""));
      } catch (error) {
        if (sizeOf(newest) > before) truncateSync(newest, before);
        throw error;
      }
      this.unwritten = [];
    });
    this.unwritten = this.unwritten.slice(-unwrittenKept);
  }

  /** Oldest first. A line that a crash cut short is passed over. */
  readEvents(): FleetEvent[] {
    const lines = logFiles.toReversed().flatMap((name) => readOr(join(this.home, name), "").split("\n"));
    return lines.flatMap((line) => parseLine(eventSchema, line) ?? []);
  }

  saveEvidence(host: string, replica: string, text: string): void {
    this.write("evidence", () => {
      writeFileSync(this.prepare("evidence", `${Date.now()}.${host}.${replica.replaceAll("/", ".")}.txt`), text);
      for (const { file } of this.listEvidence().slice(0, -evidenceKept)) rmSync(file, { force: true });
    });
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

  private write(what: "history" | "events" | "evidence", save: () => void): void {
    try {
      save();
      this.failures.delete(what);
    } catch (error) {
      this.failures.set(what, messageOf(error));
    }
  }
}
