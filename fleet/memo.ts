const memos = new WeakMap<object, Map<string, { inputs: string; value: unknown }>>();

/**
 * Works a value out again only when `inputs` changes. It must depend on nothing else but `owner`, which must never
 * change. The watchdog judges the same ledger every few seconds, and most of its time would go on hashing it anew.
 */
export function memo<T>(owner: object, name: string, make: () => T, inputs = ""): T {
  const known = memos.get(owner) ?? new Map<string, { inputs: string; value: unknown }>();
  const last = known.get(name);
  if (last?.inputs === inputs) return last.value as T;
  const value = make();
  memos.set(owner, known.set(name, { inputs, value }));
  return value;
}

/** Works each thing out once, when it is first needed. */
export function once<K, T>(make: (key: K) => T): (key: K) => T {
  const made = new Map<K, T>();
  return (key) => {
    if (!made.has(key)) made.set(key, make(key));
    return made.get(key) as T;
  };
}
