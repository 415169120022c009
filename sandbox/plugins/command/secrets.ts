// The real plugin is sent secrets as such, marks some more, and sees a change where only the marking differs.
import { isObject, isSecret, omit, type Properties, pick, revealed, secret } from "../properties.ts";
import type { Resource, Revision } from "../resource.ts";

/** Gives a resource that works on plain values that behaviour. */
export function withSecrets(plain: Resource): Resource {
  const plainly = (revision: Revision): Revision => ({
    ...revision,
    outputs: revealed(revision.outputs),
    news: revealed(revision.news),
  });
  return {
    check: (name, oldInputs, news) => ({
      failures: plain.check(name, revealed(oldInputs), revealed(news)).failures,
      inputs: news.connection ? { ...news, connection: withSecretKeys(news.connection) } : news,
    }),
    diff(revision) {
      const { oldInputs = {}, news, ignoreChanges } = revision;
      // As text, so that a secret differs as a whole.
      const sealed = (inputs: Properties): Properties =>
        Object.fromEntries(
          Object.entries(inputs).map(([key, value]) => [key, isSecret(value) ? sorted(value) : value]),
        );
      const wanted = { ...omit(news, ignoreChanges), ...pick(oldInputs, ignoreChanges) };
      return plain.diff({ ...revision, outputs: sealed(oldInputs), news: sealed(wanted) });
    },
    previewCreate: (inputs) => plain.previewCreate(inputs),
    previewUpdate: (revision) => plain.previewUpdate(revision),
    async create(inputs, step) {
      const { id, outputs } = await plain.create(revealed(inputs), step);
      return { id, outputs: { ...outputs, ...inputs } };
    },
    read: (known) => plain.read(known),
    update: async (revision, step) => ({ ...(await plain.update(plainly(revision), step)), ...revision.news }),
    delete: ({ id, outputs }, step) => plain.delete({ id, outputs: revealed(outputs) }, step),
  };
}

function withSecretKeys(connection: unknown): unknown {
  if (isSecret(connection)) return secret(withSecretKeys(connection.value));
  if (!isObject(connection)) return connection;
  const { privateKey, proxy } = connection;
  return {
    ...connection,
    privateKey: typeof privateKey === "string" ? secret(privateKey) : privateKey,
    proxy: withSecretKeys(proxy),
  };
}

const sorted = (value: unknown): string =>
  JSON.stringify(value, (_, inner) => (isObject(inner) ? Object.fromEntries(Object.entries(inner).sort()) : inner));
