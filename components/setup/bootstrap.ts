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
    const { project, stateBucket, formerBuckets = [], otherAccounts = [], iap } = args;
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
    const own = codeBucketName(args.name);
    const buckets = [...formerBuckets, args.bucket ?? own];
    const made = buckets.includes(own) ? codeBucket(`${name}-code`, args, enabled) : undefined;
    const onceMade = (bucket: string): pulumi.Input<string> => (bucket === own && made ? made.name : bucket);

    const onProject = (
      who: string,
      { member }: Account,
      role: string,
      condition?: IAMMemberArgs["condition"],
    ): unknown =>
      new projects.IAMMember(`${name}-${who}-${role}`, { project, member, role: `roles/${role}`, condition }, child);
    // Each is named for its bucket. Replacing one would revoke the old bucket's grant, though that is still wanted.
    const onBuckets = (who: string, member: pulumi.Input<string>, role: string, formerName?: string): unknown =>
      buckets.map(
        (bucket, index) =>
          new storage.BucketIAMMember(
            `${name}-${who}-${role}-${bucket}`,
            { bucket: onceMade(bucket), member, role: `roles/storage.${role}` },
            // A state of 0.2.0 has one bucket, so the first is that one if any is.
            { ...child, aliases: formerName && index === 0 ? [{ name: `${name}-${formerName}` }] : [] },
          ),
      );

    for (const role of tpuRoles) onProject("tpus", tpus, role);
    for (const role of ["tpu.admin", "logging.logWriter", ...(iap ? ["iap.tunnelResourceAccessor"] : [])])
      onProject("watchdog", watchdog, role);
    if (args.compute) {
      const expression = `resource.type != "compute.googleapis.com/Instance" || !resource.name.endsWith("/instances/${watchdogName(args.name)}")`;
      onProject("watchdog", watchdog, "compute.instanceAdmin.v1", { title: "Not its own VM", expression });
    }
    const onState = { bucket: stateBucket, member: watchdog.member, role: "roles/storage.objectAdmin" };
    new storage.BucketIAMMember(`${name}-watchdog-state`, onState, child);
    onBuckets("watchdog", watchdog.member, "objectViewer", "watchdog-code");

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
      onBuckets(who, member, "objectUser", `${who}-code`);
      // Orbax and MaxText read the bucket's own metadata, which no role over objects allows.
      onBuckets(who, member, "legacyBucketReader");
      const grant = { serviceAccountId, member: watchdog.member, role: "roles/iam.serviceAccountUser" };
      new serviceaccount.IAMMember(`${name}-watchdog-as-${who}`, grant, child);
    }

    for (const network of args.networks) prepareNetwork(`${name}-${network.name}`, args, network, enabled);

    this.bucket = pulumi.interpolate`gs://${onceMade(args.bucket ?? own)}`;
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
      // By default Google keeps, and bills for, every replaced checkpoint for a week.
      softDeletePolicy: { retentionDurationSeconds: 0 },
    },
    // It holds results, so it stays where it is when the TPUs move.
    { ...opts, retainOnDelete: true, ignoreChanges: ["location"] },
  );
}
