// Who applied each value of the config, by which an `up` from an older file is kept from undoing a colleague's work.
import { z } from "zod";
import { digest, groupBy, isRecord } from "./collections.ts";
import { partsOf } from "./config/parts.ts";
import { meaningOf } from "./config/spelling.ts";
import { nameOf } from "./config/tree.ts";
import { span } from "./text.ts";

/** A copy of the project, and whose it is. Colleagues may share a login, and one person's two copies drift apart too. */
export interface Author {
  readonly name: string;
  readonly folder: string;
}

const change = { name: z.string(), folder: z.string(), at: z.number() };

/** Values are kept as marks, and "" is the mark of one that is absent. */
const valueSchema = z.object({
  ...change,
  /** What it has been before: the first, and the latest. */
  was: z.array(z.string()),
  /** By `idOf` each other author, what their file had at their last `up`. */
  held: z.record(z.string(), z.string()),
});
type Value = z.infer<typeof valueSchema>;

/** By part, its last change, and that of each value in it. A part that has been removed is kept for a while. */
export const authorsSchema = z.record(z.string(), z.object({ ...change, values: z.record(z.string(), valueSchema) }));
export type Authors = z.infer<typeof authorsSchema>;

/** Of a desired state. */
interface Applied {
  readonly written: unknown;
  readonly snapshots: Readonly<Record<string, { readonly object: string }>>;
  readonly authors?: Authors;
}

export interface Edit {
  readonly before?: Applied;
  readonly after: Applied;
  /** The parts of `after` that come from the author's file. Absent if all do. */
  readonly taken?: ReadonlySet<string>;
  readonly author: Author;
  readonly now: number;
}

const mostRemembered = 30;
const removalKeptMs = 90 * 86_400_000;
const mostNamed = 4;

const idOf = ({ name, folder }: Author): string => digest([name, folder]).slice(0, 8);

type Marks = Map<string, Map<string, string>>;

/** By part and by path in it. A list is one value, and so are the files of a `workdir`. */
function marksOf({ written, snapshots }: Pick<Applied, "written" | "snapshots">): Marks {
  const leaves = (value: unknown, path: string[]): [string, string][] => {
    if (isRecord(value)) return Object.entries(value).flatMap(([key, inner]) => leaves(inner, [...path, key]));
    return value === null || value === undefined ? [] : [[path.join("."), meaningOf(value).slice(0, 8)]];
  };
  const marks = new Map([...partsOf(written)].map(([part, value]) => [part, new Map(leaves(value, []))]));
  for (const [id, { object }] of Object.entries(snapshots)) {
    const [deployment, role] = id.split("/");
    const mark = digest(object.split("/").at(-1)).slice(0, 8);
    marks.get(`deployments.${deployment}`)?.set(`the files in roles.${role}.workdir`, mark);
  }
  return marks;
}

interface Step {
  readonly part: string;
  readonly path: string;
  readonly from: string;
  readonly to: string;
  /** Absent if it is as it was before authors were recorded. */
  readonly last?: Value;
}

/** One for each value that the author's file has a say in. */
function stepsOf({ before, after, taken }: Edit): Step[] {
  const [old, fresh] = [marksOf(before ?? { written: {}, snapshots: {} }), marksOf(after)];
  const recorded = new Map(Object.entries(before?.authors ?? {}));
  return [...(taken ?? new Set([...old.keys(), ...fresh.keys(), ...recorded.keys()]))].flatMap((part) => {
    const values = new Map(Object.entries(recorded.get(part)?.values ?? {}));
    const [from, to] = [old.get(part), fresh.get(part)];
    return [...new Set([...(from?.keys() ?? []), ...(to?.keys() ?? []), ...values.keys()])].map((path) => ({
      part,
      path,
      from: from?.get(path) ?? "",
      to: to?.get(path) ?? "",
      last: values.get(path),
    }));
  });
}

/** A value that no one has had is an edit, and so is any change from a value that the author's own file has had. */
function undoes({ from, to, last }: Step, id: string): boolean {
  if (!last || from === to || idOf(last) === id || last.held[id] === from) return false;
  return to === "" || last.was.includes(to) || Object.values(last.held).includes(to);
}

/** A line for each part in which the edit takes back what someone else has applied. It names no value. */
export function rollbacks(edit: Edit): string[] {
  const { author, after, now } = edit;
  const id = idOf(author);
  const remaining = partsOf(after.written);
  const undone = stepsOf(edit).flatMap((step) => (step.last && undoes(step, id) ? { ...step, ...step.last } : []));
  return [...groupBy(undone, (each) => `${each.part} ${idOf(each)}`).values()].flatMap((steps) => {
    const [last] = steps.toSorted((a, b) => b.at - a.at);
    if (!last) return [];
    const who = last.name === author.name ? `${last.name} (in ${last.folder})` : last.name;
    const [part, ago] = [nameOf([last.part]), `${span(now - last.at)} ago`];
    if (!remaining.has(last.part)) return `it would remove ${part}, which ${who} applied ${ago}`;
    if (!partsOf(edit.before?.written).has(last.part))
      return `it would bring back ${part}, which ${who} removed ${ago}`;
    const paths = steps.flatMap(({ path }) => path || []);
    const named = [...paths.slice(0, mostNamed), ...(paths.length > mostNamed ? ["and more"] : [])].join(", ");
    return `it would roll back ${part}${named && ` (${named})`}, which ${who} changed ${ago}`;
  });
}

/** By part and path, who has changed a value since this author's last `up`, where the edit changes it again. */
export function changedUnseen(edit: Edit): Map<string, string> {
  const id = idOf(edit.author);
  const unseen = stepsOf(edit).flatMap(({ part, path, from, to, last }) =>
    last && from !== to && idOf(last) !== id && last.held[id] !== from
      ? [[[part, path].filter(Boolean).join("."), `${last.name} ${span(edit.now - last.at)} ago`] as const]
      : [],
  );
  return new Map(unseen);
}

/** Once the edit is applied. The same `up` again leaves them as they are. */
export function authorsAfter(edit: Edit): Authors | undefined {
  const { before, author, now } = edit;
  const id = idOf(author);
  const authors = new Map(Object.entries(before?.authors ?? {}));
  const steps = stepsOf(edit);
  const isEdited = steps.some(({ from, to }) => from !== to);
  const next = ({ from, to, last }: Step): Value | undefined => {
    if (from !== to) {
      const [first, ...later] = new Set([...(last?.was ?? []), from].filter(Boolean));
      const { [id]: _, ...held } = { ...last?.held, ...(last && { [idOf(last)]: from }) };
      return { ...author, at: now, was: first ? [first, ...later.slice(-mostRemembered)] : [], held };
    }
    if (!last || (isEdited && to === "" && now - last.at > removalKeptMs)) return undefined;
    return idOf(last) === id ? last : { ...last, held: { ...last.held, [id]: to } };
  };
  for (const [part, some] of groupBy(steps, (step) => step.part)) {
    const values = some.flatMap((step) => {
      const value = next(step);
      return value ? [[step.path, value] as const] : [];
    });
    const latest = some.some(({ from, to }) => from !== to) ? { ...author, at: now } : authors.get(part);
    if (latest && values.length > 0) authors.set(part, { ...latest, values: Object.fromEntries(values.sort(byKey)) });
    else authors.delete(part);
  }
  return authors.size > 0 ? Object.fromEntries([...authors].sort(byKey)) : undefined;
}

const byKey = ([a]: readonly [string, unknown], [b]: readonly [string, unknown]): number => (a < b ? -1 : 1);

export const lastAppliedSchema = z.array(z.object({ part: z.string(), by: z.string(), at: z.string() }));
type LastApplied = z.infer<typeof lastAppliedSchema>;

/** Of the deployments and pools that the fleet has. It holds no secret. */
export function lastApplied({ written, authors = {} }: Applied): LastApplied {
  const parts = partsOf(written);
  return Object.entries(authors).flatMap(([part, { name, at }]) =>
    parts.has(part) && /^(deployments|quota)\./.test(part) ? { part, by: name, at: new Date(at).toISOString() } : [],
  );
}

/** A line for each person. */
export function describeAuthors(applied: LastApplied, now: number): string[] {
  return [...groupBy(applied, ({ by }) => by)].map(([by, all]) => {
    const alike = [...groupBy(all, ({ at }) => span(now - Date.parse(at)))].map(([age, some]) => {
      const names = some.map(({ part }) => part.replace("deployments.", "").replace("quota.", "pool "));
      return `${names.join(", ")} (${age} ago)`;
    });
    return `Last applied by ${by}: ${alike.join("; ")}`;
  });
}
