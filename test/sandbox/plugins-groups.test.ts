// The stand-ins for a group and its template, where they differ from the other resources.
import { expect, test } from "vitest";
import { groupArgs, templateArgs } from "../../components/group-settings.ts";
import { pool } from "../../fleet/config/pool.ts";
import { groupResources } from "../../sandbox/plugins/gcp/groups.ts";
import { readSettings } from "../../sandbox/plugins/gcp/settings.ts";
import { types } from "../../stack/resources.ts";
import { computeApi, computeZone as zone } from "../support/compute.ts";
import { useFront } from "../support/front.ts";
import { useSandbox } from "../support/sandbox.ts";

const world = useSandbox();
const front = useFront(world);
const step = { name: "", timeoutMs: undefined, cancelled: new AbortController().signal, log() {} };

function slice(name: string) {
  const claim = { owner: "ours", keyLine: "me:key" };
  const order = { project: "p", zone, name, pool: pool.parse({ acceleratorType: "tpu7x-8", zone }), claim };
  const resources = groupResources(readSettings({}, world.env));
  const inputs = JSON.parse(JSON.stringify([{ ...templateArgs(order), name }, groupArgs(order, name)]));
  return { template: resources[types.template], group: resources[types.group], inputs };
}

test("a template is known by its number, and cannot be deleted twice", async () => {
  const { template, inputs } = slice("a-1");
  const first = { ...(await template.create(inputs[0], step)), inputs: inputs[0] };
  const { properties } = await computeApi(world.sandbox, "p").call(
    "GET",
    `global/instanceTemplates/${first.outputs.numericId}`,
  );
  expect(properties.networkInterfaces[0].network).toMatch(/^https:.*\/projects\/p\/global\/networks\/default$/);
  expect(await template.read(first)).toMatchObject({ id: first.id });
  expect((await computeApi(world.sandbox, "p").call("DELETE", first.id)).targetId).toBe(first.outputs.numericId);
  await expect(template.delete(first, step)).rejects.toThrow("Error 404");
  await template.create(inputs[0], step);
  expect(await template.read(first)).toBeUndefined();
});

test("a group whose create fails after the insert is stored, and the update that follows changes nothing", async () => {
  const { template, group, inputs } = slice("b-1");
  await template.create(inputs[0], step);
  front.onCall = ({ line }) => (line.includes("/operations/") || line.startsWith("PATCH")) && 403;
  const { stored } = await group.create(inputs[1], step).catch((error) => error);
  expect(stored.id).toBe(`projects/p/zones/${zone}/instanceGroupManagers/b-1`);
  const revision = { ...stored, oldInputs: inputs[1], news: inputs[1], ignoreChanges: [] };
  expect(await group.update(revision, step)).toMatchObject({ selfLink: expect.stringContaining(stored.id) });
});
