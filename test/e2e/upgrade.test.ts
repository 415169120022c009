// Today's code, on what each release stored.
import { execFileSync } from "node:child_process";
import { once } from "node:events";
import { cpSync, mkdirSync, readdirSync, readFileSync } from "node:fs";
import { createServer } from "node:http";
import { join } from "node:path";
import { describe, expect, onTestFinished, test } from "vitest";
import { FolderStore } from "../../cloud/storage/folder.ts";
import { systemClock } from "../../control/clock.ts";
import { Journal } from "../../control/journal.ts";
import { storeHistory } from "../../fleet/history.ts";
import { installRunner, parseReport, report, start } from "../../host/protocol.ts";
import { takeOver } from "../../stack/take-over.ts";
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
