// A scene in which people apply a project of their own, with its files.
import { expect } from "vitest";
import { describeRuns } from "../../fleet/plan/run-changes.ts";
import { rolesOf } from "../../fleet/roles.ts";
import { Promises } from "../simulation/promises.ts";
import { editorOf, takeDown } from "../simulation/researchers.ts";
import { minute, Scene, vms } from "./scene.ts";

export const [short, long] = ["exit 0 after 60", "exit 0 after 90000"];
export const roleOf = (command: string, more = {}) => ({ command, workdir: ".", outputs: ["result.json"], ...more });

/** Ann's copy of a project with one deployment, `d`. */
export class Lab extends Scene {
  /** Each attempt since the last `up`, as "replica run-id files". */
  begun = [];

  constructor(roles, pool = vms(3)) {
    super();
    this.world.hasBucket = true;
    this.ann = {
      name: "Ann",
      files: "v1",
      config: { bucket: "code", quota: { a: pool }, deployments: { d: { roles } } },
    };
    this.roles = roles;
    this.promises = new Promises(this.world);
    const judge = this.referee.onStart;
    this.referee.onStart = (job) => {
      judge(job);
      const { replica, run, code } = job.spec;
      this.begun.push(`${this.pointOf(replica) ?? replica.split("/")[1]} ${run.split("-").at(-1)} ${code}`);
    };
  }

  pointOf(replica) {
    return rolesOf(this.world.stack.ledger.desired.config)
      .find(({ points }) => points)
      ?.points.get(replica)?.N;
  }

  jobOf(point) {
    return [...this.referee.live].flatMap(([replica, jobs]) => (this.pointOf(replica) === point ? [...jobs] : []))[0];
  }

  /** Resolves to its refusal, or else to the attempts that follow it. */
  async apply(intent = {}, copy = this.ann) {
    const { clock, stack } = this.world;
    const before = stack.ledger;
    this.begun = [];
    const whole = { selectors: [], ...intent };
    const { onMade, onEnd } = this.promises.beforeUp(copy, whole);
    const run = clock.spawn(stack.up(editorOf(this.world, copy, whole, onMade), "tpu-fleet up"));
    await this.until(() => run.done);
    onEnd(!run.value.error);
    this.plan = before && describeRuns(stack.ledger, before);
    this.world.startWatchdog();
    await this.wait(10 * minute);
    return run.value.error ?? this.begun.toSorted();
  }

  async down() {
    expect(await takeDown(this.world, false)).toBe(true);
    this.world.killWatchdog();
  }

  states() {
    return [...this.world.decision.replicas.values()].map(({ state }) => state);
  }
}

export async function lab(roles, pool?) {
  const made = new Lab(roles, pool);
  await made.apply();
  return made;
}
