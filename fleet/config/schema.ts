// Every config key. The descriptions here are also the text of docs/config.md.
import { z } from "zod";
import { apiSpelling, capacities, families } from "../accelerators.ts";
import * as field from "./fields.ts";

export const maxHosts = 10_000;
const frameworks = ["jax", "pytorch", "tensorflow", "dtensor", "ray"] as const;

const { flag, list, map, oneOf, script, section, whole, word } = field;
const partName = /^[A-Za-z][\w-]{0,39}$/;
const partNameFix = "start with a letter, then use at most 39 letters, digits, _ and -";
const port = whole(1, 65_535);

const dataDisk = section({
  sourceDisk: word.describe("The disk: `projects/P/zones/Z/disks/NAME`. It ties the pool to that zone."),
  mode: oneOf(["READ_WRITE", "READ_ONLY"]).prefault("READ_WRITE").describe("A shared disk must be `READ_ONLY`."),
});

const noNamedReservation =
  "a named reservation cannot be passed to the API by the provider; `capacity: reserved` uses the project's own";

const pool = section(
  {
    acceleratorType: field.accelerator.describe("Such as `v3-8` or `v5e-16`. Changing it replaces the slices."),
    zone: list(field.zone)
      .refine((zones) => zones.length > 0, "name at least one zone")
      .describe("A zone, or a list by preference. A slice whose zone leaves the list is replaced."),
    count: whole(0, maxHosts).prefault(1).describe("How many slices, named `<pool>-1` onwards."),
    exclude: list(field.numberRun).prefault([]).describe('Slice numbers to do without, such as `["5-10"]`.'),
    capacity: oneOf(capacities)
      .prefault("on-demand")
      .describe("`on-demand`, `spot`, `preemptible` or `reserved`. Changing it replaces the slices."),
    queued: flag.prefault(false).describe("Ask through Google's queue, and wait there."),
    idle: oneOf(["keep", "release"])
      .prefault("keep")
      .describe("`keep` slices without work as spares, or `release` them."),
    protect: flag.prefault(false).describe("Refuse config changes that would delete a live slice."),
    adopt: flag.prefault(false).describe("Take over matching nodes of the same name that no stack owns."),
    runtimeVersion: word.optional().describe("The VM image of slices created from now on; by default the family's."),
    externalIps: flag.prefault(true).describe("Give each host an external address. Changing it replaces the slices."),
    network: word.optional().describe("The VPC network. Changing it replaces the slices."),
    subnetwork: word
      .optional()
      .describe("The subnetwork, which must be in each zone's region. Changing it replaces the slices."),
    serviceAccount: word.optional().describe("The account that slices created from now on run as."),
    labels: map(
      /^(?!tpu-fleet)[a-z][a-z0-9_-]{0,62}$/,
      "use lower-case letters, digits, _ and -; tpu-fleet labels are set by the fleet",
      field.textOrEmpty.pipe(
        z.string().regex(/^[a-z0-9_-]{0,63}$/, "use at most 63 lower-case letters, digits, _ and -"),
      ),
    )
      .prefault({})
      .describe("Labels for each node."),
    tags: list(word).prefault([]).describe("Network tags, for firewall rules."),
    dataDisks: list(dataDisk).prefault([]).describe("Persistent disks to attach."),
    env: field.variables
      .prefault({})
      .describe("Variables for every job in the pool, expanded as a role's are. A role's `env` wins."),
  },
  {
    reservation: noNamedReservation,
    reservationName: noNamedReservation,
    spot: "write `capacity: spot`",
    preemptible: "write `capacity: preemptible`",
  },
);

const role = section({
  command: script.optional().describe("A shell command, run on the host or, with `image`, in the container."),
  image: field
    .matching(/^\w\S*$/, "an image name such as REGISTRY/PROJECT/NAME:TAG")
    .optional()
    .describe("A Docker image."),
  dockerArgs: list(field.anyText).prefault([]).describe("Further `docker run` arguments, one for each item."),
  privileged: flag.prefault(true).describe("Run the container with `--privileged`, which gives it the chips."),
  count: whole(0, maxHosts).optional().describe("How many replicas: by default 1, or with `alongside`, all that fit."),
  per: oneOf(["slice", "host"]).prefault("slice").describe("Whether a replica takes a whole `slice` or one `host`."),
  pool: list(word).optional().describe("A pool, or a list by preference. Required if there are several pools."),
  hosts: list(word).optional().describe("Selectors to stay within, such as `alpha-5..10`."),
  env: field.variables
    .prefault({})
    .describe("Variables for the job. `~/`, `$HOME` and a few more are expanded on the host. A value may be a secret."),
  secrets: list(word).prefault([]).describe("Names from `secrets` to pass as variables."),
  workdir: field.anyText.optional().describe("A local folder to ship and run in. Needs `bucket`."),
  setup: script.optional().describe("Runs before the job, and again after a reboot and when it or `workdir` changes."),
  onError: script.optional().describe("Runs when the job fails; its output is saved with the log's tail."),
  restarts: whole(0, 1_000_000).prefault(5).describe("Restarts after failures in a row, before giving up."),
  heartbeat: field
    .duration(1000)
    .optional()
    .describe(
      "The job is hung if it has touched `$FLEET_HEARTBEAT`, but not for this long. Until its first beat `status` says so, and after an hour that is an incident.",
    ),
  onNotice: oneOf(["signal", "ignore"])
    .prefault("signal")
    .describe("On a preemption or maintenance notice, `signal` (SIGTERM) or `ignore`."),
  stopGrace: field
    .duration(0)
    .prefault("30s")
    .describe("The time between SIGTERM and SIGKILL when the job is stopped."),
  runId: field
    .matching(/^[\w.-]{1,60}$/, "letters, digits, ., _ and -")
    .prefault("1")
    .describe("The end of `FLEET_RUN_ID`. Change it to start afresh, or to run a finished role again."),
  needs: list(word).prefault([]).describe("Roles of this deployment that must be ready first."),
  ready: script.optional().describe("Succeeds once the job is ready. Without it, started is ready."),
  alongside: word.optional().describe("Run as a helper on this role's hosts, without the chips."),
  framework: oneOf(frameworks).optional().describe("`jax`, `pytorch`, `tensorflow`, `dtensor` or `ray`."),
  processes: whole(1, 8).prefault(1).describe("Processes on each host, each with its share of the chips."),
});

const deployment = section({
  enabled: flag.prefault(true).describe("Whether its roles run."),
  roles: map(partName, partNameFix, role).prefault({}).describe("Its roles, by name."),
});

const watchdog = section({
  poll: field.duration(100).prefault("5s").describe("How often each zone is listed."),
  silence: field.duration(1000).prefault("60s").describe("How long a host may not answer before its slice is sick."),
  backoff: field.duration(0).prefault("10s").describe("The first wait between tries. It doubles up to 30 times this."),
  maxSick: field.share
    .prefault("20%")
    .describe("With more of the fleet's or a zone's slices sick (rounded up), none of them is deleted."),
  notify: script.optional().describe("A shell command that gets each incident as JSON on stdin."),
});

const allowance = section({
  family: z
    .preprocess((typed: string) => (typeof typed === "string" ? apiSpelling(typed) : typed), oneOf(families))
    .describe("`v2`, `v3`, `v4`, `v5e`, `v5p` or `v6e`."),
  zone: field.zone.describe("Where."),
  capacity: oneOf(capacities).prefault("on-demand").describe("`spot` and `preemptible` count as one."),
  chips: whole(0, 1_000_000).describe("Chips, not cores: a `v4-32` has 16."),
});

const limits = section({
  chips: list(allowance).optional().describe("The chips you may hold. With this set, nothing else is allowed."),
  externalIps: map(/^[a-z]+-[a-z]+\d+$/, "name a region, such as us-central2", whole(0, 1_000_000))
    .prefault({})
    .describe("External addresses by region. Each host takes one."),
  expires: field.dayOrMoment
    .optional()
    .describe(
      "The grant's last day (UTC), or the moment that it ends. The watchdog then releases every pool that is not protected.",
    ),
});

const login = field.matching(/^[a-z_][\w.-]{0,31}$/i, "a login name such as alice");
const privateKey = script.refine(
  (text) => text.includes("PRIVATE KEY-----"),
  "give the private key's text: pulumi config set --secret --path KEY < FILE",
);

const bastion = section({
  host: field.matching(/^\w[\w.:-]*$/, "a host name or address").describe("Its name or address."),
  hostKey: field
    .matching(/^\S+ AAAA\S+( .*)?$/, "its public host key, such as the line in /etc/ssh/ssh_host_ed25519_key.pub")
    .describe("Its public host key: `ssh-ed25519 AAAA...`."),
  port: port.prefault(22).describe("Its SSH port."),
  user: login.optional().describe("The login there; by default `ssh.user`."),
  privateKey: privateKey.optional().describe("The key for it, as a secret; by default the fleet's."),
});

const ssh = section({
  user: login.prefault("fleet").describe("The login on the hosts. It cannot change while slices exist."),
  privateKey: privateKey.optional().describe("Your own key, as a secret, without a passphrase; by default a new one."),
  address: oneOf(["external", "internal"])
    .optional()
    .describe("Which address to dial; by default the external one, unless there is none or there is a bastion."),
  bastion: bastion.optional().describe("A jump host."),
});

const registry = section({
  key: field.anyText.optional().describe("A service account's key file, as a secret or a `gs://` path."),
  user: word.optional().describe("A user name, with `password`."),
  password: field.anyText.optional().describe("Its password, as a secret."),
});

export const configSchema = section({
  quota: map(
    /^[a-z]([a-z0-9-]{0,28}[a-z0-9])?$/,
    "it becomes part of TPU names: use at most 30 lower-case letters, digits and -, a letter first",
    pool,
  ).describe("The pools, by name."),
  deployments: map(partName, partNameFix, deployment).prefault({}).describe("Named sets of roles."),
  watchdog: watchdog.prefault({}).describe("How patient the watchdog is."),
  limits: limits.prefault({}).describe("Your grant."),
  secrets: field.variables.prefault({}).describe("Values for roles' `secrets`, set with `--secret`."),
  ssh: ssh.prefault({}).describe("How hosts are reached."),
  registries: map(/^[\w.-]+(:\d+)?$/, "name the registry's host, such as ghcr.io", registry)
    .prefault({})
    .describe("Logins by registry host. Google's registries use the VM's service account by default."),
  bucket: field
    .matching(/^(gs:\/\/)?[a-z0-9][a-z0-9._-]+[a-z0-9](\/[\w./-]*)?$/, "a bucket such as gs://my-bucket")
    .optional()
    .describe("The Cloud Storage bucket, or folder in one, that holds `workdir` snapshots."),
  namePrefix: field
    .matching(/^[a-z][a-z0-9-]{0,23}$/, "at most 24 lower-case letters, digits and -, a letter first")
    .optional()
    .describe("Goes before each node's name, joined by `-`. It cannot change while slices exist."),
});

const keysOf = ({ out }: { out: z.ZodObject }): string[] => Object.keys(out.shape);

export const sectionKeys = {
  top: keysOf(configSchema),
  pool: keysOf(pool),
  deployment: keysOf(deployment),
  role: keysOf(role),
  watchdog: keysOf(watchdog),
  limits: keysOf(limits),
  ssh: keysOf(ssh),
};

/** Config as it is written. */
export type ConfigInput = z.input<typeof configSchema>;
/** Config as it is used: defaults filled in, and durations in milliseconds. */
export type Config = z.output<typeof configSchema>;
export type Pool = z.output<typeof pool>;
export type RoleConfig = z.output<typeof role>;
export type Limits = z.output<typeof limits>;
