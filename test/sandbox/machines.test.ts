// Plain VMs, such as the watchdog's.
import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { packageRoot } from "../../host/package-root.ts";
import { computeApi, computeZone } from "../support/compute.ts";
import { until } from "../support/project.ts";
import { useSandbox } from "../support/sandbox.ts";

const world = useSandbox();
const api = () => computeApi(world.sandbox, "p");
const instances = `zones/${computeZone}/instances`;

/** Returns what reads its serial log. */
async function boot(name: string, script: string, fields = {}) {
  const metadata = { items: [{ key: "startup-script", value: script }] };
  await api().change("POST", instances, {
    name,
    machineType: "e2-small",
    networkInterfaces: [{}],
    metadata,
    ...fields,
  });
  const { id } = await api().call("GET", `${instances}/${name}`);
  return () => readFileSync(join(world.sandbox.dir, "hosts", `${name}.${id}`, "serial.log"), "utf8");
}

test("it and the user's shell have every variable by which the product is turned away from Google", async () => {
  const sources = ["cloud", "host", "templates"].flatMap((folder) =>
    readdirSync(join(packageRoot, folder), { recursive: true })
      .filter((path) => /\.(ts|sh)$/.test(path))
      .map((path) => readFileSync(join(packageRoot, folder, path), "utf8")),
  );
  const withDefault = /([A-Z][A-Z0-9_]+)(?: \|\| "|:-)(?:https:|wss:|metadata\.google)/g;
  const names = sources.flatMap((source) => [...source.matchAll(withDefault)].map(([, name]) => name));
  expect(names).toContain("TPU_FLEET_IAP_URL");

  const log = await boot("env", "env; echo done");
  await until(() => expect(log()).toContain("done"));
  for (const name of names) {
    expect(log()).toMatch(new RegExp(`^${name}=(\\w+://)?127\\.`, "m"));
    expect(world.sandbox.env[name], name).toMatch(/^(\w+:\/\/)?127\./);
  }
});

test("a unit is started again if it says so, without what the start-up script exported", async () => {
  const unit = (name: string, restart: string) => `
    printf '%s\\n' 'ExecStart=/bin/sh -c "echo ${name} $(printenv LEFT)."' Restart=${restart} >$HOME/${name}.service
    systemctl enable --now $HOME/${name}.service`;
  const log = await boot("units", `export LEFT=over ${unit("once", "no")} ${unit("again", "always")}`);
  await until(() => expect(log().match(/^again \.$/gm)?.length).toBeGreaterThan(2));
  expect(log().match(/^once \.$/gm)).toHaveLength(1);
  await api().change("DELETE", `${instances}/units`);
});

test("it has no provider until it installs one, and only a version that exists", async () => {
  const { version } = JSON.parse(readFileSync(join(packageRoot, "node_modules/@pulumi/gcp/package.json"), "utf8"));
  const count = "echo has $(pulumi plugin ls --json | grep -c '\"resource\"')";
  const install = "pulumi plugin install resource gcp";
  const log = await boot("plugins", `${count}; ${install} 0.0.1 2>/dev/null || ${install} ${version}; ${count}`);
  await until(() => expect(log()).toBe("has 0\nhas 1\n"));
});

test("a read has Google's defaults and whole links, and leads to the boot disk", async () => {
  const sourceImage = "projects/debian-cloud/global/images/family/debian-12";
  await boot("read", "", { disks: [{ boot: true, initializeParams: { sourceImage, diskSizeGb: "20" } }] });
  const vm = await api().call("GET", `${instances}/read`);
  const root = "https://www.googleapis.com/compute/v1/";
  expect(vm).toMatchObject({
    scheduling: { automaticRestart: true },
    metadata: { fingerprint: expect.any(String) },
    networkInterfaces: [{ network: `${root}projects/p/global/networks/default` }],
  });
  expect(await api().call("GET", vm.disks[0].source.replace(root, ""))).toMatchObject({
    sizeGb: "20",
    sourceImage: root + sourceImage,
    users: [vm.selfLink],
  });
});
