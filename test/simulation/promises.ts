// What is promised of runs, judged from what people have typed and what has truly run, and never from the plan's word.
import { savedReplicas } from "../../cli/runs/saved-runs.ts";
import type { ResultPart } from "../../cloud/storage/results.ts";
import { poolNameOf } from "../../fleet/layout.ts";
import { type Desired, desiredDigest } from "../../fleet/ledger.ts";
import { type Role, roleIdOf, rolesOf } from "../../fleet/roles.ts";
import { lastFleetOf, lastFleetSchema } from "../../fleet/run-records.ts";
import type { Intent } from "../../fleet/shipping.ts";
import type { Round } from "../../watchdog/types.ts";
import type { Node } from "./model/cloud.ts";
import type { Job, Spec } from "./model/machine.ts";
import { type Finish, workOf } from "./model/referee.ts";
import type { World } from "./model/world.ts";
import type { Copy } from "./researchers.ts";

const partOf = (name: string): ResultPart => ({ name }) as ResultPart;

export class Promises {
  /** Every finish, even those that someone has since asked to have done again. */
  private readonly finishes = new Set<Finish>();
  /** By point, the files that a person has given it, or that it has first run on. */
  private readonly given = new Map<string, Set<string>>();
  /** By person, the size of the pool at the end of their last `up` that was of that size. */
  private readonly sizeSeen = new Map<string, number>();
  private sizeSetBy?: string;
  /** Slices that are missing from the config only by the edit of someone who had not seen them added. */
  private unmeant = new Set<string>();
  private roles: readonly Role[] = [];
  private onWritten?: () => void;

  constructor(private readonly world: World) {
    const { referee } = world;
    referee.onStart = (job) => this.started(job);
    referee.onDelete = (node) => this.deleting(node);
    world.onPlanWritten = () => this.onWritten?.();
    world.onRound = (round) => this.judged(round);
  }

  /** What was typed counts from when the edit is stored. */
  beforeUp(
    { name, files }: Copy,
    intent: Intent,
  ): { onMade: (desired: Desired) => void; onEnd: (isApplied: boolean) => void } {
    const { stack, referee } = this.world;
    const onMade = (desired: Desired): void => {
      const sizeOf = (of: Desired | undefined): number | undefined => of?.config.quota.a?.count;
      const [was = 0, size = 0] = [sizeOf(stack.ledger?.desired), sizeOf(desired)];
      const isStale = this.sizeSetBy !== name && this.sizeSeen.get(name) !== was && !intent.overwrite;
      const isNamed = ({ deployment, id }: Role, replica: string): boolean =>
        [deployment, id, replica].some((each) => intent.selectors.includes(each));
      const roles = rolesOf(desired.config);
      const named = new Set(roles.flatMap((role) => role.replicas.filter((replica) => isNamed(role, replica))));
      const stored = (): void => {
        if (!stack.ledger || desiredDigest(stack.ledger.desired) !== desiredDigest(desired)) return;
        this.onWritten = undefined;
        if (size !== was)
          this.unmeant = new Set(isStale ? Array.from({ length: was }, (_, i) => `a-${i + 1}`).slice(size) : []);
        if (size !== was) this.sizeSetBy = name;
        if (intent.selectors.length === 0) this.sizeSeen.set(name, size);
        if (intent.discardResults) for (const { seen } of this.world.nodes()) referee.discarded.add(seen.id);
        const isOfNamed = (spec: Spec): boolean =>
          named.has(spec.replica) &&
          roles.some((role) => role.id === roleIdOf(spec.replica) && workOf(role) === workOf(spec));
        // A job that is still running may finish before it is ended.
        const running = [...referee.live.values()].flatMap((jobs) => [...jobs]);
        for (const { spec } of [...referee.standing, ...running])
          if (isOfNamed(spec) && (intent.rerun || (intent.follow && !spec.point && spec.code !== files)))
            referee.mayBeRedone.add(spec.run);
        for (const finish of referee.standing) this.finishes.add(finish);
        // A stopped replica that has gone back to a finished run is rerun like any other that has finished.
        for (const { spec } of referee.standing)
          if (isOfNamed(spec) && referee.mayBeRedone.has(spec.run)) referee.stoppedAt.delete(spec.replica);
        // A stage that is named with the one before it is due only once that has run again, which an undo calls off.
        const follows = ({ replica }: Spec): boolean => replica === "lab/train/0" && named.has("lab/prep/0");
        if (intent.rerun) referee.standing = referee.standing.filter(({ spec }) => !isOfNamed(spec) || follows(spec));
        for (const role of roles.filter(({ points }) => points)) {
          const isNew = this.roles.find(({ id }) => id === role.id)?.runId !== role.runId;
          for (const point of role.replicas)
            if (isNew || (named.has(point) && (intent.rerun || intent.newCode))) this.give(point, files);
          if (isNew || ((intent.rerun || intent.newCode) && role.replicas.every((each) => named.has(each))))
            this.give(role.id, files);
        }
        this.roles = roles;
      };
      this.onWritten = stored;
    };
    const onEnd = (isApplied: boolean): void => {
      // An edit that changes nothing is not written.
      if (isApplied) this.onWritten?.();
      this.onWritten = undefined;
    };
    return { onMade, onEnd };
  }

  private give(subject: string, files: string): void {
    this.given.set(subject, (this.given.get(subject) ?? new Set()).add(files));
  }

  private started({ spec }: Job): void {
    const { referee, stack } = this.world;
    const { replica, run, code = "" } = spec;
    // A new fleet's plan can be read only once the state has its key.
    this.onWritten?.();
    // The first promise.
    if (this.allFinishes().some((finish) => finish.spec.run === run && referee.isStored(finish) && finish.isRecorded))
      referee.foul(`${replica} was started under ${run}, which is the id of a finished run`);
    if (spec.point && ![replica, roleIdOf(replica)].some((subject) => this.given.get(subject)?.has(code)))
      referee.foul(`${replica} was started on ${code}, which no one gave to its sweep`);
    // The fourth.
    const roles = stack.ledger ? rolesOf(stack.ledger.desired.config) : [];
    if (
      replica.startsWith("lab/train") &&
      roles.length > 0 &&
      !this.allFinishes().some((each) => each.spec.replica === "lab/prep/0")
    )
      referee.foul(`${replica} was started before lab/prep had finished`);
  }

  private allFinishes(): Finish[] {
    return [...new Set([...this.finishes, ...this.world.referee.standing])];
  }

  /** The fifth. */
  private deleting({ seen, machines }: Node): void {
    const isWorking = seen.phase === "up" && poolNameOf(seen.name) === "a" && machines.every(({ isAlive }) => isAlive);
    if (
      isWorking &&
      this.unmeant.has(seen.name) &&
      this.world.stack.ledger?.desired.config.quota.a?.idle === "keep" &&
      !this.world.referee.downAt
    )
      this.world.referee.foul(`${seen.name} was deleted by an edit from a copy that had never had it`);
  }

  /** The fourth, as `status`, `jobs` and `wait` have it. */
  private judged({ seen, decision }: Round): void {
    const { referee } = this.world;
    for (const role of rolesOf(seen.ledger.desired.config))
      for (const replica of role.replicas.filter((each) => decision.replicas.get(each)?.state === "finished")) {
        const own = this.allFinishes().filter(({ spec, work }) => spec.replica === replica && work === workOf(role));
        if (own.length === 0) referee.foul(`${replica} is called finished, and has not done that work`);
        else if (role.outputs.length > 0 && !own.some((finish) => referee.isStored(finish)))
          referee.foul(`${replica} is called finished, and its outputs are not stored`);
      }
  }

  /** The second. Returns how many results `fetch` would call final. With `isOver`, every replica must have one. */
  checkFetch(isOver = false): number {
    const { referee, results, stack, files } = this.world;
    const last = files.get("runs.json")?.text;
    const fleet = stack.ledger ? lastFleetOf(stack.ledger) : last ? lastFleetSchema.parse(JSON.parse(last)) : undefined;
    const parts = {
      records: [...results.records].map(partOf),
      archives: [...results.outputs.keys()].map(partOf),
      logs: [],
    };
    const saved = savedReplicas(parts, fleet);
    let count = 0;
    for (const role of stack.ledger ? rolesOf(stack.ledger.desired.config) : this.roles)
      for (const replica of role.replicas) {
        const { isFinished, archives = [] } = saved.get(replica)?.current ?? {};
        if (!isFinished && isOver) referee.foul(`fetch has no result of ${replica}`);
        if (!isFinished || role.outputs.length === 0) continue;
        const outputs = archives.map(({ part }) => results.outputs.get(part.name));
        const isRight = outputs.every((each) => each?.isFinal && workOf(each.spec) === workOf(role));
        if (!isRight || outputs.length !== outputs[0]?.spec.hosts.length)
          referee.foul(`fetch shows other work, or not all of it, as the result of ${replica}`);
        count++;
      }
    return count;
  }
}
