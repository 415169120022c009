// The watchdog's records in the store: its history, the event log and saved evidence.

import { randomUUID } from "node:crypto";
import pLimit from "p-limit";
import { parseJson, sortBy } from "../fleet/collections.ts";
import { messageOf } from "../fleet/errors.ts";
import { eventSchema, type FleetEvent } from "../fleet/events.ts";
import { type History, newHistory, openHistory, storeHistory } from "../fleet/history.ts";
import { Paced } from "./paced.ts";
import type { Clock, Store } from "./ports.ts";
import { readStored } from "./stored.ts";

const historyFile = "history.json";
const historyVersion = (storeHistory(newHistory("")) as { version: number }).version;
/** A bucket cannot append. So each writer rewrites a page of its own until that is this long, and then begins another. */
const pageBytes = 256 * 1024;
const logBytes = 64 * 2 ** 20;
const pagesKept = 2000;
const evidenceKept = 2000;
/** Finding the oldest takes a list, so it is done only now and then. */
const evidencePrunedEvery = 50;
const unwrittenKept = 2000;

export interface Evidence {
  readonly at: number;
  readonly host: string;
  readonly replica: string;
  /** In the store. */
  readonly name: string;
}

/** They sort by their first event. */
export const pageName = (at: number, writer: string): string =>
  `events/${String(at).padStart(14, "0")}-${writer}.jsonl`;

/** No write throws, since a full disk must stop no repair. */
export class Journal {
  private history?: History;
  private savedHistory = "";
  private historyStamp?: string;
  private readonly unwritten: FleetEvent[] = [];
  private page?: { readonly name: string; readonly text: string };
  private evidenceSaved = 0;
  private readonly failures = new Map<string, string>();
  private readonly historyWrites: Paced;
  private readonly eventWrites: Paced;

  constructor(
    private readonly store: Store,
    clock: Clock,
  ) {
    this.historyWrites = new Paced(clock, store.writeGapMs, () => this.noting("history", this.writeHistory()));
    this.eventWrites = new Paced(clock, store.writeGapMs, () => this.noting("events", this.writeEvents()));
  }

  /** Why something could not be saved, until the same has been. */
  get trouble(): string | undefined {
    return this.failures.get("history") ?? this.failures.get("events");
  }

  /** A damaged one only costs the counts, so the watchdog starts without it. */
  async loadHistory(): Promise<History> {
    const { value, stamp } = await readStored(this.store, historyFile, openHistory, historyVersion);
    this.historyStamp = stamp;
    return value ?? newHistory("");
  }

  saveHistory(history: History): Promise<void> {
    this.history = history;
    return this.historyWrites.request();
  }

  /** Events that cannot be written are kept for the next call. */
  async append(events: readonly FleetEvent[]): Promise<void> {
    for (const event of events) this.unwritten.push(event);
    if (this.unwritten.length > 0) await this.eventWrites.request();
  }

  async flushed(): Promise<void> {
    await Promise.all([this.historyWrites.flushed(), this.eventWrites.flushed()]);
  }

  /** Oldest first. A line that a crash cut short is passed over. */
  async readEvents(): Promise<FleetEvent[]> {
    const pages = await pLimit(16).map(await this.store.list("events/"), ({ name }) => this.store.get(name));
    const lines = pages.flatMap((page) => page?.text.split("\n") ?? []);
    return sortBy(
      lines.flatMap((line) => parseJson(eventSchema.parse, line) ?? []),
      ({ at }) => [at],
    );
  }

  async saveEvidence({ at, host, replica }: Omit<Evidence, "name">, text: string): Promise<void> {
    const save = async (): Promise<void> => {
      await this.store.put(`evidence/${at}.${host}.${replica.replaceAll("/", ".")}.txt`, text);
      if (++this.evidenceSaved % evidencePrunedEvery !== 1) return;
      for (const { name } of (await this.listEvidence()).slice(0, -evidenceKept)) await this.store.remove(name);
    };
    await this.noting("evidence", save());
  }

  /** Oldest first. */
  async listEvidence(): Promise<Evidence[]> {
    return (await this.store.list("evidence/")).flatMap(({ name }) => {
      const [, at, host = "", replica] = /^evidence\/(\d+)\.([^.]+)\.(.+)\.txt$/.exec(name) ?? [];
      return replica ? { at: Number(at), host, replica: replica.replaceAll(".", "/"), name } : [];
    });
  }

  private async writeHistory(): Promise<boolean> {
    const text = this.history && JSON.stringify(storeHistory(this.history));
    if (!text || (text === this.savedHistory && !this.failures.has("history"))) return false;
    const write = (): Promise<string | undefined> => this.store.putIfUnchanged(historyFile, text, this.historyStamp);
    // Another has written meanwhile. Loading throws if that was a newer release.
    this.historyStamp = (await write()) ?? (await this.loadHistory().then(write));
    if (!this.historyStamp) await this.store.put(historyFile, text);
    this.savedHistory = text;
    return true;
  }

  private async writeEvents(): Promise<boolean> {
    if (this.failures.has("events")) this.unwritten.splice(0, this.unwritten.length - unwrittenKept);
    const [first] = this.unwritten;
    if (!first) return false;
    const lines = this.unwritten.map((event) => `${JSON.stringify(event)}\n`);
    if (!this.page || this.page.text.length > pageBytes) {
      await this.pruneEvents();
      this.page = { name: pageName(first.at, randomUUID().slice(0, 8)), text: "" };
    }
    const page = { ...this.page, text: this.page.text + lines.join("") };
    await this.store.put(page.name, page.text);
    this.page = page;
    this.unwritten.splice(0, lines.length);
    return true;
  }

  private async pruneEvents(): Promise<void> {
    let bytes = 0;
    for (const [age, { name, size }] of (await this.store.list("events/")).reverse().entries()) {
      if (bytes > logBytes || age >= pagesKept) await this.store.remove(name);
      bytes += size;
    }
  }

  private async noting<T>(what: "history" | "events" | "evidence", write: Promise<T>): Promise<T | undefined> {
    try {
      const result = await write;
      this.failures.delete(what);
      return result;
    } catch (error) {
      return void this.failures.set(what, messageOf(error));
    }
  }
}
