import { setTimeout as sleep } from "node:timers/promises";

/** The real provider gathers for 3 s. */
const GATHER_MS = 100;

/** Sends the items that arrive close together for one key as one request. If that fails, each is tried alone. */
export function batched<Item>(
  send: (key: string, items: readonly Item[]) => Promise<unknown>,
): (key: string, item: Item) => Promise<unknown> {
  const open = new Map<string, { items: Item[]; sent: Promise<unknown> }>();
  function begin(key: string): { items: Item[]; sent: Promise<unknown> } {
    const items: Item[] = [];
    const sent = sleep(GATHER_MS).then(() => {
      open.delete(key);
      return send(key, items);
    });
    open.set(key, { items, sent });
    return { items, sent };
  }
  return (key, item) => {
    const { items, sent } = open.get(key) ?? begin(key);
    items.push(item);
    return sent.catch((error: unknown) => (items.length > 1 ? send(key, [item]) : Promise.reject(error)));
  };
}
