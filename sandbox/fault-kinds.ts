/** The faults on the command line: each one's target and effect. */
export const COMMAND_FAULTS = {
  preempt: ["SLICE", "its hosts die, and it stays listed as PREEMPTED"],
  shutdown: ["SLICE", "a notice, SIGTERM and SIGHUP to every process of a login, and PREEMPTED 30s later"],
  terminate: ["SLICE", "its hosts die, and it stays listed as TERMINATED"],
  vanish: ["SLICE", "its hosts die, and it is no longer listed"],
  notice: ["SLICE", "the metadata server announces a preemption"],
  "maintenance-notice": ["SLICE", "the metadata server announces maintenance"],
  maintenance: ["SLICE", "REPAIRING for 10s, then READY with empty disks and new addresses"],
  unhealthy: ["SLICE", "its hosts die, and it stays READY with health UNHEALTHY_MAINTENANCE"],
  silence: ["HOST", "it stops answering SSH, while its jobs run on"],
  freeze: ["HOST", "its processes, SSH and guest attributes stop, and it stays READY"],
  reboot: ["HOST", "its processes end"],
  wipe: ["HOST", "its processes end and its disk is emptied"],
  "stuck-creating": ["SLICE", "a create leaves it CREATING"],
  "stuck-deleting": ["SLICE", "a delete leaves it DELETING"],
  stockout: ["ZONE", "creates fail for want of capacity, and queued requests wait"],
  unreachable: ["ZONE", "its node lists are empty, and name the zone as unreachable"],
  api: ["STATUS", "every API call answers that HTTP status"],
  iap: ["WHAT", "IAP lacks its firewall rule or role, has an outage, drops tunnels, or wants a new token"],
  clear: ["[TARGET]", "ends every lasting fault, or those on one target"],
} as const;

/** Faults that test tpu-fleet itself, and that a rehearsal has no use for. */
export const TEST_FAULTS = [
  "open-operation",
  "unlisted",
  "refuse-keys",
  "late-boot",
  "fail-request",
  "unnumbered",
] as const;

export type FaultKind = keyof typeof COMMAND_FAULTS | (typeof TEST_FAULTS)[number];
