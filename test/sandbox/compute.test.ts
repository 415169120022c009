// The emulator's Compute Engine, as Google's own client sees it.
import { createRequire } from "node:module";
import { InstancesClient, ZoneOperationsClient } from "@google-cloud/compute";
import { expect, test } from "vitest";
import { until } from "../support/project.ts";
import { useSandbox } from "../support/sandbox.ts";

// It needs a later auth library than ours.
const { OAuth2Client } = createRequire(createRequire(import.meta.url).resolve("@google-cloud/compute"))(
  "google-auth-library",
);

const world = useSandbox();
const at = { project: "my-project", zone: "europe-west4-a" };

test("a VM is inserted, listed and deleted, each change by an operation", async () => {
  const { daemon, manifest } = world.sandbox;
  const authClient = new OAuth2Client({ credentials: { access_token: manifest.token } });
  const options = {
    apiEndpoint: "127.0.0.1",
    port: daemon.apiPort,
    protocol: "http",
    authClient,
    projectId: at.project,
  };
  const [instances, operations] = [new InstancesClient(options), new ZoneOperationsClient(options)];
  const done = ([{ latestResponse }]) =>
    until(
      async () => expect((await operations.get({ ...at, operation: latestResponse.name }))[0].status).toBe("DONE"),
      20_000,
    );
  const instanceResource = { name: "vm", machineType: "e2-small", networkInterfaces: [{ network: "default" }] };

  await done(await instances.insert({ ...at, instanceResource }));
  await expect(instances.insert({ ...at, instanceResource })).rejects.toThrow("already exists");
  expect((await instances.list(at))[0]).toMatchObject([{ name: "vm", status: "RUNNING" }]);
  expect((await instances.list({ ...at, zone: "us-east1-d" }))[0]).toEqual([]);

  await done(await instances.delete({ ...at, instance: "vm" }));
  await expect(instances.get({ ...at, instance: "vm" })).rejects.toThrow("was not found");
});
