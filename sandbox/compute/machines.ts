// A VM without TPUs, such as the watchdog's: a folder, a metadata server, and its start-up script really running.
import { mkdirSync, writeFileSync } from "node:fs";
import { createServer, type Server } from "node:http";
import { delimiter, join } from "node:path";
import { endpoints } from "../environment.ts";
import { pathIn, removeTree } from "../folder.ts";
import type { Site } from "../hosts/host.ts";
import { MARKER } from "../hosts/processes.ts";
import { listen, urlOf } from "../http.ts";
import { attributesOf, type Instance, type Machines } from "./instances.ts";
import { installPrograms } from "./programs.ts";
import { Services } from "./services.ts";

export class PlainMachines implements Machines {
  private readonly running = new Map<string, { server: Server; services: Services }>();

  constructor(private readonly site: Site) {}

  async boot(instance: Instance): Promise<void> {
    const script = attributesOf(instance)["startup-script"];
    if (!script) return;
    const disk = this.diskOf(instance);
    for (const folder of ["home", "tmp"]) mkdirSync(join(disk, folder), { recursive: true });
    installPrograms(this.site.dir, disk);
    writeFileSync(join(disk, "startup-script"), script, { mode: 0o700 });

    const server = metadataServer(this.metadataOf(instance));
    const env = this.environmentOf(instance, `127.0.0.1:${await listen(server, "127.0.0.1")}`);
    const services = new Services(disk, env);
    this.running.set(instance.id, { server, services });
    services.boot(join(disk, "startup-script"));
    await this.site.conditions.over("open-operation", instance.name);
  }

  async destroy(instance: Instance): Promise<void> {
    const disk = this.diskOf(instance);
    const { server, services } = this.running.get(instance.id) ?? {};
    this.running.delete(instance.id);
    services?.powerOff();
    await this.site.reaper.reap({ marker: this.markerOf(instance), home: join(disk, "home"), wipe: true });
    server?.close();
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
      ...endpoints(ports, metadataAddress, projectOf(instance)),
    };
  }
}

const projectOf = ({ selfLink }: Instance): string => /projects\/([^/]+)/.exec(selfLink)?.[1] ?? "";

function metadataServer(values: Readonly<Record<string, string>>): Server {
  return createServer((request, response) => {
    const value = values[urlOf(request).pathname.replace("/computeMetadata/v1/", "")];
    const status = request.headers["metadata-flavor"] !== "Google" ? 403 : value === undefined ? 404 : 200;
    response.writeHead(status, { "Metadata-Flavor": "Google" }).end(status === 200 ? value : "");
  });
}
