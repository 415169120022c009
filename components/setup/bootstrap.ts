import type { IAMMemberArgs } from "@pulumi/gcp/projects/iammember.js";
import type { Account } from "@pulumi/gcp/serviceaccount/account.js";
import type { Bucket } from "@pulumi/gcp/storage/bucket.js";
import * as pulumi from "@pulumi/pulumi";
import type { BootstrapArgs } from "../../fleet/setup/bootstrap.ts";
import { codeBucketName, tpuName, watchdogName } from "../../fleet/setup/names.ts";
import { gcp } from "./gcp.ts";
import { prepareNetwork } from "./network.ts";

const apis = ["cloudresourcemanager", "compute", "iam", "secretmanager", "storage", "tpu"];
const tpuRoles = ["logging.logWriter", "monitoring.metricWriter", "artifactregistry.reader"];

/**
 * Prepares a project for one fleet: its APIs, a bucket for code and results, an account for the TPUs and one for the
 * watchdog, and the firewall rules. `tpu-fleet bootstrap` runs it.
 *
 * Keep it out of the fleet's stack, which the watchdog updates with no rights over IAM. It only adds grants, so other
 * people's stay. Destroying it disables no API and deletes no bucket.
 */
export class Bootstrap extends pulumi.ComponentResource {
  /** For the fleet's `bucket`. */
  readonly bucket: pulumi.Output<string>;
  /** For each pool's `serviceAccount`. */
  readonly tpuAccount: pulumi.Output<string>;
  /** For each pool's `tags`: the firewall rules aim at it. */
  readonly tpuTag: string;
  /** The account that a `Watchdog` of the same `name` runs as. */
  readonly watchdogAccount: pulumi.Output<string>;

  constructor(name: string, args: BootstrapArgs, opts?: pulumi.ComponentResourceOptions) {
    super("tpu-fleet:index:Bootstrap", name, {}, opts);
    const { project, stateBucket, otherAccounts = [], iap } = args;
    const [projects, serviceaccount, storage] = [gcp("projects"), gcp("serviceaccount"), gcp("storage")];
    const child = { parent: this };

    const services = [...apis, ...(iap ? ["iap"] : [])].map(
      (api) =>
        new projects.Service(
          `${name}-${api}`,
          { project, service: `${api}.googleapis.com`, disableOnDestroy: false },
          child,
        ),
    );
    const enabled = { ...child, dependsOn: services };

    const account = (who: string, accountId: string): Account =>
      new serviceaccount.Account(
        `${name}-${who}`,
        { project, accountId, displayName: `tpu-fleet ${who} (${args.name})` },
        enabled,
      );
    const tpus = account("tpus", tpuName(args.name));
    const watchdog = account("watchdog", watchdogName(args.name));
    const bucket = args.bucket ?? codeBucket(`${name}-code`, args, enabled).name;

    const onProject = (
      who: string,
      { member }: Account,
      role: string,
      condition?: IAMMemberArgs["condition"],
    ): unknown =>
      new projects.IAMMember(`${name}-${who}-${role}`, { project, member, role: `roles/${role}`, condition }, child);
    const onBucket = (
      what: string,
      grant: { bucket: pulumi.Input<string>; member: pulumi.Input<string> },
      role: string,
    ): unknown => new storage.BucketIAMMember(`${name}-${what}`, { ...grant, role: `roles/storage.${role}` }, child);

    for (const role of tpuRoles) onProject("tpus", tpus, role);
    for (const role of ["tpu.admin", "logging.logWriter", ...(iap ? ["iap.tunnelResourceAccessor"] : [])])
      onProject("watchdog", watchdog, role);
    if (args.compute) {
      const expression = `resource.type != "compute.googleapis.com/Instance" || !resource.name.endsWith("/instances/${watchdogName(args.name)}")`;
      onProject("watchdog", watchdog, "compute.instanceAdmin.v1", { title: "Not its own VM", expression });
    }
    onBucket("watchdog-state", { bucket: stateBucket, member: watchdog.member }, "objectAdmin");
    onBucket("watchdog-code", { bucket, member: watchdog.member }, "objectViewer");

    const runAs = [
      { who: "tpus", member: tpus.member, serviceAccountId: tpus.name },
      ...otherAccounts.map((email) => ({
        who: email,
        member: `serviceAccount:${email}`,
        serviceAccountId: `projects/${/@(.+)\.iam\./.exec(email)?.[1] ?? project}/serviceAccounts/${email}`,
      })),
    ];
    for (const { who, member, serviceAccountId } of runAs) {
      // Hosts overwrite and delete their logs there.
      onBucket(`${who}-code`, { bucket, member }, "objectUser");
      const grant = { serviceAccountId, member: watchdog.member, role: "roles/iam.serviceAccountUser" };
      new serviceaccount.IAMMember(`${name}-watchdog-as-${who}`, grant, child);
    }

    for (const network of args.networks) prepareNetwork(`${name}-${network.name}`, args, network, enabled);

    this.bucket = pulumi.interpolate`gs://${bucket}`;
    this.tpuAccount = tpus.email;
    this.tpuTag = tpuName(args.name);
    this.watchdogAccount = watchdog.email;
    this.registerOutputs();
  }
}

function codeBucket(name: string, args: BootstrapArgs, opts: pulumi.CustomResourceOptions): Bucket {
  const storage = gcp("storage");
  return new storage.Bucket(
    name,
    {
      project: args.project,
      name: codeBucketName(args.name),
      location: args.region.toUpperCase(),
      labels: { "tpu-fleet": "code" },
      uniformBucketLevelAccess: true,
      publicAccessPrevention: "enforced",
    },
    // It holds results, so it stays where it is when the TPUs move.
    { ...opts, retainOnDelete: true, ignoreChanges: ["location"] },
  );
}
