// What all of Compute Engine's resources have in common: insert, get, list, delete, and verbs of their own.
import { z } from "zod";
import { withHttpCode } from "../cloud/errors.ts";
import { parseBody } from "../cloud/spec.ts";
import { type Call, type Route, readJson } from "../http.ts";
import { API, type ComputeOperations, linkTo, missing, newId, pathFrom, placeFields } from "./operations.ts";

const PAGE = 500;

/** To be extended. Fields that no schema names are kept, and read back as they came. */
export const named = z.looseObject({ name: z.string().regex(/^[a-z]([-a-z0-9]{0,61}[a-z0-9])?$/) });

export type Item<Body> = Body & { kind: string; id: string; selfLink: string; creationTimestamp: string };

export interface Kind<Body> {
  /** As in a path, such as `firewalls`. */
  readonly collection: string;
  readonly scope: "global" | "regions" | "zones";
  readonly body: z.ZodType<Body>;
  /** Throws to refuse the request itself. */
  admit?(body: Body, parent: string): void;
  admitDelete?(item: Item<Body>): void;
  /** The operation lasts as long as these do. An item whose `created` fails is gone again. */
  created?(item: Item<Body>): unknown;
  deleted?(item: Item<Body>): unknown;
  isListed?(item: Item<Body>): boolean;
  /** What a read shows, if that is more than is stored. */
  view?(item: Item<Body>): object;
}

/** The provider sends `null` for what is not set, even as an item of a list. */
function withoutNulls(value: unknown): unknown {
  if (Array.isArray(value)) return value.filter((item) => item !== null).map(withoutNulls);
  if (typeof value !== "object" || value === null) return value;
  const entries = Object.entries(value).filter(([, inner]) => inner !== null);
  return Object.fromEntries(entries.map(([key, inner]) => [key, withoutNulls(inner)]));
}

export class Collection<Body extends { name: string }> {
  readonly byPath = new Map<string, Item<Body>>();
  private readonly kind: string;

  constructor(
    private readonly operations: ComputeOperations,
    private readonly rules: Kind<Body>,
  ) {
    this.kind = `compute#${rules.collection.replace(/ies$/, "y").replace(/s$/, "")}`;
  }

  /** By path or by link, which may end in the item's numeric id in place of its name. */
  get(link: string): Item<Body> {
    const path = pathFrom(link);
    const item =
      this.byPath.get(path) ?? [...this.byPath].find(([named, { id }]) => named.replace(/[^/]+$/, id) === path)?.[1];
    if (!item) throw missing(path);
    return item;
  }

  /** Stores an item, with no operation and no hook. */
  add(parent: string, body: Body): Item<Body> {
    const path = `${parent}/${this.rules.collection}/${body.name}`;
    if (this.byPath.has(path)) throw withHttpCode(409, `The resource '${path}' already exists`);
    const stamps = { id: newId(), selfLink: linkTo(path), creationTimestamp: new Date().toISOString() };
    const item = { ...body, kind: this.kind, ...placeFields(parent), ...stamps };
    this.byPath.set(path, item);
    return item;
  }

  /** A call on one item, such as `POST .../NAME/resize`. With no verb, on the item itself. */
  route(method: string, verb: string, handle: (item: Item<Body>, call: Call) => unknown): Route {
    const suffix = `/(?<name>[^/]+)${verb && `/${verb}`}`;
    return this.routeAt(method, verb || method.toLowerCase(), suffix, (call) =>
      handle(this.get(`${call.params.parent}/${this.rules.collection}/${call.params.name}`), call),
    );
  }

  /** An operation on an item, which is done when `work` is. */
  operate({ selfLink, id }: Item<Body>, type: string, work?: unknown): object {
    const path = pathFrom(selfLink);
    return this.operations.start(path.split("/").slice(0, -2).join("/"), type, path, work, id);
  }

  routes(): Route[] {
    return [
      this.routeAt("POST", "insert", "", (call) => this.insert(call)),
      this.routeAt("GET", "list", "", (call) => this.list(call)),
      this.route("GET", "", (item) => this.view(item)),
      this.route("DELETE", "", (item) => this.remove(item)),
    ];
  }

  /** For a kind that may be changed in place. */
  patchRoute(): Route {
    return this.route("PATCH", "", async (item, { request }) => {
      const changes = Object(await readJson(request));
      Object.assign(item, parseBody(this.rules.body, withoutNulls({ ...item, ...changes })));
      for (const key of Object.keys(changes)) if (changes[key] === null) Reflect.deleteProperty(item, key);
      return this.operate(item, "patch");
    });
  }

  private async insert({ request, params: { parent = "" } }: Call): Promise<object> {
    const body = parseBody(this.rules.body, withoutNulls(await readJson(request)));
    this.rules.admit?.(body, parent);
    const item = this.add(parent, body);
    const work = async (): Promise<void> => {
      try {
        await this.rules.created?.(item);
      } catch (error) {
        this.byPath.delete(pathFrom(item.selfLink));
        throw error;
      }
    };
    return this.operate(item, "insert", work());
  }

  private remove(item: Item<Body>): object {
    this.rules.admitDelete?.(item);
    const work = async (): Promise<void> => {
      await this.rules.deleted?.(item);
      this.byPath.delete(pathFrom(item.selfLink));
    };
    return this.operate(item, "delete", work());
  }

  private list({ query, params: { parent = "" } }: Call): object {
    const paths = [...this.byPath.keys()]
      .filter((path) => path.startsWith(`${parent}/`) && path > (query.get("pageToken") ?? ""))
      .filter((path) => this.rules.isListed?.(this.get(path)) ?? true)
      .sort();
    const page = paths.slice(0, Math.min(PAGE, Number(query.get("maxResults")) || PAGE));
    return {
      kind: `${this.kind}List`,
      items: page.length > 0 ? page.map((path) => this.view(this.get(path))) : undefined,
      nextPageToken: page.length < paths.length ? page.at(-1) : undefined,
    };
  }

  private view(item: Item<Body>): object {
    return this.rules.view?.(item) ?? item;
  }

  private routeAt(method: string, action: string, suffix: string, handle: Route["handle"]): Route {
    const { collection, scope } = this.rules;
    const parent = `projects/(?<project>[^/]+)/${scope === "global" ? scope : `${scope}/(?<place>[^/]+)`}`;
    const path = new RegExp(`^${API}(?<parent>${parent})/${collection}${suffix}$`);
    return { kind: `compute.${collection}.${action}`, method, path, handle };
  }
}
