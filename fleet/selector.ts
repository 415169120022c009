import { UserError } from "./errors.ts";
import type { Slice } from "./layout.ts";
import { foldNames, suggest } from "./text.ts";

type Layout = ReadonlyMap<string, Pick<Slice, "name" | "poolName" | "hosts">>;

/**
 * The hosts that any of the selectors names, in fleet order; every host if there is none.
 * `placed` gives each replica's hosts, so that a deployment or role can be a selector too. Any of those that the
 * layout lacks come last.
 */
export function selectHosts(
  layout: Layout,
  selectors: readonly string[],
  placed: ReadonlyMap<string, readonly string[]> = new Map(),
): string[] {
  const all = [...layout.values()].flatMap((slice) => slice.hosts);
  if (selectors.length === 0) return all;

  const named = new Map<string, string[]>();
  const add = (name: string, hosts: readonly string[]): void => {
    const group = named.get(name) ?? [];
    group.push(...hosts);
    named.set(name, group);
  };
  for (const slice of layout.values()) for (const name of [slice.poolName, slice.name]) add(name, slice.hosts);
  for (const [replica, hosts] of placed) {
    const [deployment = "", role] = replica.split("/");
    for (const name of [deployment, `${deployment}/${role}`, replica]) add(name, hosts);
  }
  for (const host of all) add(host, [host]);

  const chosen = new Set(
    selectors
      .flatMap((selector) => selector.split(",").map((part) => part.trim()))
      .flatMap((selector) =>
        /^[\d*-]/.test(selector) ? byNumber(selector, all) : byName(selector, named, [...layout.keys()]),
      ),
  );
  return [...new Set([...all, ...chosen])].filter((host) => chosen.has(host));
}

function byName(selector: string, named: ReadonlyMap<string, string[]>, slices: readonly string[]): string[] {
  if (!selector) throw new UserError("A selector is empty: name a host, slice, pool, deployment or role, or * for all");
  const matches = matcher(selector);
  const hosts = named.get(selector) ?? [...named].flatMap(([name, group]) => (matches(name) ? group : []));
  if (hosts.length > 0) return hosts;
  const names = [...named.keys()];
  const broad = names.filter((name) => !/[-/]w?\d+$/.test(name));
  const near = suggest(selector, [...broad, ...names]);
  const fix = near.endsWith("?") ? near : `use ${[...broad, foldNames(slices)].join(", ")}`;
  throw new UserError(`${selector} matches no host, slice, pool, deployment or role: ${fix}`);
}

/** Matches that one name, or each name in a run such as `alpha-5..10`. */
function matcher(selector: string): (name: string) => boolean {
  const [, stem, first, last] = /^(.*?)(\d+)\.\.(\d+)$/.exec(selector) ?? [];
  if (stem === undefined) return (name) => name === selector;
  if (Number(first) > Number(last)) throw new UserError(`${selector} runs backwards; write ${stem}${last}..${first}`);
  return (name) => {
    const number = name.startsWith(stem) ? name.slice(stem.length) : "";
    return /^\d+$/.test(number) && Number(first) <= Number(number) && Number(number) <= Number(last);
  };
}

/** People name pools and deployments, so one name can stand for several things. `roles` are `deployment/role`. */
export function refuseAmbiguous(selector: string, layout: Layout, roles: readonly string[]): void {
  if (/^[\d*-]/.test(selector)) return;
  const matches = matcher(selector);
  const slices = [...layout.values()];
  const numbers = slices
    .flatMap(({ name, hosts }) => hosts.map((host) => matches(name) || matches(host)))
    .flatMap((isNamed, i) => (isNamed ? String(i + 1) : []));
  const meanings = [
    ["pool", foldNames(slices.filter(({ poolName }) => matches(poolName)).map(({ name }) => name))],
    ["slice or host", foldNames(numbers).replaceAll("..", "-")],
    ["deployment", roles.filter((role) => matches(role.slice(0, role.indexOf("/")))).join(",")],
  ].filter(([, exact]) => exact);
  if (meanings.length < 2) return;
  const kinds = meanings.map(([kind]) => `a ${kind}`).join(" and ");
  const ways = meanings.map(([kind, exact]) => `for the ${kind} write ${exact?.replaceAll(" ", "")}`).join("; ");
  throw new UserError(`${selector} names both ${kinds}: ${ways}`);
}

function byNumber(selector: string, all: readonly string[]): readonly string[] {
  if (selector === "*") return all;
  const [matched, from, dash, to] = /^(?=.*\d)(\d*)(-?)(\d*)$/.exec(selector) ?? [];
  const first = Number(from || 1);
  const last = dash ? Number(to || Math.max(first, all.length)) : first;
  if (matched && first > last && last > 0) throw new UserError(`${selector} runs backwards; write ${last}-${first}`);
  if (matched && first >= 1 && last >= 1 && first <= all.length) return all.slice(first - 1, last);
  throw new UserError(`${selector} matches no host: they are numbered 1 to ${all.length}, as in 5, 5-10, 5-, -10 or *`);
}
