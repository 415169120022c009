// The runner's calls over SSH, on the sandbox's hosts.
import { readFileSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, onTestFinished, test, vi } from "vitest";
import { SshHosts } from "../../cloud/ssh/hosts.ts";
import { TpuApi } from "../../cloud/tpu-api/client.ts";
import { configSchema } from "../../fleet/config/schema.ts";
import { eventually, spec } from "../host/local-host.ts";
import { key, tpuApi, ZONE } from "../sandbox/support.ts";
import { useSandbox } from "../support/sandbox.ts";

const world = useSandbox();

async function boot(name: string) {
  for (const [variable, value] of Object.entries(world.sandbox.env)) vi.stubEnv(variable, value);
  onTestFinished(() => void vi.unstubAllEnvs());
  const [view] = (await tpuApi(world.sandbox, "p").boot(name)).hosts;
  const target = { host: view.name, node: await new TpuApi("p").getNode({ zone: ZONE, name }) };
  const desired = { config: configSchema.parse({ quota: {}, ssh: { user: "me" } }), privateKey: key.private };
  function connect() {
    const hosts = new SshHosts(new TpuApi("p"), {}, desired, { hostKeys: new Map() });
    onTestFinished(() => hosts.close());
    return hosts;
  }
  async function follow(first: object) {
    const [hosts, news] = [connect(), []];
    hosts.follow([target], (status) => news.push(status));
    const hear = (status: object) => eventually(() => expect(news.at(-1)).toMatchObject(status));
    await hear(first);
    return { hosts, news, hear };
  }
  const home = await connect().dialer.visit(target, (ssh) => ssh.check({ command: "echo ~", stdin: "" }, 60_000));
  return { target, connect, follow, root: join(home.trim(), ".tpu-fleet") };
}

test("a bare host is given the runner by whoever first needs it, and all who follow it hear", async () => {
  const { target, follow } = await boot("bare");
  const [actor, onlooker] = [await follow({ kind: "bare" }), await follow({ kind: "bare" })];
  const job = spec({ command: "sleep 600", setup: "sleep 0.5" });
  const setup = { host: target.host, node: target.node.id, generation: 3, logins: [], keep: [], jobs: [job] };
  await actor.hosts.init(target, setup, 0);
  for (const { hear } of [actor, onlooker]) await hear({ report: { prepared: 3, tasks: [] } });
  await actor.hosts.start(target, { ...job, attempt: 1 }, 3);
  const asked = await actor.hosts.ask([target], 3000);
  expect(asked.get(target.host)).toMatchObject({ report: { jobs: [{ state: "running" }] } });
  expect(new Set([...actor.news, ...onlooker.news].map(({ kind }) => kind))).toEqual(new Set(["bare", "report"]));
});

test("an init goes on when its connection has closed, and a runner that has been deleted is put back", async () => {
  const { target, connect, follow, root } = await boot("wiped");
  const hosts = connect();
  const jobs = [spec({ setup: "sleep 1" })];
  await hosts.init(target, { host: target.host, node: target.node.id, generation: 1, logins: [], keep: [], jobs }, 0);
  (await follow({ report: { prepared: 1, tasks: [] } })).hosts.close();
  rmSync(root, { recursive: true, maxRetries: 3 });
  await hosts.retire(target, "lab/train/0", 2);
  await follow({ report: { generation: 2 } });
});

test("the watch of a runner from before generations gives way to the new runner's", async () => {
  const { target, connect, follow, root } = await boot("old");
  await connect().installRunner(target);
  const runner = readFileSync(join(root, "runner"), "utf8");
  writeFileSync(join(root, "runner"), runner.replace('\\"generation\\":', '\\"unknown\\":'));
  const { hosts, news, hear } = await follow({ kind: "report" });
  expect(news[0].report.generation).toBeUndefined();
  await hosts.retire(target, "lab/train/0", 4);
  await hear({ report: { generation: 4 } });
  expect(new Set(news.map(({ kind }) => kind))).toEqual(new Set(["report"]));
});
