// A fleet that an earlier release launched and is still running, taken over by today's code.
import { execFileSync, spawnSync } from "node:child_process";
import { cpSync, existsSync, mkdirSync, readFileSync, rmSync, symlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, onTestFinished, test } from "vitest";
import { FolderStore } from "../../cloud/storage/folder.ts";
import { packageRoot } from "../../host/package-root.ts";
import { unavailable } from "../support/programs.ts";
import { idleJob, Project, until, zone } from "../support/project.ts";
import { sourceParts } from "../support/release.ts";
import { startTestSandbox } from "../support/sandbox.ts";

const commits = { "0.1.0": "7b5edf4", "0.2.0": "3e0a835" };
const hasHistory =
  Object.values(commits).every((commit) => spawnSync("git", ["cat-file", "-e", commit]).status === 0) ||
  unavailable("the repository's whole history");

/** A project whose copy of tpu-fleet is that release, until `upgrade` replaces it in place. */
async function projectOn(release: keyof typeof commits) {
  const world = await startTestSandbox({ state: "file" });
  onTestFinished(() => world.cleanUp());
  const [installed, old] = ["installed", "old"].map((name) => join(world.scratch, name));
  const launcher = "test/support/program";
  for (const folder of [installed, old]) {
    mkdirSync(folder);
    execFileSync("sh", ["-c", `git archive ${commits[release]} | tar -xC "$0"`, folder]);
    symlinkSync(join(packageRoot, "node_modules"), join(folder, "node_modules"));
    cpSync(join(packageRoot, "bin"), join(folder, "bin"), { recursive: true, force: false });
    cpSync(join(packageRoot, launcher), join(folder, launcher), { recursive: true });
  }
  const project = await Project.create(world, {});
  const read = (file: string) => readFileSync(join(project.dir, file), "utf8");
  for (const file of ["index.ts", "Pulumi.yaml"]) project.write(file, read(file).replace(packageRoot, installed));
  const upgrade = () => {
    for (const part of sourceParts) {
      rmSync(join(installed, part), { recursive: true, force: true });
      cpSync(join(packageRoot, part), join(installed, part), { recursive: true });
    }
  };
  const [cli, oldCli] = [installed, old].map((folder) => join(folder, "bin/tpu-fleet.js"));
  const runs = join(world.scratch, "runs");
  return {
    ...{ world, project, read, upgrade, cli, oldCli },
    fleet: (...args: string[]) => project.must(cli, ...args),
    /** A command that notes each start. */
    noting: (name: string) => `echo ${name} >>${runs}`,
    starts: () => (existsSync(runs) ? readFileSync(runs, "utf8").trim().split("\n").sort() : []),
  };
}

const vms = (count: number) => ({ acceleratorType: "v3-8", zone, capacity: "spot", count });

describe.runIf(hasHistory)("a live fleet", () => {
  test.each(["watch", "up"])(
    "of 0.2.0 upgrades in the middle of a sweep by %s beside its watchdog, and then heals",
    async (way) => {
      const { world, project, upgrade, cli, oldCli, fleet, noting, starts } = await projectOn("0.2.0");
      const gate = join(world.scratch, "gate");
      const point = `${noting("point$N")}
      if [ $N -gt 2 ]; then until [ -e ${gate} ]; do sleep 0.2; done; fi
      echo "{\\"square\\": $((N * N))}" >result.json`;
      const roles = {
        serve: { pool: "a", command: `${noting("serve")}; ${idleJob}`, ready: "true", setup: noting("setup") },
        train: { pool: "pod", command: `${noting("train")}; ${idleJob}`, needs: "serve" },
        feed: { alongside: "serve", command: `${noting("feed")}; ${idleJob}` },
        score: { pool: "a", command: `${noting("score")}; echo 42 >score.txt`, outputs: ["score.txt"] },
        sweep: { pool: "s", command: point, matrix: { N: [1, 2, 3, 4, 5, 6, 7] }, outputs: ["result.json"] },
        last: { pool: "s", command: noting("last"), after: "sweep" },
      };
      project.configure({
        quota: { a: vms(2), s: vms(2), pod: { acceleratorType: "v4-16", zone, capacity: "spot" } },
        deployments: { d: { roles } },
      });
      await fleet("up", "--confirm");
      const oldWatchdog = project.start(cli, "watch");
      const early = ["feed", "point1", "point2", "point3", "point4", "score", "serve", "setup", "train", "train"];
      await until(() => expect(starts()).toEqual(early));
      const [nodes, jobs] = [await project.nodeIds(), await project.awaitJobs(4)];
      const linedUp = String.raw`\"lineUp\":{\"d/sweep`;
      await until(() =>
        expect([readFileSync(project.stateFile, "utf8").includes(linedUp), project.locks()]).toEqual([true, []]),
      );

      upgrade();
      expect((await project.run(cli, "status")).output).toMatch(/the watchdog .* is from an older release/);
      if (way === "up") {
        // As 0.2.0 leaves it after `watch --deploy`.
        const store = new FolderStore(join(world.sandbox.dir, "state/.pulumi/tpu-fleet/tpu-fleet/test"));
        await store.put("deployment.json", JSON.stringify({ version: 1, id: "old", vm: "vm", zone, usdAMonth: 7 }));
        const mustRedeploy = /from an older release.*watch --deploy --confirm/;
        for (const { output } of [await project.must("pulumi", "preview"), await fleet("up", "--confirm")]) {
          expect(output).toMatch(mustRedeploy);
          expect(output).not.toMatch(/This (stops|deletes|pushes)/);
        }
        await store.remove("deployment.json");
      }
      const watchdog = project.start(cli, "watch");
      await until(async () => expect((await project.run(oldCli, "status")).output).toContain("newer tpu-fleet"));
      await oldWatchdog.stop();

      writeFileSync(gate, "");
      await fleet("wait", "d/last");
      const all = [...early, "point5", "point6", "point7", "last"].sort();
      expect([await project.nodeIds(), project.jobs(), starts()]).toEqual([nodes, jobs, all]);

      process.kill(jobs.find(({ replica }) => replica === "d/feed/0").pid, "SIGKILL");
      await world.sandbox.fault("preempt", "pod-1");
      await until(() => expect(starts()).toEqual([...all, "feed", "train", "train"].sort()));
      const attempts = (await project.awaitJobs(4)).map(({ replica, env }) => `${replica} ${env.FLEET_ATTEMPT}`);
      expect(attempts.sort()).toEqual(["d/feed/0 2", "d/serve/0 1", "d/train/0 2", "d/train/0 2"]);
      await until(() => expect(project.locks()).toEqual([]));
      await watchdog.stop();
      await project.must("pulumi", "preview", "--diff", "--expect-no-changes");

      await fleet("down", "--confirm");
      await fleet("fetch", "d", "results");
      const saved = await project.must("sh", "-c", "find results -name result.json -o -name score.txt | xargs cat");
      const squares = [1, 2, 3, 4, 5, 6, 7].map((n) => `{"square": ${n * n}}`);
      expect(saved.stdout.trim().split("\n").sort()).toEqual(["42", ...squares].sort());
    },
  );

  test("of 0.1.0 restarts only a job whose workdir had a key in it, and runs nothing finished again", async () => {
    const { world, project, read, upgrade, cli, fleet, noting, starts } = await projectOn("0.1.0");
    mkdirSync(join(project.dir, "src"));
    project.write("src/train.py", "pass\n");
    project.write("src/.env", "KEY=1\n");
    const gate = join(world.scratch, "gate");
    const roles = {
      plain: { command: `${noting("plain$VERSION")}; ${idleJob}`, env: { VERSION: "ALIAS" } },
      train: { command: `${noting("train$(ls -A | grep -c env || true)")}; ${idleJob}`, workdir: "src" },
      score: { command: noting("score$VERSION"), workdir: "src", env: { VERSION: "ALIAS" } },
      // Only its host knows of this finish.
      late: { command: `${noting("late")}; until [ -e ${gate} ]; do sleep 0.2; done; rm ${gate}`, workdir: "src" },
    };
    project.configure({ bucket: "gs://code", quota: { a: vms(4) }, deployments: { d: { roles } } });
    const file = read("Pulumi.test.yaml").replace("config:\n", "config:\n  lab:version: &version 1.10\n");
    project.write("Pulumi.test.yaml", file.replaceAll("ALIAS", "*version"));
    await project.up();
    const early = ["late", "plain1.1", "score1.1", "train1"];
    await until(() => expect(starts()).toEqual(early));
    await fleet("watch", "--once");
    writeFileSync(gate, "");
    await until(() => expect(existsSync(gate)).toBe(false));
    const plain = async () => (await project.awaitJobs(2)).find(({ replica }) => replica === "d/plain/0");
    const [nodes, job] = [await project.nodeIds(), await plain()];

    upgrade();
    const { output } = await project.must("pulumi", "preview");
    expect(output).toMatch(/This stops 1 running job, to start again: d\/train\/0\n/);
    expect(output).toContain('VERSION is 1.10, and stays "1.1"');
    await fleet("up", "--confirm");
    const all = [...early, "train0"].sort();
    await until(() => expect(starts()).toEqual(all));
    await project.must("pulumi", "preview", "--diff", "--expect-no-changes");
    expect([await project.nodeIds(), await plain()]).toEqual([nodes, job]);

    await world.sandbox.fault("preempt", job.host);
    await project.must(cli, "watch", "--once");
    await until(() => expect(starts()).toEqual([...all, "plain1.1"].sort()));
  });
});
