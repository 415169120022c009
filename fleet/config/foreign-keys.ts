// Keys of SkyPilot and gcloud, which people type from habit, and what to write in their place.

type Fixes = Readonly<Record<string, string>>;

/** By our key. */
type Synonyms = Readonly<Record<string, readonly string[]>>;

const ofPool: Synonyms = {
  acceleratorType: ["accelerators", "accelerator", "type", "tpu_type"],
  "capacity: spot": ["use_spot", "spot"],
  "capacity: preemptible": ["preemptible"],
  "capacity: reserved": ["reserved"],
  capacity: ["provisioning-model"],
  zone: ["region", "infra"],
  runtimeVersion: ["version", "accelerator_args"],
  "externalIps: false": ["internal-ips", "use_internal_ips"],
  diskGb: ["disk_size", "boot-disk-size"],
  dataDisks: ["data-disk"],
  network: ["vpc_name"],
};

const ofRole: Synonyms = {
  command: ["run", "cmd", "entrypoint"],
  image: ["image_id", "docker_image"],
  mounts: ["file_mounts"],
  restarts: ["job_recovery", "max_restarts_on_errors"],
  ready: ["readiness_probe"],
};

const ofBoth: Synonyms = { env: ["envs", "environment"], count: ["num_nodes", "replicas"] };

function fixes(synonyms: Synonyms, where = ""): Fixes {
  return Object.fromEntries(
    Object.entries(synonyms).flatMap(([ours, theirs]) => theirs.map((key) => [key, `write \`${ours}\`${where}`])),
  );
}

export const foreignPoolKeys: Fixes = { ...fixes(ofPool), ...fixes(ofBoth), ...fixes(ofRole, " in a role") };

export const foreignRoleKeys: Fixes = {
  ...fixes(ofRole),
  ...fixes(ofBoth),
  ...fixes(ofPool, " in a pool of tpu-fleet:quota"),
  resources: "describe the TPUs in a pool of tpu-fleet:quota, and name it with `pool`",
};
