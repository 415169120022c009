// Today's code, on what each release stored.

import { execFileSync } from "node:child_process";
import { once } from "node:events";
import { cpSync, mkdirSync, mkdtempSync, readdirSync, readFileSync } from "node:fs";
import { createServer } from "node:http";
import { join } from "node:path";
import { beforeAll, describe, expect, onTestFinished, test } from "vitest";
import { FolderStore } from "../../cloud/storage/folder.ts";
import { systemClock } from "../../control/clock.ts";
import { Journal } from "../../control/journal.ts";
import { storeHistory } from "../../fleet/history.ts";
import { openLedger, storeLedger } from "../../fleet/ledger.ts";
import { failureMark } from "../../fleet/plan/memory.ts";
import { rolesOf } from "../../fleet/roles.ts";
import { installRunner, parseReport, report, start } from "../../host/protocol.ts";
import { migrate } from "../../stack/migrations.ts";
import { parseState } from "../../stack/state.ts";
import { takeOver } from "../../stack/take-over.ts";
import { Project } from "../support/project.ts";
import { fixtures, releasedProject } from "../support/release.ts";
import { useSandbox } from "../support/sandbox.ts";

/** Answers reads as the API did on the day, since ids and addresses are part of what must not change. */
async function replayCloud(cloud) {
  const server = createServer(({ url = "" }, response) => {
    const [, collection, name] = /\/(nodes|queuedResources|operations)(?:\/([^?]+))?/.exec(url) ?? [];
    const items = cloud[collection] ?? [];
    const answer = name ? items.find((item) => item.name.endsWith(`/${name}`)) : { [collection]: items };
    response.writeHead(answer ? 200 : 404, { "Content-Type": "application/json" }).end(JSON.stringify(answer ?? {}));
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => void server.close());
  return `http://127.0.0.1:${server.address().port}/v2alpha1/`;
}

describe.each(readdirSync(fixtures))("release %s", (release) => {
  const world = useSandbox();
  const path = (file: string) => join(fixtures, release, file);
  const read = (file: string) => readFileSync(path(file), "utf8");

  test("its state previews no change, so no TPU is replaced and no job restarts", async () => {
    const cloud = JSON.parse(read("cloud.json"));
    world.env.GOOGLE_TPU_V2_CUSTOM_ENDPOINT = await replayCloud(cloud);
    world.env.TPU_FLEET_SSH_PORT = String(cloud.sshPort);
    const project = await releasedProject(world, {});
    project.write("Pulumi.test.yaml", read("Pulumi.test.yaml"));
    await project.must("pulumi", "stack", "import", "--file", path("state.json"));
    const { stdout } = await project.must("pulumi", "preview", "--expect-no-changes");
    expect(stdout).toMatch(/d\/score +1 finished/);
  });

  test("its job is reported whole by today's runner, and is not started again", () => {
    const home = join(world.scratch, "home");
    const job = join(home, ".tpu-fleet/jobs/d.train.0");
    mkdirSync(job, { recursive: true });
    for (const file of ["record", "spec"]) cpSync(path(`job-${file}`), join(job, file));
    const env = { ...world.env, HOME: home };
    const call = ({ command, stdin }) => execFileSync("bash", ["-c", command], { env, input: stdin, encoding: "utf8" });
    const record = JSON.parse(read("job-record"));

    call(installRunner());
    call(start(record, 0));
    // Its supervisor is long gone, and only the runner needs to know when that began.
    const { pidStart: _, ...told } = record;
    expect(parseReport(call(report()))).toMatchObject({ jobs: [{ ...told, state: "lost" }] });
  });

  test("its event log and history open whole", async () => {
    const [home, store] = ["home", "store"].map((name) => new FolderStore(join(world.scratch, release, name)));
    for (const file of ["events.jsonl", "history.json"]) await home.put(file, read(file));
    await takeOver(home, store);
    expect(await home.list("")).toEqual([]);
    const journal = new Journal(store, systemClock);
    const events = read("events.jsonl").trimEnd().split("\n");
    expect(await journal.readEvents()).toMatchObject(events.map((line) => JSON.parse(line)));
    const history = storeHistory(await journal.loadHistory());
    // 0.1.0 also kept a flag for what `deletes` says.
    for (const slice of Object.values(history.slices)) slice.deleted = slice.deletes?.key === slice.node;
    expect(history).toMatchObject(JSON.parse(read("history.json")));
  });
});

describe("the migration", () => {
  const world = useSandbox();
  const states = {};
  beforeAll(async () => {
    for (const release of ["0.1.0", "0.2.0"]) {
      const project = await Project.create(world, {});
      cpSync(join(fixtures, release, "Pulumi.test.yaml"), join(project.dir, "Pulumi.test.yaml"));
      await project.must("pulumi", "stack", "import", "--file", join(fixtures, release, "state.json"));
      states[release] = parseState((await project.must("pulumi", "stack", "export", "--show-secrets")).stdout).old;
      await project.must("pulumi", "stack", "rm", "--force", "--yes");
    }
  });

  const withKeys = (text: string, keys: object) => JSON.stringify({ ...JSON.parse(text), ...keys });

  /** The plan as it is next read, of a fixture with these additions. */
  async function migrated(release: string, { entries = {}, order = {}, outputs = {}, files = {} } = {}) {
    const old = states[release];
    const store = new FolderStore(mkdtempSync(join(world.scratch, "store-")));
    for (const [name, text] of Object.entries(files)) await store.put(name, text);
    const texts = { entries: withKeys(old.stored.entries, entries), order: withKeys(old.stored.order, order) };
    const state = {
      stored: { ...old.stored, ...texts },
      outputs: new Map([...old.outputs, ...Object.entries(outputs)]),
    };
    return openLedger(storeLedger(await migrate(state, store)));
  }

  test.each(["0.1.0", "0.2.0"])(
    "keeps each replica of %s where it is, on its node, and its finishes",
    async (release) => {
      const plan = await migrated(release);
      const { nodes } = JSON.parse(readFileSync(join(fixtures, release, "cloud.json"), "utf8"));
      expect(
        Object.values(plan.slices)
          .map(({ node }) => node)
          .sort(),
      ).toEqual(nodes.map(({ id }) => id).sort());
      const { placements, failed = {} } = JSON.parse(states[release].stored.entries);
      const standing = Object.entries(failed).map(([replica, failure]) => {
        const role = rolesOf(plan.desired.config).find(({ replicas }) => replicas.includes(replica));
        return [replica, { ...failure, mark: failureMark(replica, role, plan.desired, plan.runs[replica][0]) }];
      });
      expect([plan.placements, plan.failed]).toEqual([placements, Object.fromEntries(standing)]);
      expect(plan.finished).toEqual({ "d/score/0": `${plan.stack}-d-score-0-1` });
    },
  );

  test("goes by the plan of a repair that was killed, unless the state has been written since", async () => {
    const { placements } = await migrated("0.2.0");
    const moved = { ...placements, "d/serve/0": { ...placements["d/serve/0"], hosts: ["a-3"], attempt: 2 } };
    const plan = withKeys(states["0.2.0"].stored.entries, { placements: moved });
    // As 0.2.0 names it for this state.
    const files = { "plan-8b9cf933a27c7073.txt": plan };
    expect((await migrated("0.2.0", { files })).placements).toEqual(moved);
    expect((await migrated("0.2.0", { files, entries: { formerZones: ["z"] } })).placements).toEqual(placements);
  });

  test("keeps a build that only a receipt held, and a node whose other host has none", async () => {
    const receipt = withKeys(states["0.2.0"].outputs.get("pod-1-w0"), { builds: { a: "sha256:new", b: "sha256:b" } });
    const outputs = { "pod-1-w0": "", "pod-1-w1": `pulling\n${receipt}\n` };
    const plan = await migrated("0.2.0", { entries: { builds: { a: "sha256:a" } }, outputs });
    expect(plan.builds).toEqual({ a: "sha256:a", b: "sha256:b" });
    expect(plan.slices["pod-1"].node).toBe(JSON.parse(receipt).node);
  });

  test("keeps the stops that no receipt has confirmed, and has a host that could run anything set up", async () => {
    const stops = [
      { replica: "d/serve/0", node: "", hosts: ["a-1"] },
      { replica: "*", node: "", hosts: ["a-3"] },
    ];
    const at = (epoch: number) => migrated("0.2.0", { entries: { departures: stops.map((s) => ({ ...s, epoch })) } });
    const [confirmed, pending] = [await at(1), await at(3)];
    expect([confirmed.pendingStops, confirmed.generations]).toEqual([[], {}]);
    expect([pending.pendingStops, pending.generations]).toEqual([stops, { "a-3": 1 }]);
  });

  test("keeps a point that is lined up", async () => {
    const lineUp = { "d/sweep/1": { hosts: ["s-1"], attempt: 1, port: 31490, ports: 1 } };
    expect((await migrated("0.2.0", { entries: { lineUp } })).lineUp).toMatchObject(lineUp);
  });

  test("notes what 0.1.0 packed and misread, and nothing of a stack that 0.2.0 made", async () => {
    const snapshot = { bucket: "code", object: "tpu-fleet/old.tar.gz" };
    const snapshots = { "d/serve": snapshot, "d/train": snapshot, "d/feed": snapshot };
    const notes = async (release: string, order = {}) => {
      const { repacked, lostSpellings } = (await migrated(release, { order: { snapshots, ...order } })).desired;
      return { repacked, lostSpellings };
    };
    expect(await notes("0.2.0")).toEqual({});
    expect((await migrated("0.2.0", { order: { snapshots } })).desired.inherited).toEqual({ [snapshot.object]: "" });
    expect(await notes("0.2.0", { oldRules: { "d/serve": "all", "d/train": "files" }, misread: ["X"] })).toEqual({
      repacked: { "d/train": { from: "old.tar.gz" } },
      lostSpellings: true,
    });
    expect(await notes("0.1.0")).toEqual({
      lostSpellings: true,
    });
  });
});
