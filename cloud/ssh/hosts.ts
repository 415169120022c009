// The runner's calls, over SSH.

import pLimit from "p-limit";
import type { FleetState, Hosts } from "../../control/ports.ts";
import { digest } from "../../fleet/collections.ts";
import { messageOf } from "../../fleet/errors.ts";
import type { HostStatus, Statuses, Target } from "../../fleet/host-status.ts";
import type { HostSetup, JobSpec } from "../../fleet/job.ts";
import type { Desired } from "../../fleet/ledger.ts";
import type { JobAttempt } from "../../fleet/next-step.ts";
import { rolesOf } from "../../fleet/roles.ts";
import * as protocol from "../../host/protocol.ts";
import type { Workers } from "../api.ts";
import type { Files } from "../storage/files.ts";
import { listResults } from "../storage/results.ts";
import { saveResults } from "./copy-results.ts";
import { Dialer } from "./dialer.ts";
import { askHost, isOutdated, Monitor, type Pace } from "./monitor.ts";
import { Reach } from "./reach.ts";

/** What a stop or a start may take beyond `stopGrace`, waiting for the chips to be let go. */
const releaseMs = 120_000;
const initMarginMs = 90_000;
const savesAtOnce = 12;
const mostRemembered = 20_000;

const keyOf = ({ node, host }: Target): string => `${node.id} ${host}`;
const accessOf = ({ config, privateKey }: Desired): string => digest([config.ssh, privateKey]);

function paceOf({ config }: Desired): Pace {
  const { silence } = config.watchdog;
  const heartbeats = rolesOf(config).flatMap(({ enabled, heartbeat }) => (enabled && heartbeat ? heartbeat / 2 : []));
  return {
    reportMs: Math.min(15_000, silence / 4, ...heartbeats),
    dialMs: Math.min(10_000, Math.max(2000, silence / 3)),
  };
}

export class SshHosts implements Hosts {
  private readonly monitor: Monitor;
  private readonly saves = pLimit(savesAtOnce);
  /** By node and host, with the status that the host had then. */
  private readonly installs = new Map<string, { status?: HostStatus; done: Promise<void> }>();
  private access: string;
  /** The longest that any job has had, since one that is being stopped may be from before an edit. */
  private graceMs = 0;

  constructor(
    private readonly api: Workers,
    private readonly store: Files,
    private desired: Desired,
    state: FleetState,
  ) {
    this.monitor = new Monitor(new Dialer(api, desired, state.hostKeys), paceOf(desired));
    this.access = accessOf(desired);
    this.signIn(desired, state);
  }

  get dialer(): Dialer {
    return this.monitor.dialer;
  }

  signIn(desired: Desired, state: FleetState): void {
    if (accessOf(desired) !== this.access) {
      this.dialer.close();
      this.monitor.dialer = new Dialer(this.api, desired, state.hostKeys);
      this.access = accessOf(desired);
    }
    this.desired = desired;
    this.graceMs = Math.max(this.graceMs, ...rolesOf(desired.config).map(({ stopGrace }) => stopGrace));
    this.monitor.pace = paceOf(desired);
  }

  follow(targets: readonly Target[], onNews: (status: HostStatus) => void): void {
    this.monitor.onNews = onNews;
    this.monitor.follow(targets);
  }

  statuses(): Statuses {
    return this.monitor.statuses();
  }

  async ask(targets: readonly Target[], marginMs: number): Promise<Statuses> {
    const reach = new Reach(this.dialer, marginMs);
    const ask = (target: Target): Promise<HostStatus> =>
      askHost(reach, target, this.monitor.standing(target)?.connection);
    return new Map(await Promise.all(targets.map(async (target) => [target.host, await ask(target)] as const)));
  }

  installRunner(target: Target): Promise<void> {
    const status = this.monitor.standing(target)?.status;
    const last = this.installs.get(keyOf(target));
    if (last && (last.status === status || !isOutdated(status))) return last.done;
    const done = this.call(target, protocol.installRunner(), 20_000).then(() => this.monitor.noteInstalled(target));
    done.catch(() => this.installs.delete(keyOf(target)));
    if (this.installs.size > mostRemembered) this.installs.clear();
    this.installs.set(keyOf(target), { status, done });
    return done;
  }

  async init(target: Target, setup: HostSetup, waitMs: number): Promise<void> {
    await this.callRunner(target, protocol.init(setup, waitMs), waitMs + initMarginMs);
  }

  async builds(
    target: Target,
    job: JobSpec,
    logins: HostSetup["logins"],
    patienceMs: number,
  ): ReturnType<Hosts["builds"]> {
    return protocol.parseBuilds(
      await this.callRunner(target, protocol.builds(job, logins, patienceMs), 2 * patienceMs + 30_000),
    );
  }

  async start(target: Target, job: JobAttempt, generation: number): Promise<void> {
    await this.callRunner(target, protocol.start(job, generation), this.graceMs + releaseMs);
  }

  async stop(target: Target, job: JobAttempt): Promise<void> {
    await this.call(target, protocol.stop(job, job.attempt), this.graceMs + releaseMs);
  }

  async retire(target: Target, replica: string, generation: number): Promise<void> {
    await this.callRunner(target, protocol.retire(replica, generation), this.graceMs + releaseMs);
  }

  async evidence(target: Target, replica: string): Promise<{ onError: string; log: string }> {
    return protocol.parseEvidence(await this.call(target, protocol.evidence(replica), 80_000));
  }

  async save(target: Target, replica: string, withOutputs: boolean): Promise<void> {
    const save = (): Promise<void> =>
      this.monitor.use(target, (ssh) => saveResults(ssh, { replica, withOutputs }, this.store, this.desired));
    await this.saves(() => this.withRunner(target, save));
  }

  async setOutputs(target: Target, role: string, patterns: readonly string[]): Promise<void> {
    await this.callRunner(target, protocol.setOutputs(role, patterns), 120_000);
  }

  async listRecords(replicaPrefix: string): Promise<string[]> {
    const parts = await listResults({ store: this.store, google: this.api.google }, "runs", replicaPrefix);
    return parts.map(({ name }) => name);
  }

  close(): void {
    this.monitor.close();
    this.dialer.close();
  }

  /** Installs the runner first, and once more if the work finds that the runner has been deleted since. */
  private async withRunner<T>(target: Target, work: () => Promise<T>): Promise<T> {
    await this.installRunner(target);
    const first = work();
    if (!protocol.lacksRunner(await first.then(String, messageOf))) return first;
    this.installs.delete(keyOf(target));
    await this.installRunner(target);
    return work();
  }

  private callRunner(target: Target, call: protocol.HostCall, timeoutMs: number): Promise<string> {
    return this.withRunner(target, () => this.call(target, call, timeoutMs));
  }

  private call(target: Target, call: protocol.HostCall, timeoutMs: number): Promise<string> {
    return this.monitor.use(target, (connection) => connection.check(call, timeoutMs));
  }
}
