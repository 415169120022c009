// The JAX example on a host with real systemd, which keeps its checkpoints in a bucket that real gcsfuse has mounted.
import { readFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { describe, expect, onTestFinished, test } from "vitest";
import { runOn, tpuApi } from "../sandbox/support.ts";
import { needs, which } from "../support/programs.ts";
import { until } from "../support/project.ts";
import { canRunSystemd, startRealHost } from "../support/real-host.ts";
import { standInFor } from "../support/real-node.ts";
import { useSandbox } from "../support/sandbox.ts";
import { openExample } from "./example.ts";

describe.runIf(canRunSystemd() && needs("gcsfuse"))("on a host with systemd", () => {
  const world = useSandbox();

  test("JAX saves at a shutdown, goes on from that very step on a new disk, and its result is fetched", async () => {
    const machine = await startRealHost({ systemd: true });
    onTestFinished(() => machine.stop());
    const { host: lender } = await tpuApi(world.sandbox, "other").boot("lender-1");
    const [, metadataPort] = (await runOn(world.sandbox, lender, "echo $GCE_METADATA_IP")).split(":");
    const becomeNextNode = await standInFor("vm-1", world, machine, async (address) => {
      await machine.reach(address, Number(metadataPort));
      await machine.reach("127.0.0.1", world.sandbox.daemon.apiPort);
      await machine.asRoot(`cp ${which("gcsfuse")} /usr/local/bin`);
      machine.setEnvironment({
        GCE_METADATA_IP: `${address}:${metadataPort}`,
        STORAGE_EMULATOR_HOST: world.env.STORAGE_EMULATOR_HOST,
        PATH: `${dirname(which("python3"))}:/usr/local/bin:/usr/bin:/bin`,
        JAX_FORCE_TPU_INIT: "1",
        JAX_PLATFORMS: "cpu",
      });
    });
    const { project, settings } = await openExample(world, "jax");
    const train = Object.assign(settings.deployments.regression.roles.train, {
      setup: undefined,
      command: "python3 train.py | tee out\ngrep '^final weights' out >result.txt",
      env: { CHECKPOINTS: "/mnt/checkpoints", STEPS: "200" },
      mounts: { "/mnt/checkpoints": "gs://my-bucket/checkpoints" },
      outputs: ["result.txt"],
    });
    const quota = { vm: { acceleratorType: "v3-8", zone: "europe-west4-a", capacity: "spot" } };
    project.configure({ ...settings, quota, ssh: { user: machine.user } });
    const fetched = async (folder: string, file: string) => {
      await project.must("tpu-fleet", "fetch", "regression", folder);
      return readFileSync(join(project.dir, folder, "regression.train.0", file), "utf8");
    };

    await Promise.all([project.must("tpu-fleet", "up", "--confirm"), becomeNextNode()]);
    const watchdog = project.start("tpu-fleet", "watch");
    const log = join(machine.home, ".tpu-fleet/logs/regression.train.0/0.log");
    await until(() => expect(readFileSync(log, "utf8")).toContain("step 10\n"));
    await world.sandbox.fault("notice", "vm-1");
    await machine.shutDown();
    await machine.replace();
    await world.sandbox.fault("preempt", "vm-1");
    await becomeNextNode();
    await project.must("tpu-fleet", "wait");
    await watchdog.stop();

    const resumed = await fetched("resumed", "result.txt");
    const story = (await project.must("tpu-fleet", "logs", "regression", "--tail", "1000")).stdout;
    const [, saved, started] =
      /saved at step (\d+)\n.*ended with exit code 143\n.*starts at step (\d+)\n/s.exec(story) ?? [];
    expect(Number(saved), story).toBeGreaterThan(10);
    expect(started).toBe(saved);
    expect(project.events().filter(({ kind }) => kind === "crashed")).toEqual([]);

    train.runId = "undisturbed";
    project.configure({ deployments: settings.deployments });
    await project.must("sh", "-c", "tpu-fleet up --confirm && tpu-fleet wait");
    expect(await fetched("undisturbed", "result.txt")).toBe(resumed);
    expect(JSON.parse(resumed.replace("final weights", "")).map(Math.round)).toEqual([1, 2, 3, 4]);
  });
});
