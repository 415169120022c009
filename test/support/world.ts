// A sandbox with a scratch folder. Nothing here needs the test runner, so the chaos run and the benchmarks use it too.
import { mkdtempSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { type Sandbox, type Settings, type StartOptions, startSandbox } from "../../sandbox/client.ts";
import { removeTree } from "../../sandbox/folder.ts";

export interface TestSandbox {
  sandbox: Sandbox;
  /** A whole environment for child processes: this process's, with the sandbox's on top. */
  env: NodeJS.ProcessEnv;
  /** A folder for the test's own files, beside the sandbox's. */
  scratch: string;
  /** How to stop each command that is still running in it. */
  running: Set<() => Promise<unknown>>;
  /** Stops those and the sandbox, and removes both folders. */
  cleanUp(): Promise<void>;
}

export type TestSettings = Partial<Settings> & Pick<StartOptions, "state">;

/** `TEST_STATE=gs` puts the state of every test that does not say where in the emulated Cloud Storage. */
const usualState = process.env.TEST_STATE === "gs" ? "gs" : "file";

export async function startTestSandbox({ state = usualState, ...settings }: TestSettings = {}): Promise<TestSandbox> {
  const scratch = mkdtempSync(join(tmpdir(), "fleet-"));
  const sandbox = await startSandbox({ dir: join(scratch, "sandbox"), settings, state });
  const running: TestSandbox["running"] = new Set();
  const cleanUp = async () => {
    await Promise.all([...running].map((stop) => stop()));
    await sandbox.stop();
    await removeTree(scratch);
  };
  return { sandbox, env: { ...process.env, ...sandbox.env }, scratch, running, cleanUp };
}
