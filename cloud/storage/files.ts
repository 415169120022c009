import type { Readable } from "node:stream";
import type { Store } from "../../control/ports.ts";

/** A store that also takes what is too large to hold in memory, or is not text. */
export interface Files extends Store {
  upload(name: string, file: string): Promise<void>;
  /** Undefined if there is no such file. */
  stampOf(name: string): Promise<string | undefined>;
  open(name: string): Promise<Readable>;
}
