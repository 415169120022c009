// The guards that go by the state, or by a repair's targets, know a group as they do a V2Vm.
import { expect, test } from "vitest";
import { nodePath } from "../../fleet/cloud.ts";
import { targetPatterns, types } from "../../stack/resources.ts";
import { parseState } from "../../stack/state.ts";

const urnOf = (type, name) => `urn:pulumi:test::p::${types.fleet}$${types.slice}$${type}::${name}`;
const urnsOf = (slice) => [
  urnOf(types.vm, slice),
  urnOf(types.group, slice),
  urnOf(types.template, `${slice}.0f3a`),
  urnOf(types.policy, `${slice}.0f3a`),
];

/** Pulumi's `**` is any text, and its `*` any without a colon. */
function targeted(node: boolean) {
  const asRegExp = (glob) => glob.replace(/[$.]/g, "\\$&").replace(/\*+/g, (stars) => (stars === "*" ? "[^:]*" : ".*"));
  const patterns = targetPatterns({ slice: "a-1", pod: true, node }).map((glob) => new RegExp(`^${asRegExp(glob)}$`));
  return ["a-1", "a-10"].flatMap(urnsOf).filter((urn) => patterns.some((pattern) => pattern.test(urn)));
}

test("a repair can touch a group and its parts only if that very slice is to be made", () => {
  expect([targeted(false), targeted(true)]).toEqual([[], urnsOf("a-1")]);
});

test("a group's protect, provider and unfinished replacement are seen", () => {
  const id = "projects/p/zones/z/instanceGroupManagers/a-1";
  const marks = { protect: true, pendingReplacement: true, provider: "mine::id" };
  const resources = [{ type: types.group, urn: urnOf(types.group, "a-1"), id, ...marks }];
  const path = nodePath("p", { zone: "z", name: "a-1" });
  expect(parseState(JSON.stringify({ deployment: { resources } }))).toMatchObject({
    nodes: new Set([path]),
    guards: new Map([[path, "protect"]]),
    halfReplaced: [path],
    providerUrn: "mine",
  });
});
