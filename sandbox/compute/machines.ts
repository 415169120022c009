// A VM without TPUs, such as the watchdog's: a folder, a metadata server, and its start-up script really running.
import { spawn } from "node:child_process";
import { closeSync, mkdirSync, openSync, symlinkSync, writeFileSync } from "node:fs";
import { createServer, type Server } from "node:http";
import { homedir } from "node:os";
import { delimiter, join } from "node:path";
import { findOnPath } from "../../host/path.ts";
import { quote } from "../../host/scripts.ts";
import { googleEnvironment, providerEndpoints, pulumiEnvironment } from "../environment.ts";
import { pathIn, removeTree } from "../folder.ts";
import type { Site } from "../hosts/host.ts";
import { MARKER } from "../hosts/processes.ts";
import { listen, urlOf } from "../http.ts";
import { attributesOf, type Instance, type Machines } from "./instances.ts";

export class PlainMachines implements Machines {
  private readonly metadataServers = new Map<string, Server>();

  constructor(private readonly site: Site) {}

  async boot(instance: Instance): Promise<void> {
    const script = attributesOf(instance)["startup-script"];
    if (!script) return;
    const disk = this.diskOf(instance);
    for (const folder of ["home/.pulumi", "tmp", "bin"]) mkdirSync(join(disk, folder), { recursive: true });
    symlinkSync(join(pathIn(this.site.dir, "pulumi"), "plugins"), join(disk, "home/.pulumi/plugins"));
    writeFileSync(join(disk, "bin/npm"), offlineNpm(), { mode: 0o755 });
    writeFileSync(join(disk, "startup-script"), script, { mode: 0o700 });

    const server = metadataServer(this.metadataOf(instance));
    this.metadataServers.set(instance.id, server);
    const env = this.environmentOf(instance, `127.0.0.1:${await listen(server, "127.0.0.1")}`);
    const log = openSync(join(disk, "serial.log"), "a");
    spawn("bash", ["startup-script"], { cwd: disk, env, detached: true, stdio: ["ignore", log, log] }).unref();
    closeSync(log);
  }

  async destroy(instance: Instance): Promise<void> {
    const disk = this.diskOf(instance);
    await this.site.reaper.reap({ marker: this.markerOf(instance), home: join(disk, "home"), wipe: true });
    this.metadataServers.get(instance.id)?.close();
    this.metadataServers.delete(instance.id);
    await removeTree(disk);
  }

  private diskOf({ name, id }: Instance): string {
    return join(pathIn(this.site.dir, "hosts"), `${name}.${id}`);
  }

  private markerOf({ id }: Instance): string {
    return `${this.site.manifest.id}/vm-${id}`;
  }

  private metadataOf(instance: Instance): Record<string, string> {
    const values = { instance: "", "instance/name": instance.name, "project/project-id": projectOf(instance) };
    const { email } = instance.serviceAccounts?.[0] ?? {};
    if (!email) return values;
    const token = { access_token: this.site.iam.tokenOf(email), expires_in: 3599, token_type: "Bearer" };
    return {
      ...values,
      "instance/service-accounts/default/email": email,
      "instance/service-accounts/default/token": JSON.stringify(token),
    };
  }

  /** It has neither the user's token nor their passphrase. */
  private environmentOf(instance: Instance, metadataAddress: string): NodeJS.ProcessEnv {
    const { dir, ports } = this.site;
    const disk = this.diskOf(instance);
    return {
      [MARKER]: this.markerOf(instance),
      HOME: join(disk, "home"),
      TMPDIR: join(disk, "tmp"),
      PULUMI_HOME: join(disk, "home/.pulumi"),
      LANG: "C.UTF-8",
      PATH: [join(disk, "bin"), pathIn(dir, "bin"), process.env.PATH].join(delimiter),
      TPU_FLEET_SSH_PORT: String(ports.ssh),
      ...pulumiEnvironment,
      ...providerEndpoints(ports.api),
      ...googleEnvironment(ports.api, metadataAddress, projectOf(instance)),
      STORAGE_EMULATOR_HOST: `127.0.0.1:${ports.api}`,
    };
  }
}

/**
 * It installs from what the user's own install left in their cache, and so needs no network. That holds a package's
 * description in a short form or a full one, and only `--before` makes npm look for the full one.
 */
function offlineNpm(): string {
  const cache = process.env.npm_config_cache || join(homedir(), ".npm");
  const npm = [findOnPath("npm") ?? "/usr/bin/npm", "--offline", "--no-update-notifier", `--cache=${cache}`]
    .map(quote)
    .join(" ");
  return `#!/bin/sh\n${npm} "$@" --before=2999-01-01 2>/dev/null || exec ${npm} "$@"\n`;
}

const projectOf = ({ selfLink }: Instance): string => /projects\/([^/]+)/.exec(selfLink)?.[1] ?? "";

function metadataServer(values: Readonly<Record<string, string>>): Server {
  return createServer((request, response) => {
    const value = values[urlOf(request).pathname.replace("/computeMetadata/v1/", "")];
    const status = request.headers["metadata-flavor"] !== "Google" ? 403 : value === undefined ? 404 : 200;
    response.writeHead(status, { "Metadata-Flavor": "Google" }).end(status === 200 ? value : "");
  });
}
