// The watchdog's records: its history, the event log and saved evidence.

import pLimit from "p-limit";
import { parseJson } from "../fleet/collections.ts";
import { messageOf } from "../fleet/errors.ts";
import { eventSchema, type FleetEvent } from "../fleet/events.ts";
import { type History, newHistory, openHistory, storeHistory } from "../fleet/history.ts";
import type { Store } from "./ports.ts";

const logBytes = 16 * 2 ** 20;
/** Newest first. */
const logFiles = ["events.jsonl", "events.1.jsonl", "events.2.jsonl", "events.3.jsonl"] as const;
const evidenceKept = 2000;
const unwrittenKept = 2000;

export interface Evidence {
  readonly at: number;
  readonly host: string;
  readonly replica: string;
  /** In the store. */
  readonly name: string;
}

/** No write throws, since a full disk must stop no repair. */
export class Journal {
  private saved = "";
  private readonly unwritten: FleetEvent[] = [];
  private readonly failures = new Map<string, string>();
  private readonly inTurn = pLimit(1);

  constructor(private readonly store: Store) {}

  /** Why something could not be saved, until the same has been. */
  get trouble(): string | undefined {
    return this.failures.get("history") ?? this.failures.get("events");
  }

  /** A damaged one only costs the counts, so the watchdog starts without it. */
  async loadHistory(): Promise<History> {
    return parseJson(openHistory, await this.store.get("history.json")) ?? newHistory("");
  }

  async saveHistory(history: History): Promise<void> {
    const text = JSON.stringify(storeHistory(history));
    if (text === this.saved && !this.failures.has("history")) return;
    this.saved = text;
    await this.write("history", () => this.store.put("history.json", text));
  }

  /** Events that cannot be written are kept for the next call. */
  async append(events: readonly FleetEvent[]): Promise<void> {
    for (const event of events) this.unwritten.push(event);
    if (this.unwritten.length === 0) return;
    await this.write("events", async () => {
      const [newest] = await this.store.list(logFiles[0]);
      if (newest && newest.size > logBytes) await this.rotate();
      const lines = this.unwritten.map((event) => `${JSON.stringify(event)}\n`);
      await this.store.append(logFiles[0], lines.join(""));
      this.unwritten.splice(0, lines.length);
    });
    this.unwritten.splice(0, this.unwritten.length - unwrittenKept);
  }

  /** Oldest first. A line that a crash cut short is passed over. */
  async readEvents(): Promise<FleetEvent[]> {
    const texts = await Promise.all(logFiles.toReversed().map((name) => this.store.get(name)));
    return texts.flatMap((text = "") => text.split("\n")).flatMap((line) => parseJson(eventSchema.parse, line) ?? []);
  }

  saveEvidence({ at, host, replica }: Omit<Evidence, "name">, text: string): Promise<void> {
    return this.write("evidence", async () => {
      await this.store.put(`evidence/${at}.${host}.${replica.replaceAll("/", ".")}.txt`, text);
      for (const { name } of (await this.listEvidence()).slice(0, -evidenceKept)) await this.store.remove(name);
    });
  }

  /** Oldest first. */
  async listEvidence(): Promise<Evidence[]> {
    return (await this.store.list("evidence/")).flatMap(({ name }) => {
      const [, at, host = "", replica] = /^evidence\/(\d+)\.([^.]+)\.(.+)\.txt$/.exec(name) ?? [];
      return replica ? { at: Number(at), host, replica: replica.replaceAll(".", "/"), name } : [];
    });
  }

  private async rotate(): Promise<void> {
    for (const [older, name] of [...logFiles.slice(1).entries()].reverse()) {
      const text = await this.store.get(logFiles[older] ?? "");
      if (text !== undefined) await this.store.put(name, text);
    }
    await this.store.remove(logFiles[0]);
  }

  private write(what: "history" | "events" | "evidence", save: () => Promise<void>): Promise<void> {
    return this.inTurn(save).then(
      () => void this.failures.delete(what),
      (error: unknown) => void this.failures.set(what, messageOf(error)),
    );
  }
}
