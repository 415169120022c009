// The runner's calls, over SSH.

import pLimit from "p-limit";
import type { FleetState, Hosts, JobAttempt } from "../../control/ports.ts";
import { digest } from "../../fleet/collections.ts";
import type { HostStatus, Statuses, Target } from "../../fleet/host-status.ts";
import { type HostSetup, type JobSpec, usualReadyMs } from "../../fleet/job.ts";
import type { Desired } from "../../fleet/ledger.ts";
import { rolesOf } from "../../fleet/roles.ts";
import * as protocol from "../../host/protocol.ts";
import type { Workers } from "../api.ts";
import type { Files } from "../storage/files.ts";
import { saveResults } from "./copy-results.ts";
import { Dialer } from "./dialer.ts";
import { askHost, Monitor, type Pace } from "./monitor.ts";
import { Reach } from "./reach.ts";

/** What a stop or a start may take beyond `stopGrace`, waiting for the chips to be let go. */
const releaseMs = 120_000;
/** The runner's own limit. */
const initMs = 1_830_000;
const taskMarginMs = 60_000;
const savesAtOnce = 12;
const mostRemembered = 20_000;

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
  private readonly installed = new Set<string>();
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
    this.monitor.forgetBare();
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
    return new Map(await Promise.all(targets.map(async (at) => [at.host, await askHost(reach, at)] as const)));
  }

  async installRunner(target: Target): Promise<void> {
    await this.call(target, protocol.installRunner(), 20_000);
  }

  init(
    target: Target,
    setup: HostSetup,
    { waitMs, isTrial }: { waitMs?: number; isTrial?: boolean },
  ): Promise<boolean> {
    const call = waitMs === undefined ? protocol.init(setup, "done") : protocol.initTask(setup, waitMs, isTrial);
    return this.call(target, call, waitMs === undefined ? initMs : waitMs + taskMarginMs).then(protocol.isDone);
  }

  isReady(target: Target, job: JobAttempt, waitMs: number): Promise<boolean> {
    return this.call(target, protocol.readyTask(job, job.attempt, waitMs), waitMs + taskMarginMs).then(protocol.isDone);
  }

  async builds(
    target: Target,
    job: JobSpec,
    logins: HostSetup["logins"],
    patienceMs: number,
  ): ReturnType<Hosts["builds"]> {
    return protocol.parseBuilds(
      await this.call(target, protocol.builds(job, logins, patienceMs), 2 * patienceMs + 30_000),
    );
  }

  async start(target: Target, job: JobAttempt, { untilReady = false } = {}): Promise<void> {
    const call = protocol.start(job, job.attempt, untilReady ? { receipt: "ready" } : undefined);
    await this.call(target, call, this.graceMs + releaseMs + (untilReady ? (job.readyMs ?? usualReadyMs) : 0));
  }

  async stop(target: Target, job: JobAttempt): Promise<void> {
    await this.call(target, protocol.stop(job, job.attempt), this.graceMs + releaseMs);
  }

  async retire(target: Target, replica: string): Promise<void> {
    await this.call(target, protocol.retire(replica), this.graceMs + releaseMs);
  }

  async evidence(target: Target, replica: string): Promise<{ onError: string; log: string }> {
    return protocol.parseEvidence(await this.call(target, protocol.evidence(replica), 80_000));
  }

  save(target: Target, replica: string, withOutputs: boolean): Promise<void> {
    return this.saves(async () => {
      // The one there may be from a release that saved nothing. A host is given it once.
      const runner = `${target.node.id} ${target.host}`;
      if (!this.installed.has(runner)) await this.installRunner(target);
      await this.monitor.use(target, (ssh) => saveResults(ssh, { replica, withOutputs }, this.store, this.desired));
      if (this.installed.size > mostRemembered) this.installed.clear();
      this.installed.add(runner);
    });
  }

  close(): void {
    this.monitor.close();
    this.dialer.close();
  }

  private call(target: Target, call: protocol.HostCall, timeoutMs: number): Promise<string> {
    return this.monitor.use(target, (connection) => connection.check(call, timeoutMs));
  }
}
