// Every kind of trouble: what it means for a command that waits, and when someone is told.

interface KindRow {
  /** It makes an `up` that meets it fail. */
  readonly failsUp: boolean;
  /** Waiting does not cure it, so a command that waits for that slice stops. */
  readonly endsWait?: true;
  /** The watchdog can repair nothing, so it sends no `ping`. */
  readonly haltsRepairs?: true;
  /** From when it began until it is an incident, which `notify` hears of. By default, at once. */
  readonly notifyAfterMs?: number;
  /** From then until it needs a person, and the webhook is told. */
  readonly webhookAfterMs: number;
}

const [minute, never] = [60_000, Number.POSITIVE_INFINITY];

const rows = {
  lost: { failsUp: true, webhookAfterMs: 60 * minute },
  maintenance: { failsUp: true, webhookAfterMs: 60 * minute },
  shortage: { failsUp: true, endsWait: true, webhookAfterMs: 60 * minute },
  withheld: { failsUp: true, endsWait: true, webhookAfterMs: 0 },
  foreign: { failsUp: true, endsWait: true, webhookAfterMs: 0 },
  stuck: { failsUp: true, endsWait: true, webhookAfterMs: 0 },
  unusable: { failsUp: true, webhookAfterMs: 0 },
  silent: { failsUp: true, webhookAfterMs: 15 * minute },
  faulty: { failsUp: true, webhookAfterMs: 15 * minute },
  denied: { failsUp: true, webhookAfterMs: 15 * minute },
  stranger: { failsUp: true, webhookAfterMs: 15 * minute },
  blocked: { failsUp: true, webhookAfterMs: 15 * minute },
  "set-up-failed": { failsUp: true, endsWait: true, webhookAfterMs: 15 * minute },
  "delete-failed": { failsUp: true, webhookAfterMs: 15 * minute },
  unsaved: { failsUp: true, webhookAfterMs: 0 },
  "no-outputs": { failsUp: false, webhookAfterMs: 0 },
  unsynced: { failsUp: false, webhookAfterMs: 15 * minute },
  protected: { failsUp: false, webhookAfterMs: 0 },
  disk: { failsUp: false, webhookAfterMs: 0 },

  failing: { failsUp: false, webhookAfterMs: never },
  "gave-up": { failsUp: true, webhookAfterMs: 0 },
  paused: { failsUp: true, webhookAfterMs: 0 },
  "restart-failed": { failsUp: true, webhookAfterMs: 0 },
  "move-blocked": { failsUp: true, webhookAfterMs: 15 * minute },
  twice: { failsUp: true, webhookAfterMs: 15 * minute },
  held: { failsUp: true, webhookAfterMs: 0 },
  notice: { failsUp: true, notifyAfterMs: 10 * minute, webhookAfterMs: 0 },
  looping: { failsUp: false, webhookAfterMs: 0 },
  stalled: { failsUp: false, notifyAfterMs: 10 * minute, webhookAfterMs: 0 },
  // A first compile can take most of an hour.
  "no-heartbeat": { failsUp: false, notifyAfterMs: 60 * minute, webhookAfterMs: 0 },
  incomplete: { failsUp: false, notifyAfterMs: 45_000, webhookAfterMs: 15 * minute },
  "unmet-need": { failsUp: false, notifyAfterMs: 45_000, webhookAfterMs: 15 * minute },
  "not-set-up": { failsUp: false, notifyAfterMs: 45_000, webhookAfterMs: 15 * minute },
  interrupted: { failsUp: false, notifyAfterMs: 45_000, webhookAfterMs: 15 * minute },

  blind: { failsUp: true, endsWait: true, haltsRepairs: true, webhookAfterMs: 15 * minute },
  lease: { failsUp: true, haltsRepairs: true, webhookAfterMs: 15 * minute },
  "repair-failed": { failsUp: true, endsWait: true, haltsRepairs: true, webhookAfterMs: 15 * minute },
  "plan-unwritten": { failsUp: true, endsWait: true, haltsRepairs: true, webhookAfterMs: 15 * minute },
  "plan-rebuilt": { failsUp: true, endsWait: true, webhookAfterMs: 0 },
  unreadable: { failsUp: true, webhookAfterMs: 15 * minute },
  locked: { failsUp: true, webhookAfterMs: 15 * minute },
  hold: { failsUp: true, webhookAfterMs: 0 },
  "no-work": { failsUp: false, webhookAfterMs: 0 },
  grant: { failsUp: false, webhookAfterMs: 0 },
  stale: { failsUp: false, webhookAfterMs: 0 },
  going: { failsUp: false, notifyAfterMs: never, webhookAfterMs: never },
  warning: { failsUp: false, notifyAfterMs: never, webhookAfterMs: never },
  // Only `status` can see this one.
  "watchdog-quiet": { failsUp: false, notifyAfterMs: never, webhookAfterMs: never },
} satisfies Record<string, KindRow>;

export type TroubleKind = keyof typeof rows;
export const troubleKinds: Readonly<Record<TroubleKind, KindRow>> = rows;

export const isTroubleKind = (kind = ""): kind is TroubleKind => kind in rows;
