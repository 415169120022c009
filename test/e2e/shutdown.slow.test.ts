import { readFileSync, rmSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { needs } from "../support/programs.ts";
import { Project, until, zone } from "../support/project.ts";
import { useSandbox } from "../support/sandbox.ts";

const TRAINER = `
import os, signal, time
told = []
signal.signal(signal.SIGTERM, lambda *_: told.append(1))
def tell(what):
    print(what)
    print(what, file=open(os.environ["STORY"] + os.environ["FLEET_RANK"], "a"), flush=True)
tell("began")
while not told:
    time.sleep(0.05)
time.sleep(5)
tell("saved")
`;

describe.runIf(needs("python3"))("a watched pod", () => {
  const world = useSandbox();

  test("saves at a shutdown, and when a host's files are deleted, and never runs twice", async () => {
    const env = { TRAINER, STORY: join(world.scratch, "story-") };
    const project = await Project.create(world, {
      bucket: "results",
      quota: { pod: { acceleratorType: "v4-16", zone, capacity: "spot" } },
      deployments: { d: { roles: { train: { command: 'python3 -c "$TRAINER" 2>&1 | tee log', env } } } },
      watchdog: { poll: "1s", backoff: "1s" },
    });
    const awaitStory = (story: string) =>
      until(() => {
        for (const rank of [0, 1]) expect(readFileSync(env.STORY + rank, "utf8").replaceAll("\n", " ")).toBe(story);
      });
    await project.must("tpu-fleet", "up", "--confirm");
    project.start("tpu-fleet", "watch");
    await awaitStory("began ");

    await project.must("tpu-fleet", "sandbox", "fault", "shutdown", "pod-1");
    await awaitStory("began saved began ");
    const { stdout } = await project.must("tpu-fleet", "logs", "d/train");
    expect(stdout.match(/\| saved\n.*ended with exit code 143\n/g), stdout).toHaveLength(2);

    const nodes = await project.nodeIds();
    const [{ hosts }] = await world.sandbox.nodes();
    rmSync(join(hosts[1].home, ".tpu-fleet"), { recursive: true, maxRetries: 5 });
    await awaitStory("began saved began saved began ");
    expect(await project.nodeIds()).toEqual(nodes);
    expect(project.events().filter(({ kind }) => kind === "crashed")).toEqual([]);
  });
});
