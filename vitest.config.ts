import { configDefaults, defineConfig } from "vitest/config";

/** Too slow for every edit. `npm test -- --mode all` runs these too, as CI does. */
const slowest = [
  "test/**/*.slow.test.ts",
  "test/docs/tasks.test.ts",
  "test/e2e/{bucket,capacity,changes,commands,compute,deploy,fleet,google,iap,large,multislice,outputs,real-host,results,sharing,shipping,slow,sweep,truth,zones}.test.ts",
  "test/host/{mounts,real-host}.test.ts",
  "test/simulation/mutations.test.ts",
];

export default defineConfig(({ mode }) => ({
  test: {
    include: ["test/**/*.test.ts"],
    exclude: [...configDefaults.exclude, "test/examples/**", ...(mode === "all" ? [] : slowest)],
    globalSetup: "test/support/offline/start.ts",
    setupFiles: "test/support/offline/check.ts",
    // Generous: these only stop a hang, and no test measures speed.
    testTimeout: 600_000,
    hookTimeout: 600_000,
    // One more than a small machine has cores, since the end-to-end tests often wait.
    maxWorkers: 3,
    // Tests start thousands of short processes. In each, Node would parse every certificate, though nothing here
    // speaks TLS, and Pulumi would collect garbage while it starts.
    env: { NODE_EXTRA_CA_CERTS: "", GOGC: "400" },
  },
}));
