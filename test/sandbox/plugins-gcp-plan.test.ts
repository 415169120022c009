import { describe, expect, test } from "vitest";
import { checkVm, FIXED_INPUTS } from "../../sandbox/plugins/gcp/inputs.ts";
import { importedInputs, parseNodeId, patchFor, refreshedInputs, toOutputs } from "../../sandbox/plugins/gcp/node.ts";
import { diffVm, planCreate, planUpdate, previewCreate } from "../../sandbox/plugins/gcp/plan.ts";
import { readSettings } from "../../sandbox/plugins/gcp/settings.ts";
import { formatPath, parsePath, UNKNOWN } from "../../sandbox/plugins/properties.ts";

const settings = { defaultLabels: {}, addsAttributionLabel: true };
const address = { project: "p", zone: "z", name: "n" };
const inputs = {
  ...address,
  runtimeVersion: "base",
  acceleratorType: "v3-8",
  networkConfig: { enableExternalIps: true },
  schedulingConfig: { spot: true, preemptible: false },
  labels: { team: "chess" },
  metadata: { "ssh-keys": "ours" },
};
const node = {
  state: "READY",
  runtimeVersion: "base",
  acceleratorType: "v3-8",
  acceleratorConfig: { type: "V3", topology: "2x2" },
  cidrBlock: "10.0.0.0/20",
  networkConfig: { network: "projects/p/global/networks/default", enableExternalIps: true },
  schedulingConfig: { spot: true },
  shieldedInstanceConfig: {},
  serviceAccount: { email: "default", scope: ["all", "https://www.googleapis.com/auth/pubsub"] },
  labels: { team: "chess", foreign: "yes", "goog-pulumi-provisioned": "true" },
  metadata: { "ssh-keys": "ours" },
  networkEndpoints: [{ ipAddress: "127.0.0.2", port: 8470, accessConfig: { externalIp: "127.0.0.3" } }],
};

function revision(news: object, { server = {}, ignoreChanges = [] as string[] } = {}) {
  const outputs = toOutputs({ ...node, ...server }, address, planCreate(inputs, settings));
  return { id: "id", outputs, news: { ...inputs, ...news }, ignoreChanges };
}

function changed(...args: Parameters<typeof revision>) {
  const { changes } = diffVm(revision(...args), settings);
  return changes.map(({ path, replaces }) => formatPath(path) + (replaces ? "!" : "")).sort();
}

function patch(...args: Parameters<typeof revision>) {
  const wanted = revision(...args);
  return patchFor(wanted.outputs, planUpdate(wanted, settings));
}

describe("diff", () => {
  test.each([
    ["what the server fills in", {}, []],
    ["omitted server-filled inputs", { acceleratorType: undefined, networkConfig: undefined }, []],
    ["the scope that the server adds", { serviceAccount: { scopes: ["all"] } }, []],
    ["empty values", { description: "", tags: [], dataDisks: [] }, []],
    ["another type", { acceleratorType: "v4-8" }, ["acceleratorType!"]],
    ["an omitted schedulingConfig", { schedulingConfig: undefined }, ["schedulingConfig!"]],
    [
      "a short network name",
      { networkConfig: { network: "default", enableExternalIps: true } },
      ["networkConfig.network!"],
    ],
    ["an unknown zone", { zone: UNKNOWN }, ["zone!"]],
    ["a description", { description: "new" }, ["description"]],
    ["one metadata key", { metadata: { "ssh-keys": "new" } }, ['metadata["ssh-keys"]']],
  ])("%s", (_, news, expected) => expect(changed(news)).toEqual(expected));

  test("a block of false flags replaces an on-demand node", () => {
    expect(changed({ schedulingConfig: { spot: false } }, { server: { schedulingConfig: {} } })).toEqual([
      "schedulingConfig!",
    ]);
  });

  test("a preempted node has none", () => expect(changed({}, { server: { state: "PREEMPTED" } })).toEqual([]));

  test("ignores exact paths only", () => {
    const server = { runtimeVersion: "other", metadata: { "ssh-keys": "theirs", added: "x" } };
    expect(changed({}, { server, ignoreChanges: [...FIXED_INPUTS, "metadata"] })).toEqual([]);
    expect(changed({}, { server, ignoreChanges: ['metadata["ssh-keys"]', "runtime"] })).toEqual([
      "metadata.added",
      "runtimeVersion!",
    ]);
  });

  test("asks to delete first only for its own replacement of a node with a fixed name", () => {
    const deletesFirst = (news: object) => diffVm(revision(news), settings).deleteBeforeReplace;
    expect(deletesFirst({ zone: "y" })).toBe(true);
    expect(deletesFirst({ description: "new" })).toBe(false);
    expect(deletesFirst({ ...checkVm("n", { name: "n" }, {}).inputs, zone: "y" })).toBe(false);
  });
});

describe("update", () => {
  test("writes metadata whole, and clears what is not declared", () => {
    const server = {
      metadata: { "ssh-keys": "ours", added: "x" },
      dataDisks: [{ sourceDisk: "d", mode: "READ_ONLY" }],
    };
    expect(patch({}, { server })).toEqual({ mask: ["dataDisks", "metadata"], body: { metadata: inputs.metadata } });
    expect(patch({}, { server, ignoreChanges: ["metadata", "dataDisks"] }).mask).toEqual([]);
  });

  test("drops its own old labels and keeps foreign ones", () => {
    expect(patch({ labels: { run: "1" } }).body).toEqual({
      labels: { run: "1", foreign: "yes", "goog-pulumi-provisioned": "true" },
    });
  });

  test("a preview keeps the endpoints, which that of a create cannot know", () => {
    expect(planUpdate(revision({ description: "new" }), settings).networkEndpoints).toEqual([
      { ipAddress: "127.0.0.2", port: 8470, accessConfigs: [{ externalIp: "127.0.0.3" }] },
    ]);
    expect(previewCreate(inputs, settings)).toMatchObject({ name: "n", state: UNKNOWN, networkEndpoints: UNKNOWN });
  });
});

describe("check and read", () => {
  const failures = (news: object) => checkVm("n", {}, { ...inputs, ...news }).failures.map((one) => one.property);

  test("refuses conflicts and wrong types, but not unknown values", () => {
    expect(failures({ labels: UNKNOWN, networkConfig: { enableExternalIps: UNKNOWN } })).toEqual([]);
    expect(failures({ tags: "a" })).toEqual(["tags"]);
    expect(failures({ acceleratorConfig: node.acceleratorConfig, networkConfigs: [{}] })).toEqual([
      "acceleratorType",
      "networkConfigs",
    ]);
  });

  test("makes up a name and a type when given none", () => {
    const checked = checkVm("vm", {}, { runtimeVersion: "base" }).inputs;
    expect(planCreate(checked, settings)).toMatchObject({
      name: expect.stringMatching(/^vm-\w{7}$/),
      acceleratorType: "v2-8",
    });
  });

  test.each(["projects/p/locations/z/nodes/n", "p/z/n", "z/n", "n"])("accepts the id %s", (id) => {
    expect(parseNodeId(id, { project: "p", zone: "z" })).toEqual(address);
  });

  test("an import has no labels and no acceleratorType, and takes no label for its own", () => {
    const outputs = toOutputs(node, address, {});
    const news = importedInputs(outputs);
    expect(news).toMatchObject({ acceleratorConfig: node.acceleratorConfig, schedulingConfig: { spot: true } });
    for (const key of ["labels", "acceleratorType", "description"]) expect(news).not.toHaveProperty(key);
    expect(diffVm({ id: "id", outputs, news, ignoreChanges: [] }, settings).changes).toMatchObject([
      { path: ["pulumiLabels"], kind: "add" },
    ]);
  });

  test("a refresh changes only the inputs that are there", () => {
    const { outputs } = revision(
      {},
      { server: { description: "new", metadata: { "ssh-keys": "theirs", added: "x" } } },
    );
    expect(refreshedInputs(inputs, outputs)).toEqual({ ...inputs, metadata: { "ssh-keys": "theirs" } });
  });

  test("paths survive being written out", () => {
    const path = ["dataDisks", 0, 'a."b"]', "mode"];
    expect(parsePath(formatPath(path))).toEqual(path);
  });
});

describe("settings", () => {
  const env = { GOOGLE_TPU_V2_CUSTOM_ENDPOINT: "http://127.0.0.1:1/v2alpha1/", GOOGLE_OAUTH_ACCESS_TOKEN: "env" };

  test("config wins over the environment", () => {
    expect(readSettings({}, env)).toMatchObject({ accessToken: "env", pollIntervalMs: 10_000 });
    expect(
      readSettings({ accessToken: "config", pollInterval: "1.5s", defaultLabels: '{"a":"b"}' }, env),
    ).toMatchObject({
      accessToken: "config",
      pollIntervalMs: 1500,
      defaultLabels: { a: "b" },
    });
  });

  test.each([undefined, "https://tpu.invalid/v2/", "http://127.0.0.1.invalid/", "http://127.0.0.1@tpu.invalid/"])(
    "refuses the endpoint %s",
    (endpoint) =>
      expect(() => readSettings({}, { ...env, GOOGLE_TPU_V2_CUSTOM_ENDPOINT: endpoint })).toThrow(
        "loopback addresses only",
      ),
  );
});
