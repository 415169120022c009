import { configDefaults, defineConfig } from "vitest/config";

/** Too slow for every edit. `npm test -- --mode all` runs it too, as CI does. */
const fiftyEightHosts = "test/e2e/fleet.test.ts";

export default defineConfig(({ mode }) => ({
  test: {
    include: ["test/**/*.test.ts"],
    exclude: [...configDefaults.exclude, "test/examples/**", ...(mode === "all" ? [] : [fiftyEightHosts])],
    // Generous: these only stop a hang, and no test measures speed.
    testTimeout: 300_000,
    hookTimeout: 300_000,
    // One more than a small machine has cores, since the end-to-end tests often wait.
    maxWorkers: 3,
  },
}));
