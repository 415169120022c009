// The config as a whole. The descriptions of its keys are also the text of docs/config.md.
import { z } from "zod";
import { apiSpelling, capacities, families } from "../accelerators.ts";
import type { Launches } from "../launches.ts";
import * as field from "./fields.ts";
import { pool } from "./pool.ts";
import { role } from "./role.ts";
import { ssh } from "./ssh.ts";

const { flag, list, map, oneOf, script, section, whole, word } = field;
export const partName = /^[A-Za-z][\w-]{0,39}$/;
export const partNameFix = "start with a letter, then use at most 39 letters, digits, _ and -";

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
  webhook: field.url.optional().describe("A Slack or Discord webhook, as a secret. It is told of what needs a person."),
  ping: field.url.optional().describe("A dead man's switch, as a secret. It is called each minute while all is well."),
  zone: field.zone.optional().describe("Where `watch --deploy` puts its VM; by default beside the first pool."),
});

const allowance = section({
  family: z
    .preprocess((typed: string) => (typeof typed === "string" ? apiSpelling(typed) : typed), oneOf(families))
    .describe("`v2`, `v3`, `v4`, `v5e`, `v5p`, `v6e` or `tpu7x`."),
  zone: field.zone.describe("Where."),
  capacity: oneOf(capacities).prefault("on-demand").describe("`spot`, `preemptible` and `flex-start` count as one."),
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
    .describe("The Cloud Storage bucket, or folder in one, that holds `workdir` snapshots, logs and outputs."),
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
/** Config as it is used: defaults filled in, and durations in milliseconds. In a plan, launches are among its deployments. */
export type Config = z.output<typeof configSchema> & { readonly launches?: Launches };
export type Limits = z.output<typeof limits>;
