// A run's `sync` folders, from one host through the bucket to the next, and to `fetch`.
import { execFileSync } from "node:child_process";
import { mkdirSync, mkdtempSync, readdirSync, readFileSync, rmSync, statSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { Readable } from "node:stream";
import { expect, onTestFinished, test } from "vitest";
import { SyncedFiles } from "../../cli/fetch/synced-files.ts";
import { latestChains } from "../../fleet/sync.ts";
import { save } from "../../host/protocol.ts";
import { eventually, hostAndStore, localHost, retire, snapshot, spec, start } from "./local-host.ts";

const work = ".tpu-fleet/work/lab.train.0";
/** Every file with its mode, time and contents. */
const describe = (folder) =>
  execFileSync("sh", ["-c", "find . -type f -printf '%p %m %Ts ' -exec cksum {} ';' | sort"], {
    cwd: folder,
  }).toString();

/** Hosts that share a bucket. The job only waits, and the test writes its files. */
function rig(fields = {}) {
  const objects = new Map();
  const job = spec({
    command: "exec sleep 600",
    point: "N=1",
    results: "code/results",
    sync: ["tb"],
    env: { FLEET_RUN_ID: "one" },
    share: "0of1",
    ...fields,
  });
  const names = () => [...objects.keys()].filter((name) => name.startsWith("results/sync/"));
  const scratch = mkdtempSync(join(tmpdir(), "fleet-sync-"));
  onTestFinished(() => rmSync(scratch, { recursive: true }));
  const fetched = join(scratch, "fetched");
  mkdirSync(fetched);
  const synced = new SyncedFiles(fetched, scratch);
  return {
    job,
    objects,
    names,
    fetched,
    async fetch(run = "one", more = []) {
      const parts = names().map((name) => ({
        name: name.slice("results/".length),
        size: objects.get(name).length,
        open: async () => Readable.from([objects.get(name)]),
      }));
      await synced.update(
        latestChains([...parts, ...more]).filter((chain) => chain.run === run),
        [],
      );
    },
    async host(given?) {
      const host = given ?? (await localHost(objects));
      const folder = join(host.home, job.point || job.workdir ? work : "");
      // The sender's own timer is left at a minute, and this does what it would.
      const tick = () => host.run({ command: `bash ~/.tpu-fleet/runner tick ${job.replica}`, stdin: "" });
      host.editRunner("\nsync_now() (", '\ncommand_tick() { select_job "$1" && sync_now; }\nsync_now() (');
      host.editRunner("retry 5 ", "retry 0 ");
      host.editRunner("retry 2 ", "retry 0 ");
      return {
        ...host,
        folder,
        tick,
        text: (path) => readFileSync(join(folder, path), "utf8"),
        async write(script) {
          execFileSync("bash", ["-ec", `mkdir -p tb; ${script}`], { cwd: folder });
          await tick();
        },
        async begin(attempt, more = {}) {
          await host.ok(host.initCall([{ ...job, ...more }]));
          await host.ok(start({ ...job, ...more }, attempt));
        },
        leave: () => host.ok(retire(job.replica)),
      };
    },
  };
}

test("only what has changed is sent, and the next host and fetch get every file as it was", async () => {
  const { host, names, objects, fetch, fetched } = rig();
  const [a, b] = [await host(), await host()];
  await a.begin(1);
  await a.tick();
  expect(names()).toEqual([]);
  await a.write(`head -c 2500000 /dev/urandom >tb/events; head -c 2097152 /dev/urandom >tb/shrinks; echo 1 >tb/same-size
    mkdir -p tb/gone/deep; echo x >tb/gone/deep/x; echo x >tb/turns; : >tb/empty; echo x >$'tb/-a b\\n"é\\\\*'; echo x >outside`);
  await a.tick();
  expect(names()).toHaveLength(1);
  await a.write("echo more >>tb/events");
  expect(objects.get(names()[1]).length).toBeLessThan(200);
  await fetch();
  const { ino } = statSync(join(fetched, "tb/events"));
  await a.write(`truncate -s 1048576 tb/shrinks; echo 2 >tb/same-size; rm -r tb/gone tb/turns; echo x >tb/gone
    mkdir tb/turns; echo x >tb/turns/x; ln -s /etc tb/link; ln -s events tb/alias; mkfifo tb/fifo`);
  execFileSync("sh", ["-c", "echo last >>tb/events; rm outside; echo x >tb/run; chmod 755 tb/run"], { cwd: a.folder });
  await a.leave();
  await b.begin(2);
  expect(describe(b.folder)).toBe(describe(a.folder));
  expect(readdirSync(join(b.folder, "tb"))).not.toContain("link");
  await b.tick();
  expect(names()).toHaveLength(4);
  await b.write("echo again >>tb/events");
  expect(names()).toHaveLength(1);
  await fetch();
  expect([describe(fetched), statSync(join(fetched, "tb/events")).ino]).toEqual([describe(b.folder), ino]);
});

test("an earlier attempt that still sends overwrites nothing, and its host gets the newer files when the run returns", async () => {
  const { host, fetch, fetched } = rig();
  const [a, b] = [await host(), await host()];
  a.editRunner("longest_chain=60", "longest_chain=2");
  // As after a plan that has been lost, the later attempt has the lower number.
  await a.begin(7);
  await a.write("echo 1 >tb/curve");
  await b.begin(1);
  await b.write("echo 2 >>tb/curve");
  for (const line of ["x", "y", "z"]) await a.write(`echo ${line} | tee -a tb/curve >tb/stale`);
  await a.leave();
  await fetch();
  expect(describe(fetched)).toBe(describe(b.folder));
  await b.leave();
  await a.begin(8);
  expect([readdirSync(join(a.folder, "tb")), a.text("tb/curve")]).toEqual([["curve"], "1\n2\n"]);
});

test("a start gets what the last host has saved since the set-up, and never a part that was cut short", async () => {
  const { host, job, names, objects, fetch, fetched } = rig();
  const [a, b] = [await host(), await host()];
  await a.begin(1);
  await a.write("echo 1 >tb/curve");
  await b.ok(b.initCall([job]));
  await a.write("echo 2 >>tb/curve");
  await a.write("echo 3 >>tb/curve");
  await a.write("echo 4 >>tb/curve");
  objects.set(names()[2], objects.get(names()[2]).subarray(0, -9));
  objects.set("results/sync/lab.train.0/one/0/1_1_2_0_99", Buffer.from("half a base"));
  b.google.faults.pageSize = 2;
  await b.ok(start(job, 2));
  await fetch();
  expect([b.text("tb/curve"), readFileSync(join(fetched, "tb/curve"), "utf8")]).toEqual(["1\n2\n", "1\n2\n"]);
});

test("a restore that fails holds up the start, and uses no attempt", async () => {
  const { host, job, names, objects } = rig();
  const [a, b] = [await host(), await host()];
  await a.begin(1);
  await a.write("echo 1 >tb/curve");
  const [name] = names();
  const whole = objects.get(name);
  objects.set(name, Buffer.alloc(whole.length));
  expect((await b.run(b.initCall([job]))).code).toBe(1);
  expect((await b.report()).failure.message).toMatch(
    /cannot put back the sync folders of lab\/train\/0 from gs:.*damaged/,
  );
  objects.set(name, whole);
  await b.ok(b.initCall([job]));
  b.google.faults.storage = 503;
  expect(await b.run(start(job, 2))).toMatchObject({ code: 3, stderr: expect.stringContaining("503") });
  expect((await b.report()).jobs).toEqual([]);
  b.google.faults.storage = 0;
  await b.begin(2);
  expect([b.text("tb/curve"), (await b.record()).attempt]).toEqual(["1\n", 2]);
});

test("a restart in place or an edit keeps the host's newer files, and a folder that was deleted is put back", async () => {
  const { host, job, fetch, fetched } = rig();
  const a = await host();
  await a.begin(1);
  await a.write("echo 1 >tb/curve");
  a.google.faults.storage = 403;
  await a.write("echo 2 >>tb/curve");
  await a.ok(start(job, 2));
  await a.leave();
  a.google.faults.storage = 0;
  await a.begin(3, { hash: "h2" });
  await a.leave();
  await fetch();
  expect(readFileSync(join(fetched, "tb/curve"), "utf8")).toBe("1\n2\n");
  rmSync(a.folder, { recursive: true });
  await a.begin(4);
  expect(a.text("tb/curve")).toBe("1\n2\n");
});

test.each([
  ["its own folder", "N=1"],
  ["the home folder", undefined],
])("a new run in %s gets nothing of the last, whether or not that has started there", async (_, point) => {
  const { host, job, names } = rig({ point });
  const [a, b, c] = [await host(), await host(), await host()];
  await a.begin(1);
  await a.write("echo 1 >tb/curve");
  await b.begin(2);
  await c.ok(c.initCall([job]));
  for (const each of [a, b, c]) {
    expect(each.text("tb/curve")).toBe("1\n");
    await each.begin(1, { hash: "h2", env: { FLEET_RUN_ID: "two" } });
    await each.tick();
    expect(() => each.text("tb/curve")).toThrow("ENOENT");
  }
  expect(names().filter((name) => name.includes("/two/"))).toEqual([]);
});

test("each host of a pod has its own, with variables filled in and without what was shipped", async () => {
  const { host, fetch, fetched } = rig({ sync: ["tb/$FLEET_HOST", "tb/all", "missing"] });
  const hosts = [await host(), await host(), await host()];
  const workdir = snapshot(hosts[0].google, { "tb/all/shipped": "laptop" });
  const on = (name, rank) => ({ workdir, share: `${rank}of2`, env: { FLEET_RUN_ID: "one", FLEET_HOST: name } });
  for (const rank of [0, 1]) {
    await hosts[rank].begin(1, on(`w${rank}`, rank));
    await hosts[rank].write(`mkdir tb/w0 tb/w1; echo ${rank} | tee tb/w0/x tb/w1/x >tb/all/rank`);
  }
  await hosts[2].begin(2, on("next", 1));
  await hosts[2].write("mkdir tb/next; echo 2 >tb/next/x");
  await fetch();
  expect(execFileSync("sh", ["-c", "grep -r . | sort"], { cwd: fetched }).toString().trim().split("\n")).toEqual([
    "host-1/tb/all/rank:1",
    "tb/all/rank:0",
    "tb/next/x:2",
    "tb/w0/x:0",
    "tb/w1/x:1",
  ]);
});

test("past the limit the small files are still saved, and the report says what is not", async () => {
  const { host, fetch, fetched } = rig();
  const a = await host();
  a.editRunner("most_sync_bytes=$((1 << 30))", "most_sync_bytes=16000");
  await a.begin(1);
  await a.write("head -c 15000 /dev/zero >tb/checkpoint");
  await a.write("seq 1000 >tb/curve");
  await fetch();
  expect(readdirSync(join(fetched, "tb"))).toEqual(["curve"]);
  expect((await a.report()).unsynced).toEqual([
    { replica: "lab/train/0", why: expect.stringContaining("tb/checkpoint would pass the limit") },
  ]);
  expect(await a.log()).toContain("tb/checkpoint would pass the limit");
  await a.write("rm tb/checkpoint");
  expect((await a.report()).unsynced).toEqual([]);
});

test("what the bucket refuses is reported, keeps the slice, and comes home over SSH", async () => {
  const { host, objects, fetch, fetched } = rig();
  const { host: given, store, save } = await hostAndStore(objects);
  const a = await host(given);
  await a.begin(1);
  await a.write("echo 1 >tb/curve");
  a.google.faults.storage = 403;
  await a.write("echo 2 >>tb/curve");
  expect(await a.report()).toMatchObject({
    unsynced: [{ why: expect.stringMatching(/does not take it.*403/) }],
    unsaved: [{ needsCopy: true, outputs: "unsent" }],
  });
  await save(false);
  await a.write("echo 3 >>tb/curve");
  await a.leave();
  await save(true);
  expect((await a.report()).unsaved).toEqual([]);
  await fetch(
    "one",
    (await store.list("sync/")).map((part) => ({ ...part, open: () => store.open(part.name) })),
  );
  expect(readFileSync(join(fetched, "tb/curve"), "utf8")).toBe("1\n2\n3\n");
});

test("a running job is given sync with no restart, and saves by itself: in time, on a notice and at its end", async () => {
  const command =
    "trap 'echo 2 >>tb/curve' TERM; mkdir tb; echo 1 >tb/curve; until [ -e go ]; do sleep 0.1 || :; done; echo 3 >>tb/curve";
  const { host, job, fetch, fetched } = rig({ command, strict: false });
  const a = await host();
  const arrives = (text) =>
    eventually(async () => {
      await fetch();
      expect(readFileSync(join(fetched, "tb/curve"), "utf8")).toBe(text);
    });
  await a.begin(1, { sync: [], results: undefined });
  const { pid } = await a.record();
  a.editRunner("sync_due=$sync_seconds", "sync_due=0");
  a.editRunner("sync_seconds=60", "sync_seconds=600");
  a.editRunner("sync_seconds_on_notice=10", "sync_seconds_on_notice=1");
  await a.read(`${work}/tb/curve`);
  await a.ok(a.initCall([job]));
  await arrives("1\n");
  expect((await a.record()).pid).toBe(pid);
  await eventually(() => expect(a.google.longPolls()).toBe(2));
  a.google.set("preempted", "TRUE");
  await arrives("1\n2\n");
  execFileSync("touch", [join(a.folder, "go")]);
  await arrives("1\n2\n3\n");
  await a.ok(save(job.replica, true));
  expect([(await a.report()).unsaved, a.has(".tpu-fleet/logs/lab.train.0/sync/copies")]).toEqual([[], false]);
});
