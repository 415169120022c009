import type { Env, HostSetup, JobSpec, Mount, RegistryLogin } from "../fleet/job.ts";
import { strictEnv } from "../fleet/strict-script.ts";
import { quote } from "../fleet/text.ts";

/** One word for bash, on one line. */
export function word(text: string): string {
  if (text.includes("\0")) throw new Error("A value for a host cannot hold a NUL character");
  if (!/[\n\r']/.test(text)) return quote(text);
  return `$'${text.replace(/[\\']/g, "\\$&").replaceAll("\n", "\\n").replaceAll("\r", "\\r")}'`;
}

/** Names go into paths and hand-made JSON as they are. */
export function plain(name: string): string {
  if (!/^[\w-]+(?:[/.+=]+[\w-]*)*$/.test(name) || name.includes("..")) throw new Error(`Not a plain name: ${name}`);
  return name;
}

export function envWords(env: Env, prefix = ""): string[] {
  return Object.entries(env).map(([name, value]) => {
    if (!/^[A-Za-z_][\w.-]*$/.test(name)) throw new Error(`Not a variable's name: ${name}`);
    return `${prefix}${name}=${word(value)}`;
  });
}

/** What `each_mount` in mounts.sh reads. */
function mountWords(mount: Mount): string[] {
  if ("bucket" in mount) return [mount.path, "bucket", mount.bucket, mount.folder];
  return [mount.path, mount.readOnly ? "shared-disk" : "disk", mount.device, mount.disk];
}

/** The line that `parse_spec` in record.sh reads. Empty fields are left out, since this is kept in state. */
function specLine(job: JobSpec): string {
  const texts = {
    spec_version: 2,
    replica: plain(job.replica),
    hash: plain(job.hash),
    command: job.command,
    strict: Number(job.strict),
    image: job.image,
    build: job.build,
    privileged: Number(job.image !== undefined && job.privileged),
    bucket: job.workdir?.bucket,
    object: job.workdir && encodeURIComponent(job.workdir.object),
    setup: job.setup,
    setup_key: job.setupKey,
    point: job.point,
    uses_chips: Number(job.usesChips),
    on_error: job.onError,
    ready: job.ready,
    ready_seconds: job.readyMs && Math.ceil(job.readyMs / 1000),
    on_notice: job.onNotice,
    grace_ms: Math.ceil(job.stopGraceMs),
    processes: job.processes.length,
    work: job.work?.replace(/[^\w.-]/g, "_"),
    about: job.about && JSON.stringify(job.about),
    share: job.share,
    results: job.results,
    may_lack_outputs: Number(job.outputsMayBeMissing ?? false),
  };
  const lists = {
    docker_args: job.dockerArgs.map(word),
    job_env: envWords(job.env),
    process_env: job.processes.flatMap((env, index) => envWords(env, `${index}:`)),
    command_env: job.strict && job.command ? envWords(strictEnv(job.command)) : [],
    setup_env: job.setup ? envWords(strictEnv(job.setup)) : [],
    secrets: job.secrets.map(word),
    mounts: (job.mounts ?? []).flatMap(mountWords).map(word),
    outputs: job.outputs?.map(word) ?? [],
    sync: job.sync?.map(word) ?? [],
  };
  return [
    ...Object.entries(texts).flatMap(([name, value]) => (value ? `${name}=${word(String(value))}` : [])),
    ...Object.entries(lists).flatMap(([name, words]) => (words.length > 0 ? `${name}=(${words.join(" ")})` : [])),
  ].join(" ");
}

/** The arguments of `log_in` in images.sh, after the registry. */
function credentials(login: RegistryLogin): string[] {
  switch (login.by) {
    case "service-account":
      return [login.by];
    case "key":
      return ["password", "_json_key", login.key];
    case "stored-key":
      return [login.by, login.bucket, encodeURIComponent(login.object)];
    case "password":
      return [login.by, login.user, login.password];
  }
}

/** What `read_request` in init.sh reads. */
export function initRequest(setup: Omit<HostSetup, "generation">): string {
  return [
    `identity "host":${JSON.stringify(setup.host)},"node":${JSON.stringify(setup.node)}`,
    ...setup.logins.map((login) => `login ${[login.registry, ...credentials(login)].map(word).join(" ")}`),
    ...(setup.puttingBack ? ["put-back"] : []),
    ...setup.keep.map((replica) => `keep ${plain(replica)}`),
    ...setup.jobs.map((job) => `job ${specLine(job)}`),
    "end\n",
  ].join("\n");
}
