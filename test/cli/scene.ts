// A launched fleet in memory, which a test bends and then looks at through the watchdog's real rules.

import { select } from "../../cli/shared/selection.ts";
import { narrowed } from "../../cli/status/format.ts";
import { statusOf } from "../../cli/status/status.ts";
import { statusText } from "../../cli/status/text.ts";
import { reasonOf } from "../../cloud/tpu-api/reasons.ts";
import { phaseOf } from "../../cloud/tpu-api/wire.ts";
import { commandName } from "../../fleet/applied.ts";
import { nodePath, ownerLabel } from "../../fleet/cloud.ts";
import { parseConfig } from "../../fleet/config/parse.ts";
import { gangsOf } from "../../fleet/gangs.ts";
import { newHistory } from "../../fleet/history.ts";
import { layoutOf } from "../../fleet/layout.ts";
import { desiredSchema, newLedger } from "../../fleet/ledger.ts";
import { planFleet } from "../../fleet/plan/plan.ts";
import { wiringOf } from "../../fleet/specs.ts";
import { decide } from "../../watchdog/decide.ts";
import { judge } from "../../watchdog/onlooker.ts";

export const zone = "europe-west4-a";
export const command = "work";

export const example = {
  quota: { alpha: { count: 50, acceleratorType: "v3-8", zone }, pod: { count: 2, acceleratorType: "v3-32", zone } },
  deployments: {
    selfplay: { roles: { train: { pool: "alpha", command }, play: { pool: "alpha", count: 47, command } } },
    pods: { roles: { learn: { pool: "pod", count: 2, command } } },
    proxy: { enabled: false, roles: { serve: { pool: "alpha", command } } },
  },
  secrets: { TOKEN: "hunter2-hunter2" },
};

export class Scene {
  now = Date.UTC(2027, 0, 1);
  history = newHistory("fleet");
  watcher: number | undefined;
  refusals = [];
  readonly nodes = new Map();
  readonly statuses = new Map();
  readonly applied = {
    nodes: new Set<string>(),
    commands: new Map(),
    slices: new Set<string>(),
    published: [],
  };
  ledger;

  constructor(written: object = example) {
    const config = parseConfig(written);
    const given = desiredSchema.parse({ written, project: "p", privateKey: "k", snapshots: {}, secrets: [] });
    const desired = { ...given, config };
    const { applied, now } = this;
    const plan = (ledger) => {
      const cloud = { nodes: [...this.nodes.values()], requests: [] };
      return planFleet({ desired, ledger, applied, now, cloud, shortages: {} }).ledger;
    };
    const first = plan(newLedger("fleet", "prod", "owner", desired));

    for (const { name, hosts, pool } of layoutOf(config).values()) {
      const id = `id-${name}`;
      const workers = hosts.map((_, i) => ({ internal: `10.0.${this.nodes.size}.${i}` }));
      const built = { capacity: pool.capacity, externalIps: true, labels: { [ownerLabel]: "owner" }, createdAt: 0 };
      this.nodes.set(name, {
        ...built,
        name,
        zone,
        id,
        workers,
        state: "READY",
        phase: "up",
        inMaintenance: false,
        metadata: {},
      });
      applied.nodes.add(nodePath("p", { zone, name }));
      for (const host of hosts) {
        for (const step of ["init", "work"]) applied.commands.set(commandName(host, step), id);
        const generation = first.generations[host];
        const report = {
          host,
          node: id,
          bootId: "boot",
          now,
          diskPercent: 10,
          jobs: [],
          generation,
          prepared: generation,
        };
        this.statuses.set(host, { kind: "report", node: id, report });
      }
    }
    this.ledger = { ...plan(first), stamp: "stored" };
    const gangs = gangsOf(this.ledger);
    for (const gang of gangs.values()) {
      const { hash } = wiringOf(gang, gangs, this.ledger, (slice) => this.nodes.get(slice));
      const running = { version: 1, replica: gang.replica, hash, attempt: 1, state: "running", bootId: "boot", pid: 1 };
      const times = { startedAt: now - 300_000, endedAt: null, noticeAt: null, heartbeatAt: null };
      for (const host of gang.hosts)
        this.statuses.get(host).report.jobs.push({ ...running, ...times, exitCode: null, stopped: false });
    }
  }

  /** Changes its record on every host. */
  record(replica: string, change: object) {
    for (const { report } of this.statuses.values())
      for (const job of report?.jobs ?? []) if (job.replica === replica) Object.assign(job, change);
  }

  exit(replica: string, exitCode: number) {
    this.record(replica, { state: "ended", exitCode, endedAt: this.now });
  }

  silence(host: string) {
    this.statuses.set(host, {
      kind: "silent",
      node: this.statuses.get(host).node,
      since: this.now,
      message: "no answer",
    });
  }

  advance(ms: number) {
    this.now += ms;
    for (const { report } of this.statuses.values()) if (report) report.now = this.now;
  }

  look() {
    const { ledger, applied, statuses, refusals } = this;
    const nodes = [...this.nodes.values()].map((node) => ({ ...node, phase: phaseOf(node.state) }));
    const unwatched = this.watcher ? undefined : "for now";
    return judge(
      { ledger, applied, statuses, refusals, unwatched, writeGapMs: 0, cloud: { nodes, requests: [] } },
      this.history,
      this.now,
    );
  }

  /** A watchdog's round and the next, in which its stops have succeeded. */
  watch() {
    const { seen, decision } = this.look();
    const outcomes = decision.actions.filter(({ kind }) => kind === "stop").map((action) => ({ action }));
    this.history = decide({ ...seen, outcomes }, decision.history, this.now).history;
    this.watcher = 1234;
  }

  refuse(pool: string, message: string) {
    const slice = layoutOf(this.ledger.desired.config).get(`${pool}-1`);
    this.refusals = [{ slice, zone, reason: reasonOf(message), at: this.now }];
  }

  status(...selectors: string[]) {
    return narrowed(statusOf(this.look()), select(this.ledger, selectors));
  }

  screen(map = false) {
    return statusText(this.status(), { columns: 80, map, paint: (_, text) => text });
  }
}
