// From saving a one-line edit to its first line of output, with `up --confirm --follow` on one VM.
import assert from "node:assert/strict";
import { mkdirSync } from "node:fs";
import { join } from "node:path";
import { zone } from "../test/support/project.ts";
import { cpuSeconds, median } from "./gauges.ts";
import { installedProject } from "./installed.ts";
import { fleetUp, inNewSandbox, type State } from "./launch.ts";

const role = { workdir: "src", setup: "sleep 3", setupInputs: ["requirements.txt"], command: "sh job.sh" };
const config = {
  bucket: "code",
  quota: { vm: { acceleratorType: "v3-8", zone, capacity: "spot" } },
  deployments: { d: { roles: { r: role } } },
};

export function measureEditLoop(state: State, trials: number) {
  return inNewSandbox(state, async (world) => {
    const project = await installedProject(world, config);
    mkdirSync(join(project.dir, "src"));
    project.write("src/requirements.txt", "jax\n");
    const updates = () =>
      project.backendFiles(".pulumi/history/tpu-fleet/test/").filter((f) => f.endsWith("history.json"));
    const edit = async (number: number) => {
      const [began, cpuBefore, runsBefore] = [performance.now(), cpuSeconds(process.pid), updates().length];
      const since = () => (performance.now() - began) / 1000;
      project.write("src/job.sh", `echo edit ${number}`);
      const run = project.start(fleetUp[0], ...fleetUp.slice(1), "--follow");
      let firstLine = 0;
      run.child.stdout.on("data", () => {
        if (run.ran.stdout.includes(`| edit ${number}`)) firstLine ||= since();
      });
      const { code, output } = await run.ended;
      assert(code === 0 && firstLine, output);
      return {
        firstLine,
        exit: since(),
        cpu: cpuSeconds(process.pid) - cpuBefore,
        runs: updates().length - runsBefore,
      };
    };
    await edit(0);
    const edits: Awaited<ReturnType<typeof edit>>[] = [];
    while (edits.length < trials) edits.push(await edit(edits.length + 1));
    const of = (key: keyof (typeof edits)[0]) => median(edits.map((each) => each[key]));
    return { firstLine: of("firstLine"), exit: of("exit"), cpu: of("cpu"), runs: of("runs") };
  });
}
