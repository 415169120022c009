// What a pool asks the queue for, beside what real gcloud asks for the same.
import { describe, expect, test } from "vitest";
import { TpuApi } from "../../cloud/tpu-api/client.ts";
import { requestBody } from "../../components/node-settings.ts";
import { mismatches } from "../../fleet/cloud.ts";
import { pool } from "../../fleet/config/pool.ts";
import { eventually, run, tpuApi, ZONE as zone } from "../sandbox/support.ts";
import { needs } from "../support/programs.ts";
import { useSandbox } from "../support/sandbox.ts";

const world = useSandbox();
const project = "sandbox-project";

async function ask(name, keys) {
  Object.assign(process.env, world.env);
  const [api, at, wanted] = [new TpuApi(project), { zone, name }, pool.parse({ zone, ...keys })];
  await api.createRequest(at, requestBody(wanted, { owner: "ours", keyLine: "me:key" }, project, at));
  await eventually(() => api.getRequest(at)).toMatchObject({ phase: "up" });
  const [request, node] = [await api.getRequest(at), await api.getNode(at)];
  expect([request, node].flatMap((build) => (build ? mismatches(build, wanted) : "missing"))).toEqual([]);
  return { api, at, request, node };
}

test("a flex-start node says when it ends, and its request is then spent", async () => {
  const { api, at, node } = await ask("flex", { acceleratorType: "v6e-4", capacity: "flex-start", maxRun: "8s" });
  expect(node?.endsAt).toBeGreaterThan((node?.createdAt ?? 0) + 7999);
  await eventually(() => api.getRequest(at)).toMatchObject({ phase: "dead" });
  expect([await api.getNode(at), Date.now() >= (node?.endsAt ?? 0)]).toEqual([undefined, true]);
});

test("another project's reservation is asked for under that project", async () => {
  const { request } = await ask("lent", { acceleratorType: "v4-8", reservation: "projects/lab/reservations/big" });
  expect(request?.reservation).toBe(`projects/lab/locations/${zone}/reservations/big`);
});

describe.runIf(needs("gcloud"))("gcloud", () => {
  test("names a reservation and a topology as we do", async () => {
    const flags = ["--node-id=theirs", "--type=v4", "--topology=2x2x2", "--runtime-version=base", "--reserved"];
    const words = ["compute", "tpus", "queued-resources", "create", "theirs", `--zone=${zone}`, ...flags];
    const { code, stderr } = await run("gcloud", words, { ...world.env, HOME: world.scratch });
    expect(code, stderr).toBe(0);
    await ask("ours", { acceleratorType: "v4-16", topology: "2x2x2", reservation: "big" });

    const shapeOf = async (name) => {
      const { tpu, ...all } = await tpuApi(world.sandbox, project).get(`queuedResources/${name}`);
      const { acceleratorType, acceleratorConfig } = tpu.nodeSpec[0].node;
      return { ...all, acceleratorType, acceleratorConfig, name: "", createTime: "", state: "" };
    };
    // Only gcloud's alpha can put a name where this has `-`.
    const theirs = await shapeOf("theirs");
    expect(await shapeOf("ours")).toEqual({ ...theirs, reservationName: theirs.reservationName.replace(/-$/, "big") });
  });
});
