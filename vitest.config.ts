import { configDefaults, defineConfig } from "vitest/config";

export default defineConfig({
  test: {
    include: ["test/**/*.test.ts"],
    exclude: [...configDefaults.exclude, "test/examples/**"],
    // Generous: these only stop a hang, and no test measures speed.
    testTimeout: 600_000,
    hookTimeout: 300_000,
    // One more than a small machine has cores, since the end-to-end tests often wait.
    maxWorkers: 3,
  },
});
