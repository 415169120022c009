// A private folder with all that it takes to reach the fleet's hosts without Pulumi, its state or its passphrase.
import { mkdir, readFile, rename, writeFile } from "node:fs/promises";
import { dirname, join } from "node:path";
import { z } from "zod";
import { ssh } from "../../fleet/config/ssh.ts";
import { UserError } from "../../fleet/errors.ts";
import { nodePrefix } from "../../fleet/layout.ts";
import type { Ledger } from "../../fleet/ledger.ts";

const accessSchema = z.object({
  project: z.string(),
  owner: z.string(),
  prefix: z.string(),
  /** By pool. */
  zones: z.record(z.string(), z.array(z.string())),
  privateKey: z.string(),
  /** The pools that have `api: compute`. */
  computePools: z.array(z.string()).default([]),
  config: z.object({ ssh }),
  environment: z.record(z.string(), z.string().optional()),
});
export type FleetAccess = z.infer<typeof accessSchema>;

const sightingSchema = z.object({ node: z.string(), hostKey: z.string(), vmNames: z.array(z.string().nullish()) });
/** What a host's guest attributes last said. Google allows few reads of them, and an editor connects often. */
export type Sighting = z.infer<typeof sightingSchema>;

/** They say where Google is, which file has the login, and where readings are shared. None is itself a secret. */
const carried = /^(GOOGLE_\w+_CUSTOM_ENDPOINT|GOOGLE_APPLICATION_CREDENTIALS|TPU_FLEET_(HOME|SSH_PORT|IAP_URL))$/;

export class Keyring {
  readonly keyFile: string;

  constructor(readonly folder: string) {
    this.keyFile = join(folder, "key");
  }

  /** One for each host, so that two connections never write the same. */
  knownHostsFile(host: string): string {
    return join(this.folder, "known_hosts", host);
  }

  async issue({ desired: { project, config, privateKey }, owner }: Ledger): Promise<void> {
    const access: FleetAccess = {
      project,
      owner,
      prefix: nodePrefix(config),
      zones: Object.fromEntries(Object.entries(config.quota).map(([name, { zone }]) => [name, zone])),
      computePools: Object.keys(config.quota).filter((name) => config.quota[name]?.api === "compute"),
      privateKey,
      config: { ssh: config.ssh },
      environment: Object.fromEntries(Object.entries(process.env).filter(([name]) => carried.test(name))),
    };
    await this.write(".gitignore", "*\n");
    await this.write("key", `${privateKey.trim()}\n`);
    await this.write("access.json", JSON.stringify(access));
  }

  async access(): Promise<FleetAccess> {
    const access = await this.read("access.json", accessSchema);
    if (access) return access;
    throw new UserError(`${this.folder} is gone or cannot be read. Run tpu-fleet ssh-config again`);
  }

  lastSighting(host: string): Promise<Sighting | undefined> {
    return this.read(`seen/${host}.json`, sightingSchema);
  }

  async remember(host: string, sighting: Sighting): Promise<void> {
    await this.write(`known_hosts/${host}`, `${host} ${sighting.hostKey}\n`);
    await this.write(`seen/${host}.json`, JSON.stringify(sighting));
  }

  /** In one step, since another ssh may be reading it. */
  private async write(name: string, text: string): Promise<void> {
    const file = join(this.folder, name);
    await mkdir(dirname(file), { recursive: true, mode: 0o700 });
    await writeFile(`${file}.${process.pid}`, text, { mode: 0o600 });
    await rename(`${file}.${process.pid}`, file);
  }

  private read<T>(name: string, schema: z.ZodType<T>): Promise<T | undefined> {
    return readFile(join(this.folder, name), "utf8")
      .then((text) => schema.parse(JSON.parse(text)))
      .catch(() => undefined);
  }
}
