// Which files are a run's outputs, and what its host saves of them.
import { execFileSync } from "node:child_process";
import { mkdtempSync, readFileSync, rmSync } from "node:fs";
import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { latestOf, savedArchives, savedLogs, unmatchedIn } from "../../fleet/results.ts";
import { attemptRecordSchema, parseRecordName, runsRecorded } from "../../fleet/run-records.ts";
import { setOutputs } from "../../host/protocol.ts";
import { hostAndStore, retire, snapshot, start } from "./local-host.ts";

const run = (id, fields) => ({
  hash: id,
  work: `1.0.work..${id}`,
  about: { by: `Ann "O'Neil"` },
  share: "0of1",
  env: { FLEET_RUN_ID: id },
  ...fields,
});

async function rig() {
  const { host, store, save } = await hostAndStore();
  const inArchive = (flag, name) => execFileSync("tar", [flag, join(store.location, name)]).toString();
  const archiveOf = async (id, kind) =>
    latestOf(savedArchives(await store.list(`${kind}/`)).filter((each) => each.run === id)).at(-1);
  return {
    host,
    store,
    save,
    finish: async (id, fields) => host.ended(await host.launch(run(id, fields))),
    filesOf: async (id, kind = "outputs") =>
      inArchive("-tzf", (await archiveOf(id, kind)).part.name)
        .split("\n")
        .filter(Boolean)
        .sort(),
    /** Of all the run's archives. */
    textsOf: async (id) =>
      latestOf(savedArchives(await store.list("outputs/")).filter((each) => each.run === id)).map(({ part }) =>
        inArchive("-xzOf", part.name),
      ),
    textOf: async (id, kind = "outputs") => inArchive("-xzOf", (await archiveOf(id, kind)).part.name),
    unmatched: async () => unmatchedIn(new Map([["a-1", { kind: "report", report: await host.report() }]])),
    recorded: async () => runsRecorded((await store.list("runs/")).map(({ name }) => parseRecordName(name))),
  };
}

test("a file that was shipped, or that an earlier run left, is no output", async () => {
  const { host, save, finish, filesOf, textOf } = await rig();
  const workdir = snapshot(host.google, { "out/result.json": "laptop", "out/é\\x.json": "laptop" });
  await finish("one", { workdir, outputs: ["out"], command: "echo one >out/one.json; sleep 0.1" });
  await finish("two", { workdir, outputs: ["out"], command: "echo two >out/result.json" });
  await save(true);
  expect([await filesOf("one"), await filesOf("two"), await filesOf("two", "values"), await textOf("two")]).toEqual([
    ["./out/one.json"],
    ["./out/result.json"],
    ["./out/result.json"],
    "two\n",
  ]);
});

test("a run that is not saved yet keeps its outputs and its log when the next overwrites them", async () => {
  const { host, store, save, finish, textOf, recorded } = await rig();
  for (const id of ["one", "two"]) await finish(id, { outputs: ["result"], command: `echo ${id} | tee result` });
  expect((await host.report()).unsaved.map(({ run }) => run).sort()).toEqual(["one", "two"]);
  await save(true);
  expect([await textOf("one"), await textOf("two"), (await host.report()).unsaved]).toEqual(["one\n", "two\n", []]);
  expect(savedLogs(await store.list("logs/")).map(({ run }) => run)).toEqual(["one", "two"]);
  expect((await recorded())["lab/train/0"]).toMatchObject([
    { id: "one", finished: true },
    { id: "two", finished: true },
  ]);
});

test("so does one whose folder another role's job takes", async () => {
  const { save, finish, textOf } = await rig();
  await finish("one", { outputs: ["result"], command: "echo one >result" });
  await finish("next", { replica: "lab/next/0", command: "echo next >result" });
  await save(true);
  expect(await textOf("one")).toBe("one\n");
});

test("patterns take braces and FLEET_ variables, and run nothing", async () => {
  const { host, save, finish, filesOf, unmatched } = await rig();
  const outputs = ["$FLEET_RUN_ID/*.{png,pdf}", `a\${FLEET_ATTEMPT}.txt`, "$(touch injected){a,b}"];
  await finish("one", { outputs, command: "mkdir one other; touch {one,other}/x.{png,pdf,svg} a1.txt" });
  await save(true);
  expect([await filesOf("one"), host.has("injected")]).toEqual([["./a1.txt", "./one/x.pdf", "./one/x.png"], false]);
  expect(await unmatched()).toMatchObject([{ replica: "lab/train/0", patterns: [outputs[2]] }]);
});

test("a run whose outputs may be missing saves what it has, and reports no pattern", async () => {
  const { save, finish, filesOf, unmatched } = await rig();
  await finish("one", { outputs: ["result", "nothing"], outputsMayBeMissing: true, command: "touch result" });
  await save(true);
  expect([await filesOf("one"), await unmatched()]).toEqual([["./result"], []]);
});

test("a pattern that is corrected after the finish is saved", async () => {
  const { host, save, finish, filesOf, unmatched } = await rig();
  await finish("one", { outputs: ["reslut"], command: "touch result" });
  await save(true);
  await host.ok(retire("lab/train/0"));
  await host.ok(setOutputs("lab/train", ["result"]));
  await save(true);
  expect([await filesOf("one"), await unmatched()]).toEqual([["./result"], []]);
});

test("other patterns add to what a run has saved, and take no file that a later job has written", async () => {
  const { host, save, finish, textsOf, unmatched } = await rig();
  await finish("one", { outputs: ["a.json"], command: "for f in a b c; do echo one $f >$f.json; done; sleep 0.1" });
  await finish("next", { replica: "lab/next/0", command: "sleep 0.1; echo next | tee a.json b.json" });
  for (const patterns of [["a.json", "*.json"], ["a.json"], ["nothing"]]) {
    await host.ok(setOutputs("lab/train", patterns));
    await save(true);
  }
  expect(await textsOf("one")).toEqual(["one a\n", "one c\n", ""]);
  expect(await unmatched()).toMatchObject([{ patterns: ["nothing"] }]);
});

test("a new run finds what setup has made, and nothing that the last run has", async () => {
  const { host, save, finish, textOf } = await rig();
  const workdir = snapshot(host.google, { "train.sh": "" });
  const setup = "mkdir -p out env/bin; touch env/pyvenv.cfg; echo >>setups";
  const job = (command, more = {}) => ({ workdir, setup, outputs: ["seen"], command, ...more });
  const look = "files=$(find . -type f ! -name seen | sort); echo $files $(wc -l <setups) >seen";
  const later = { workdir: snapshot(host.google, { "train.sh": "", "ckpt/README": "" }), setupKey: "same" };
  await finish("one", job("mkdir ckpt; touch ckpt/5 out/ckpt env/bin/tool; exit 1", { setupKey: "same" }));
  await finish("one", job(look, { ...later, hash: "edited" }));
  await save(true);
  expect(await textOf("one")).toContain("./ckpt/5");
  await finish("two", job(look, later));
  await save(true);
  expect(await textOf("two")).toBe("./ckpt/README ./env/bin/tool ./env/pyvenv.cfg ./setups ./train.sh 1\n");
  expect(host.has(".tpu-fleet/leftovers/lab.train.0/out/ckpt")).toBe(true);
});

test("a link to another disk is followed, and a shipped file is no output for a chmod", async () => {
  const { host, save, finish, filesOf } = await rig();
  const elsewhere = mkdtempSync("/dev/shm/outputs-");
  onTestFinished(() => rmSync(elsewhere, { recursive: true }));
  const workdir = snapshot(host.google, { "out/result.json": "laptop" });
  const command = `touch ${elsewhere}/model; ln -s ${elsewhere} out/big; chmod -R u+rw .`;
  await finish("one", { workdir, outputs: ["out"], command });
  await save(true);
  expect(await filesOf("one")).toEqual(["./out/big/model"]);
});

test("the values that people are shown are saved without secrets, and the outputs whole", async () => {
  const { save, finish, textOf } = await rig();
  const text = '{"url": "https://ann:hunter\\"2@host", "pin": 4815, "loss": 0.48151, "name": "ok"}';
  const secrets = ['hunter"2', "4815"];
  await finish("one", { outputs: ["out"], secrets, command: `mkdir out; echo '${text}' >out/result.json` });
  await save(true);
  expect([await textOf("one"), JSON.parse(await textOf("one", "values"))]).toEqual([
    `${text}\n`,
    { url: "[secret]", pin: "[secret]", loss: 0.48151, name: "ok" },
  ]);
});

test("an odd file costs no other", async () => {
  const { save, finish, filesOf } = await rig();
  const odd = String.raw`mkfifo pipe; ln -s nowhere dangling; ln -s . loop; touch -- -n $'a\nb' 'c\td' ok`;
  await finish("one", { outputs: ["out"], command: `mkdir out; cd out; ${odd}` });
  await save(true);
  expect(await filesOf("one")).toEqual(["./out/-n", "./out/a\\nb", "./out/c\\\\td", "./out/ok"]);
});

test("past the limit, what fits is saved, and the rest keeps the host unsaved", async () => {
  const { host, save, finish, filesOf, recorded } = await rig();
  await finish("one", { outputs: ["*.bin"], command: "truncate -s 2G big.bin; echo 1 >small.bin" });
  await expect(save(true)).rejects.toThrow("big.bin would take its outputs past the limit of 1 GB");
  expect([await filesOf("one"), (await recorded())["lab/train/0"][0].finished]).toEqual([["./small.bin"], true]);
  expect((await host.report()).unsaved).toMatchObject([{ outputs: "partly" }]);
  await host.ok({ command: "rm big.bin", stdin: "" });
  await save(true);
  expect((await host.report()).unsaved).toEqual([]);
});

test("each attempt has a record, and none says done before the outputs are stored", async () => {
  const { host, store, save, recorded } = await rig();
  const job = await host.launch(run("one", { outputs: ["result"], command: 'touch result; [ "$FLEET_ATTEMPT" = 2 ]' }));
  await host.ended();
  await host.ok(start(job, 2));
  await host.ended();
  await save(false);
  expect((await recorded())["lab/train/0"][0].finished).toBeUndefined();
  const read = ({ name }) => attemptRecordSchema.parse(JSON.parse(readFileSync(join(store.location, name), "utf8")));
  expect((await store.list("runs/")).map(read)).toMatchObject([{ exitCode: 1, about: job.about }, { exitCode: 0 }]);
  await save(true);
  expect((await recorded())["lab/train/0"][0].finished).toBe(true);
});
