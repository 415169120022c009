// What an adapter for one of Google's TPU APIs gives.
import type { Slices } from "../control/ports.ts";
import type { TpuNode } from "../fleet/cloud.ts";
import type { Google } from "./google.ts";

/** What a login needs to know of a node's workers. An entry is undefined until that worker has published it. */
export interface Workers {
  readonly google: Google;
  /** Of one worker, or of all in order. `wrong` is a key that has been seen to be out of date. */
  hostKeys(node: TpuNode, worker?: number, wrong?: string): Promise<(string | undefined)[]>;
  /** Compute Engine's name for each one's VM, in order. */
  vmNames(node: TpuNode): Promise<(string | undefined)[]>;
}

type Queue = Pick<Slices, "listRequests" | "getRequest" | "deleteRequest">;

export interface SliceApi extends Omit<Slices, "serve" | "answeredAt" | keyof Queue>, Partial<Queue>, Workers {
  /** It takes a delete even of what it is still creating. */
  readonly deletesAtAnyTime?: boolean;
}
