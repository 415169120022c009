/**
 * The SDK takes a stack trace for every promise, which is a quarter of a large run's time, and stores one with every
 * resource, which is 2 KB of state a host. Its own errors have no message, and they get no frames. A real one keeps some.
 */
export async function withShortTraces<T>(work: () => Promise<T>): Promise<T> {
  const { stackTraceLimit, prepareStackTrace } = Error;
  Error.stackTraceLimit = 1;
  Error.prepareStackTrace = (error, frames) => (error.message ? [error, ...frames].join("\n    at ") : "");
  try {
    return await work();
  } finally {
    Object.assign(Error, { stackTraceLimit, prepareStackTrace });
  }
}
