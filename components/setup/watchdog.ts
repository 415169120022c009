import { readFileSync } from "node:fs";
import { createRequire } from "node:module";
import { join } from "node:path";
import * as pulumi from "@pulumi/pulumi";
import { emailOf, watchdogName } from "../../fleet/setup/names.ts";
import {
  networkId,
  passphraseSecretName,
  type WatchdogLaunch,
  type WatchdogMachine,
  watchdogDiskGb,
} from "../../fleet/setup/watchdog.ts";
import { quote } from "../../fleet/text.ts";
import { packageRoot } from "../../host/package-root.ts";
import { gcp } from "./gcp.ts";

export interface WatchdogArgs extends WatchdogMachine, WatchdogLaunch {
  readonly project: string;
  /** That of the `Bootstrap` whose account it runs as, and whose firewall rule lets it in. */
  readonly name: string;
  /** The fleet's stack's, if it has one. It goes to Secret Manager, where only this VM's account is let in. */
  readonly passphrase?: pulumi.Input<string>;
}

/**
 * A small VM that runs `tpu-fleet watch` for one stack, and starts it again whenever it ends.
 * `tpu-fleet watch --deploy` runs it.
 *
 * Keep it out of the fleet's stack, so that the watchdog cannot replace itself. It holds no data: all that the watchdog
 * knows is beside the fleet's state.
 */
export class Watchdog extends pulumi.ComponentResource {
  /** The VM's name. */
  readonly vm: pulumi.Output<string>;

  constructor(name: string, args: WatchdogArgs, opts?: pulumi.ComponentResourceOptions) {
    super("tpu-fleet:index:Watchdog", name, {}, opts);
    const { project, zone, machineType, subnetwork, passphrase } = args;
    const [{ Instance }, { Secret, SecretIamMember, SecretVersion }] = [gcp("compute"), gcp("secretmanager")];
    const id = watchdogName(args.name);
    const email = emailOf(id, project);

    const dependsOn: pulumi.Resource[] = [];
    let passphraseVersion: pulumi.Input<string> = "";
    if (passphrase) {
      const [part, child] = [`${name}-passphrase`, { parent: this }];
      const secret = new Secret(
        part,
        { project, secretId: passphraseSecretName(args.name), replication: { auto: {} } },
        child,
      );
      const grant = { member: `serviceAccount:${email}`, role: "roles/secretmanager.secretAccessor" };
      dependsOn.push(new SecretIamMember(part, { secretId: secret.id, ...grant }, child));
      passphraseVersion = new SecretVersion(part, { secret: secret.id, secretData: pulumi.secret(passphrase) }, child)
        .name;
    }

    const network = args.network ?? (subnetwork ? undefined : "default");
    const vm = new Instance(
      name,
      {
        project,
        zone,
        name: id,
        machineType,
        bootDisk: {
          initializeParams: {
            image: "projects/debian-cloud/global/images/family/debian-12",
            size: watchdogDiskGb,
            type: "pd-standard",
          },
        },
        networkInterfaces: [{ network, subnetwork, accessConfigs: args.externalIp ? [{}] : [] }],
        serviceAccount: { email, scopes: ["https://www.googleapis.com/auth/cloud-platform"] },
        shieldedInstanceConfig: { enableSecureBoot: true },
        tags: [id],
        // Whoever can log in can read the passphrase.
        metadata: { "block-project-ssh-keys": "TRUE" },
        metadataStartupScript: pulumi.output(passphraseVersion).apply((version) => startupScript(args, version)),
      },
      { parent: this, dependsOn, deleteBeforeReplace: true },
    );
    this.vm = vm.name;
    this.registerOutputs();
  }
}

function startupScript(launch: WatchdogArgs, passphraseVersion: string): string {
  const [, bucket = "", object = ""] = /^gs:\/\/([^/]+)\/(.+)$/.exec(launch.program) ?? [];
  const versionOf = (sdk: string): string => createRequire(import.meta.url)(`@pulumi/${sdk}/package.json`).version;
  const values: Record<string, string> = {
    DEPLOYMENT: launch.deployment,
    BACKEND: launch.backend,
    NETWORK: networkId(launch, launch.project),
    STACK: launch.stack,
    PROGRAM: `b/${bucket}/o/${encodeURIComponent(object)}`,
    CLI: launch.cli,
    NODE: launch.nodeVersion,
    PULUMI: launch.pulumiVersion,
    GCP: versionOf("gcp"),
    COMMAND: versionOf("command"),
    PASSPHRASE: passphraseVersion,
  };
  const template = readFileSync(join(packageRoot, "templates/watchdog.sh"), "utf8");
  return template.replace(/__([A-Z]+)__/g, (_, key: string) => quote(values[key] ?? ""));
}
