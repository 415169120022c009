import { afterAll, beforeAll } from "vitest";
import { startTestSandbox, type TestSandbox, type TestSettings } from "./world.ts";

export { startTestSandbox, type TestSandbox };

/** One sandbox for a file or a `describe`. The result is filled in before the first test, so do not destructure it. */
export function useSandbox(settings: TestSettings = {}): TestSandbox {
  const world = {} as TestSandbox;
  beforeAll(async () => void Object.assign(world, await startTestSandbox(settings)));
  afterAll(() => world.cleanUp?.());
  return world;
}
